"""What the benchmark times."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Case:
    network: str
    options: dict = field(default_factory=dict)
    batch: int = 50
    image: tuple = (3, 32, 32)
    classes: int = 10
    segments: bool = False
    # How far the two sides' losses may differ. They draw different dynamic fields.
    tolerance: float = 5e-3

    def data(self, batches=1):
        """8-bit images and their labels."""
        rng = np.random.default_rng(0)
        count = self.batch * batches
        labels = rng.integers(0, self.classes, (count, *self.image[1:]) if self.segments else count)
        return rng.integers(0, 256, (count, *self.image), np.uint8), labels

    def float_batch(self):
        images, labels = self.data()
        return (images.astype(np.float32) - 128) / 64, labels


CASES = {
    "net_a perceptron": Case("net_a", {"pool": "perceptron"}),
    "net_a max": Case("net_a", {"pool": "max"}),
    "net_b nn-16-1": Case("net_b", {"pool": "nn-16-1"}, batch=100, classes=100),
    "net_b max": Case("net_b", {"pool": "max"}, batch=100, classes=100),
    "net_c nn-4-1": Case("net_c", {"pool": "nn-4-1"}),
    "net_c max": Case("net_c", {"pool": "max"}),
    "net_d perceptron": Case("net_d", {"pool": "perceptron"}, 10, (3, 227, 227), 21, segments=True),
    "net_d max transposed": Case(
        "net_d", {"pool": "max", "upscale": "transposed"}, 10, (3, 227, 227), 21, segments=True
    ),
    "lenet_norb square": Case("lenet_norb", {"fields": "square", "connections": False}, 32, (2, 96, 96), 5),
    "lenet_norb dynamic": Case(
        "lenet_norb", {"fields": "dynamic", "connections": False}, 32, (2, 96, 96), 5, tolerance=0.05
    ),
}
