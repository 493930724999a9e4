"""Times each pooling, forward plus backward, beside Hubel's own average pooling."""

import sys
from statistics import median

from timing import seconds

import hubel as hb
from hubel.pooling import Site, make_pool

SHAPES = [(100, 96, 32, 32), (50, 128, 16, 16), (3, 37, 201, 155)]
names = ["average", *(sys.argv[1:] or ["perceptron", "nn-16-1", "max"])]
print(f"| Shape | average, ms | {' | '.join(names[1:])} |\n{'|---' * (len(names) + 1)}|")
for shape in SHAPES:
    x = hb.randn(shape, requires_grad=True)
    layers = [make_pool(name, Site(shape[1], (2, 2), (2, 2), input_size=shape[2:])) for name in names]
    seed = hb.randn(layers[0](x).shape)
    times = [[] for _ in names]
    for _ in range(60):
        for layer, own in zip(layers, times, strict=True):
            x.grad = None
            own.append(seconds(lambda layer=layer, x=x, seed=seed: layer(x).backward(seed)))
    base, *others = map(median, times)
    print(f"| {shape} | {1000 * base:.2f} | {' | '.join(f'{other / base:.2f}x' for other in others)} |")
