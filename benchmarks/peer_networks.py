"""The papers' layers and networks in PyTorch: the peer in the benchmarks, and the oracle in the tests."""

import torch.nn.functional as F
from torch import full, nn, zeros


def perceptron(x, weight, bias=None, stride=None, padding=0):
    """As a depthwise convolution, which is PyTorch's fastest form of it."""
    channels, units = x.shape[1], len(weight)
    kernels = weight.unsqueeze(1).repeat(channels, 1, 1, 1)
    biases = None if bias is None else bias.repeat(channels)
    y = F.conv2d(x, kernels, biases, stride or tuple(weight.shape[1:]), padding, groups=channels)
    return y if units == 1 else F.pixel_shuffle(y, round(units**0.5))


class PerceptronPool(nn.Module):
    def __init__(self, window=2, units=1):
        super().__init__()
        self.weight = nn.Parameter(full((units, window, window), window**-2))
        self.bias = nn.Parameter(zeros(units))

    def forward(self, x):
        return perceptron(x, self.weight, self.bias)


def mlp_pool(hidden, window):
    return nn.Sequential(PerceptronPool(window, hidden), PerceptronPool(round(hidden**0.5)))


POOLS = {
    "max": lambda channels, window: nn.MaxPool2d(window),
    "average": lambda channels, window: nn.AvgPool2d(window),
    "strided": lambda channels, window: nn.Sequential(nn.Conv2d(channels, channels, window, window), nn.ReLU(True)),
    "perceptron": lambda channels, window: PerceptronPool(window),
    "nn-4-1": lambda channels, window: mlp_pool(4, window),
    "nn-16-1": lambda channels, window: mlp_pool(16, window),
}


def stage(inputs, maps, depth):
    layers = []
    for index in range(depth):
        layers += [
            nn.Conv2d(maps if index else inputs, maps, 3, padding=1, bias=False),
            nn.BatchNorm2d(maps),
            nn.ReLU(True),
        ]
    return layers


def dense_head(features, classes):
    return [nn.Flatten(), nn.Linear(features, 256), nn.ReLU(True), nn.Linear(256, classes)]


def net_a(pool, classes=10):
    make = POOLS[pool]
    return nn.Sequential(
        *stage(3, 64, 2), make(64, 2), *stage(64, 128, 2), make(128, 2), *dense_head(128 * 8 * 8, classes)
    )


def net_b(pool, classes=100):
    make = POOLS[pool]
    body = [*stage(3, 96, 3), make(96, 2), *stage(96, 192, 3), make(192, 2), *stage(192, 192, 3)]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(192, classes))


def net_c(pool, classes=10):
    body = []
    for inputs, maps in ((3, 64), (64, 128), (128, 256)):
        body += [nn.Conv2d(inputs, maps, 3, padding=1), nn.ReLU(True), POOLS[pool](maps, 2)]
    return nn.Sequential(*body, *dense_head(256 * 4 * 4, classes))
