"""Times `hubel train FOLDER --pretrained` from start to exit, beside the same recipe in PyTorch.

The folder has the first 200 training images of each CIFAR-10 class, as JPEG files.
"""

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from compare import peer_allocator
from PIL import Image
from timing import timed_run

import hubel as hb


def write_folder(folder, cifar):
    train, _ = hb.data.cifar10(cifar)
    for label, name in enumerate(train.classes):
        (folder / name).mkdir(parents=True)
        for index in np.flatnonzero(train.targets == label)[:200]:
            Image.fromarray(train.inputs[index].transpose(1, 2, 0)).save(folder / name / f"{index}.jpg", quality=95)


def timed(command, folder, environment):
    taken, output = timed_run(*command, cwd=folder, env=os.environ | environment)
    return taken, re.search(r"test accuracy (\S+)", output)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", help="where CIFAR-10's files are")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    from huggingface_hub import hf_hub_download

    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    with tempfile.TemporaryDirectory() as home:
        write_folder(Path(home, "images"), options.data_dir)
        parts = hb.data.open_data(Path(home, "images"))
        for name, part in (("train", parts.train), ("test", parts.test)):
            Path(home, f"{name}.txt").write_text(
                "\n".join(f"{part.labels[i]} {part.name_of(i)}" for i in range(len(part)))
            )
        print("| Seed | Hubel, s | Accuracy | PyTorch, s | Accuracy | Ratio |\n|---|---|---|---|---|---|")
        for seed in map(str, range(options.seeds)):
            ours = timed([sys.executable, "-m", "hubel", "train", "images", "--pretrained", "--seed", seed], home, {})
            peer = timed(
                [sys.executable, Path(__file__).absolute().with_name("peer_fine_tuning.py"), weights, seed],
                home,
                peer_allocator(),
            )
            print(
                f"| {seed} | {ours[0]:.1f} | {ours[1]} | {peer[0]:.1f} | {peer[1]} | **{peer[0] / ours[0]:.2f}x** |",
                flush=True,
            )


if __name__ == "__main__":
    main()
