"""Shows how a training step's time and memory grow with the batch and with the images' area."""

from statistics import median

import numpy as np
from timing import repeat

import hubel as hb

NETWORKS = {"net_b": (50, 32, lambda: hb.models.net_b("max")), "resnet18": (8, 128, hb.models.resnet18)}


def cost(net, batch, side):
    trainer = hb.Trainer(net, hb.optim.Adam(net.parameters(), 1e-5))
    x, labels = hb.randn(batch, 3, side, side), np.zeros(batch, int)
    return np.array([median(repeat(lambda: trainer.step(x, labels), 4)[1:]), trainer.profile(x, labels, 1).arena_bytes])


def main():
    print("| Network | Growth | Time | Memory for the step |\n|---|---|---|---|")
    for name, (batch, side, make) in NETWORKS.items():
        usual, larger = cost(net := make(), batch, side), round(side * 10**0.5)
        for words, shape in (
            (f"batch {batch} to {10 * batch}", (10 * batch, side)),
            (f"side {side} to {larger}", (batch, larger)),
        ):
            time, memory = cost(net, *shape) / usual
            print(f"| {name} | {words} | {time:.1f}x | {memory:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
