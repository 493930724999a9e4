"""Times a training step on a GPU beside PyTorch, and perceptrons beside a copy, and prints two tables."""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import numpy as np
from cases import CASES
from compare import PEER_SETTINGS, Worker

import hubel as hb

NETWORKS = ["net_a perceptron", "net_b nn-16-1", "net_c nn-4-1", "net_d perceptron", "lenet_norb dynamic"]
THREADS = 2


def start(name, folder):
    """Hubel goes first, since it writes the weights. A peer that fails or is slow to compile is left out."""
    weights = f"{folder}/{name}.npz"
    ours = Worker(name, "hubel", THREADS, weights, "cuda")
    if ours.losses is None:
        sys.exit(f"Hubel failed on {name}; run benchmarks/worker.py to see why")
    with ThreadPoolExecutor() as pool:
        peers = list(pool.map(lambda side: Worker(name, side, THREADS, weights, "cuda", patience=160), PEER_SETTINGS))
    return ours, [peer for peer in peers if peer.losses is not None]


def time_network(name, ours, peers, rounds):
    for peer in peers:
        # Both sides round the factors of convolutions to TF32.
        np.testing.assert_allclose(ours.losses, peer.losses, rtol=max(CASES[name].tolerance, 0.02), err_msg=name)
    runs = {(ours, "fit"): []} | {(worker, "step"): [] for worker in (ours, *peers)}
    for _ in range(rounds):
        for (worker, task), times in runs.items():
            times += worker.time(task, 50)
    ms = {key: 1000 * median(times) for key, times in runs.items()}
    cells = [name, f"{ms[ours, 'step']:.3f}", f"{ms[ours, 'fit']:.3f}"]
    for compiled in (False, True):
        times = [ms[peer, "step"] for peer in peers if ("compile" in peer.side) == compiled]
        cells.append(f"{min(times):.3f} (**{min(times) / ms[ours, 'step']:.2f}x**)" if times else "failed")
    for worker in (ours, *peers):
        worker.close()
    return f"| {' | '.join(cells)} |"


def bandwidth(layer, x):
    """Bytes read and written per second, from the time of the layer's one kernel."""
    profile = hb.compile(layer, x).profile(x, repeats=20)
    row = max(profile.rows, key=lambda row: row.milliseconds)
    return 4000 * (x.numel() + np.prod(row.shape)) / row.milliseconds


def copy_bandwidth(elements):
    import torch

    source = torch.ones(elements, device="cuda")
    target = source.clone()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(20):
        target.copy_(source)
    end.record()
    end.synchronize()
    return 20 * 8000 * elements / start.elapsed_time(end)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="how often the sides take turns")
    options = parser.parse_args()
    hb.set_default_device("cuda")
    print(f"{hb.cuda.info()}\n")
    print("| Layer, on (64, 128, 128, 128) | Share of a copy's bandwidth |\n|---|---|")
    x = hb.randn(64, 128, 128, 128)
    copy = copy_bandwidth(x.numel())
    for layer in (hb.nn.PerceptronPool(2), hb.nn.PerceptronUpscale(2)):
        print(f"| {type(layer).__name__} | {bandwidth(layer, x) / copy:.0%} of {copy / 1e9:.0f} GB/s |", flush=True)
    print("\n| Network | `step`, ms | `fit`, ms | Eager PyTorch, ms | `torch.compile` with CUDA graphs, ms |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(NETWORKS)) as pool:
        started = list(pool.map(lambda name: start(name, folder), NETWORKS))
        for name, (ours, peers) in zip(NETWORKS, started, strict=True):
            print(time_network(name, ours, peers, options.rounds), flush=True)


if __name__ == "__main__":
    main()
