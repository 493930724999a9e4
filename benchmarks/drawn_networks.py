"""Networks and shapes drawn from a seed, which Hubel and PyTorch build alike."""

import math
import random
from dataclasses import dataclass

FAMILIES = ["plain", "residual", "separable", "mixed", "segmenter", "dense"]
# The multiply-adds of one batch's forward pass, so that a case takes well under a second.
LEAST_WORK, MOST_WORK = 1e8, 8e9


@dataclass(frozen=True)
class Drawn:
    family: str
    seed: int
    shape: tuple
    classes: int
    # Each is a layer's name and its arguments, or "Sum" and two such lists.
    layers: list

    @property
    def name(self):
        return f"{self.family}-{self.seed}"

    def build(self, nn):
        class Sum(nn.Module):
            def __init__(self, body, shortcut):
                super().__init__()
                self.body, self.shortcut = sequence(body), sequence(shortcut or [("Identity",)])

            def forward(self, x):
                return self.shortcut(x) + self.body(x)

        def sequence(layers):
            return nn.Sequential(*((Sum if name == "Sum" else getattr(nn, name))(*rest) for name, *rest in layers))

        return sequence(self.layers)


class Drawing:
    """Follows the channels, the size and the work through the layers that it makes."""

    def __init__(self, rng, channels, sides):
        self.rng, self.channels, self.sides, self.work = rng, channels, sides, 0
        self.has_norm = rng.random() < 0.8
        self.activation = rng.choice(["ReLU"] * 4 + ["LeakyReLU", "SiLU", "GELU"])

    def width(self, about):
        """A multiple of 16, of 4 or of nothing."""
        unit = self.rng.choice([16, 16, 4, 1])
        return max(unit, round(min(about, 512) * self.rng.uniform(0.8, 1.25) / unit) * unit)

    def conv(self, maps, side=3, stride=1, dilation=1, groups=1, activates=True):
        inputs, self.channels, self.sides = self.channels, maps, [-(-size // stride) for size in self.sides]
        self.work += math.prod(self.sides) * maps * inputs // groups * side**2
        layer = ("Conv2d", inputs, maps, side, stride, side // 2 * dilation, dilation, groups, not self.has_norm)
        return [layer, *[("BatchNorm2d", maps)] * self.has_norm, *[(self.activation,)] * activates]

    def can_shrink(self):
        return min(self.sides) >= 6

    def stride(self):
        return 2 if self.can_shrink() else 1

    def pool(self):
        if not self.can_shrink():
            return []
        layer = self.rng.choice([("MaxPool2d", 2), ("MaxPool2d", 2), ("AvgPool2d", 2), ("MaxPool2d", 3, 2, 1)])
        self.sides = [(size + (len(layer) > 2)) // 2 for size in self.sides]
        return [layer]

    def dense(self, inputs, outputs):
        self.work += inputs * outputs
        return ("Linear", inputs, outputs)

    def head(self, classes):
        if (features := self.channels * math.prod(self.sides)) > 10_000 or self.rng.random() < 0.5:
            return [("AdaptiveAvgPool2d", 1), ("Flatten",), self.dense(self.channels, classes)]
        hidden = self.width(200)
        return [("Flatten",), self.dense(features, hidden), (self.activation,), self.dense(hidden, classes)]

    def plain(self, maps, stage):
        return [layer for _ in range(self.rng.randint(1, 3)) for layer in self.conv(maps)] + self.pool()

    def residual(self, maps, stage):
        layers = [] if stage else self.conv(maps, *self.rng.choice([(3, 1), (3, 1), (7, self.stride())]))
        for block in range(self.rng.randint(1, 2)):
            stride, before = self.stride() if stage and not block else 1, (self.channels, self.sides)
            shortcut = self.conv(maps, 1, stride, activates=False) if stride > 1 or maps != self.channels else []
            self.channels, self.sides = before
            body = self.conv(maps, 3, stride) + self.conv(maps, activates=False)
            layers += [("Sum", body, shortcut), (self.activation,)]
        return layers

    def separable(self, maps, stage):
        layers = [] if stage else self.conv(maps, 3, self.stride())
        for block in range(self.rng.randint(1, 3)):
            inputs, stride, growth = (
                self.channels,
                self.stride() if stage and not block else 1,
                self.rng.choice([1, 3, 6]),
            )
            body = self.conv(inputs * growth, 1) if growth > 1 else []
            body += self.conv(self.channels, self.rng.choice([3, 3, 5]), stride, groups=self.channels)
            body += self.conv(maps, 1, activates=growth == 1)
            layers += [("Sum", body, [])] if stride == 1 and inputs == maps and growth > 1 else body
        return layers

    def mixed(self, maps, stage):
        side, stride = self.rng.choice([3, 5, 5, 7]), self.rng.choice([1, self.stride()])
        layers = self.conv(maps, side, stride)
        groups = math.gcd(maps, self.rng.choice([1, 1, 2, 4]))
        side, dilation = self.rng.choice([(1, 1), (3, 2), (5, 1), (3, 1)])
        return layers + self.conv(maps, side, 1, dilation, groups) + (self.pool() if stride == 1 else [])

    def segmenter(self, maps, stage):
        layers = self.conv(maps, 3, self.stride() if stage else 1)
        return layers + self.conv(maps, 3, 1, self.rng.choice([1, 1, 2]))

    def upscaling(self, times, classes):
        layers = []
        for _ in range(times):
            maps, side = self.width(self.channels / 2), self.rng.choice([2, 4])
            self.work += math.prod(self.sides) * maps * self.channels * side**2
            layers += [("ConvTranspose2d", self.channels, maps, side, 2, side // 4), (self.activation,)]
            self.channels, self.sides = maps, [2 * size for size in self.sides]
            layers += self.conv(maps)
        return [*layers, ("Conv2d", self.channels, classes, 1)]


def between(rng, low, high):
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def draw(family, seed):
    """Draws again until the work is within its range."""
    rng = random.Random(f"{family} {seed}")
    while True:
        batch, side, classes = between(rng, 1, 512), between(rng, 8, 1024), between(rng, 2, 100)
        shape = (
            batch,
            rng.choice([1, 3, 3]),
            side,
            min(max(rng.choice([side, between(rng, side / 2, side * 2)]), 8), 1024),
        )
        drawing, stages, first = Drawing(rng, shape[1], shape[2:]), rng.randint(2, 4), between(rng, 16, 96)
        if family == "dense":
            widths = [math.prod(shape[1:]), *(between(rng, 50, 2000) for _ in range(stages - 1))]
            hidden = [(drawing.dense(*widths[at : at + 2]), (drawing.activation,)) for at in range(stages - 1)]
            layers = [("Flatten",), *(layer for pair in hidden for layer in pair), drawing.dense(widths[-1], classes)]
        else:
            layers = [
                layer
                for stage in range(stages)
                for layer in getattr(drawing, family)(drawing.width(first << stage), stage)
            ]
            layers += drawing.upscaling(stages - 1, classes) if family == "segmenter" else drawing.head(classes)
        least = LEAST_WORK / 100 if family == "dense" else LEAST_WORK
        if least <= batch * drawing.work <= MOST_WORK and (family != "dense" or drawing.work < 2e7):
            return Drawn(family, seed, shape, classes, layers)


TINY = Drawn("tiny", 0, (8, 1, 8, 8), 10, [("Conv2d", 1, 8, 3), ("ReLU",), ("Flatten",), ("Linear", 288, 10)])
