"""The papers' layers and networks in PyTorch: the peer in the benchmarks, and the oracle in the tests."""

from functools import partial
from itertools import product

import torch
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


class PerceptronUpscale(PerceptronPool):
    def __init__(self, scale):
        super().__init__(2, scale * scale)

    def forward(self, x):
        return perceptron(F.pad(x, (0, 1, 0, 1), mode="replicate"), self.weight, self.bias, 1)


class Residual(nn.Module):
    def __init__(self, inputs, maps):
        super().__init__()
        self.body = nn.Sequential(*stage(inputs, maps, 2)[:-1])
        projection = nn.Conv2d(inputs, maps, 1, bias=False), nn.BatchNorm2d(maps)
        self.skip = nn.Identity() if inputs == maps else nn.Sequential(*projection)

    def forward(self, x):
        return F.relu(self.body(x) + self.skip(x), inplace=True)


class net_d(nn.Module):
    def __init__(self, pool, classes=21, upscale="perceptron"):
        super().__init__()
        levels = (32, 64, 4), (64, 128, 2), (128, 256, 2), (256, 256, 2)
        self.stem = nn.Sequential(*stage(3, 32, 1))
        self.down = nn.ModuleList(nn.Sequential(POOLS[pool](c, k), Residual(c, maps)) for c, maps, k in levels)
        self.up = nn.ModuleList(
            PerceptronUpscale(k) if upscale == "perceptron" else nn.ConvTranspose2d(c, c, k, k)
            for c, _, k in levels[::-1]
        )
        self.merge = nn.ModuleList(
            [Residual(512, 128), Residual(256, 64), Residual(128, 32), nn.Conv2d(64, classes, 1)]
        )

    def forward(self, x):
        x, skips = self.stem(x), []
        for level in self.down:
            skips.append(x)
            x = level(x)
        for up, merge, skip in zip(self.up, self.merge, skips[::-1], strict=True):
            x = up(x)
            if x.shape[2:] != skip.shape[2:]:
                x = F.interpolate(x, skip.shape[2:], mode="bilinear")
            x = merge(torch.cat([x, skip], 1))
        return x


# From a template's index to its (row, column) offset.
OFFSETS = torch.tensor(sorted(product(range(-2, 3), repeat=2), key=lambda offset: max(map(abs, offset))))


def c_layer(x, weight, square_weight=None, bias=None, fields=None, stride=1, padding=0, offsets=OFFSETS):
    """`fields` has each neuron's template, in shape (N, Ho, Wo, kh, kw). `offsets` must be on its device."""
    if square_weight is not None:
        weight = torch.cat([weight, square_weight], 1)
    if fields is None:
        return F.conv2d(x if square_weight is None else torch.cat([x, x * x], 1), weight, bias, stride, padding)
    batch, height, width, kernel_height, kernel_width = fields.shape
    padded = F.pad(x, (padding + 2,) * 4)
    line = padded.shape[3]
    count = partial(torch.arange, device=x.device)
    rows = stride * count(height).view(-1, 1, 1, 1) + count(kernel_height).view(-1, 1) + 2
    columns = stride * count(width).view(-1, 1, 1) + count(kernel_width) + 2
    places = rows * line + columns + (offsets[:, 0] * line + offsets[:, 1])[fields]
    places = places.view(batch, height * width, -1).transpose(1, 2).reshape(batch, 1, -1)
    taps = padded.flatten(2).gather(2, places.expand(-1, x.shape[1], -1)).view(batch, -1, height * width)
    sums = weight.flatten(1) @ (taps if square_weight is None else torch.cat([taps, taps * taps], 1))
    return (sums if bias is None else sums + bias[:, None]).view(batch, -1, height, width)


def scaled_tanh(x):
    return 1.7159 * torch.tanh(x * (2 / 3))


class CLayer(nn.Module):
    def __init__(self, inputs, maps, side, rate):
        super().__init__()
        self.weight, self.square_weight = (nn.Parameter(zeros(maps, inputs, side, side)) for _ in range(2))
        self.bias, self.rate = nn.Parameter(zeros(maps)), rate
        self.register_buffer("templates", zeros(32, side, side, dtype=torch.long) if rate else None)
        self.register_buffer("offsets", OFFSETS, persistent=False)

    def forward(self, x):
        fields = None
        if self.rate and self.training:
            neurons = len(x), *(size - self.weight.shape[2] + 1 for size in x.shape[2:])
            choice = torch.randint(1, 33, neurons, device=x.device) * (torch.rand(neurons, device=x.device) < self.rate)
            fields = F.pad(self.templates, (0, 0, 0, 0, 1, 0))[choice]
        return scaled_tanh(c_layer(x, self.weight, self.square_weight, self.bias, fields, offsets=self.offsets))


class SLayer(nn.Module):
    def __init__(self, maps, side):
        super().__init__()
        self.weight, self.bias, self.side = nn.Parameter(zeros(maps)), nn.Parameter(zeros(maps)), side

    def forward(self, x):
        return scaled_tanh(
            self.weight.view(-1, 1, 1) * self.side**2 * F.avg_pool2d(x, self.side) + self.bias.view(-1, 1, 1)
        )


def lenet_norb(fields, connections=False):
    """Second order, with all maps connected. Dynamic fields are in C1 and C2."""
    assert not connections
    rate = 0.25 if fields == "dynamic" else 0
    body = CLayer(2, 8, 5, rate), SLayer(8, 4), CLayer(8, 24, 6, rate), SLayer(24, 3), CLayer(24, 100, 6, 0)
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(100, 5))
