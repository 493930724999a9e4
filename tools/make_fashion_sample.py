"""Writes the Fashion-MNIST sample that the package ships: python tools/make_fashion_sample.py FOLDER.

FOLDER holds the four published files, as Debian's package dataset-fashion-mnist does.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import hubel

target = Path(__file__).parents[1] / "python/hubel/data/fashion-sample"
train, test = hubel.data.fashion_mnist(sys.argv[1], download=False)
for name, data, per_class in (("train", train, 580), ("test", test, 150)):
    columns = [data.inputs[data.targets == label][:per_class].reshape(-1, 28) for label in range(10)]
    Image.fromarray(np.hstack(columns)).save(target / f"{name}.webp", lossless=True, quality=100, method=6)
