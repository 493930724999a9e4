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

    def data(self, batches=1):
        """8-bit images and their labels."""
        rng = np.random.default_rng(0)
        count = self.batch * batches
        return rng.integers(0, 256, (count, *self.image), np.uint8), rng.integers(0, self.classes, count)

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
}
