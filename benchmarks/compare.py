"""Times a training step of Hubel beside PyTorch at its best setting, and prints a table."""

import argparse
import ctypes.util
import json
import os
import select
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from cases import CASES

import hubel

PEER_SETTINGS = ["eager", "channels-last", "channels-last compile"]


def peer_allocator():
    """PyTorch loses up to a quarter of its speed to page faults under glibc's default allocator."""
    if tcmalloc := ctypes.util.find_library("tcmalloc_minimal"):
        return {"LD_PRELOAD": tcmalloc}
    return {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


class Worker:
    def __init__(self, name, side, threads, weights, device="cpu", patience=None):
        command = [sys.executable, Path(__file__).with_name("worker.py"), name, side, str(threads), weights, device]
        environment = os.environ | ({} if side == "hubel" else peer_allocator())
        self.side = side
        self.process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        if not select.select([self.process.stdout], [], [], patience)[0]:
            self.process.kill()
        self.losses = json.loads(self.process.stdout.readline() or "null")

    def time(self, task, count):
        time.sleep(0.25)  # Lets the other side's idle threads stop spinning.
        print(task, count, file=self.process.stdin, flush=True)
        times, self.peak_bytes = json.loads(self.process.stdout.readline())
        return times

    def close(self):
        self.process.stdin.close()
        self.process.wait()


def compare(name, options, weights):
    ours = Worker(name, "hubel", options.threads, weights)
    if ours.losses is None:
        sys.exit(f"Hubel failed on {name}; run benchmarks/worker.py to see why")
    peers = [
        Worker(name, side, options.threads, weights)
        for side in PEER_SETTINGS
        if options.compile or "compile" not in side
    ]
    for peer in [peer for peer in peers if peer.losses is None]:
        print(f"PyTorch failed on {name} with {peer.side}", file=sys.stderr)
        peers.remove(peer)
    for peer in peers:
        np.testing.assert_allclose(
            ours.losses, peer.losses, rtol=CASES[name].tolerance, err_msg=f"{name}: the losses differ from {peer.side}"
        )

    count = max(3, round(0.7 / median(ours.time("step", 3))))
    our_peak = ours.peak_bytes
    ours.time("fit", 1)
    ours.time("eager", 3)
    runs = {(ours, task): [] for task in ("step", "fit", "eager")} | {(peer, "step"): [] for peer in peers}
    for _ in range(options.rounds):
        for (worker, task), times in runs.items():
            times += worker.time(task, count if task in ("step", "fit") and worker is ours else max(2, count // 2))
    for worker in (ours, *peers):
        worker.close()

    ms = {key: 1000 * median(times) for key, times in runs.items()}
    best = min(peers, key=lambda peer: ms[peer, "step"])
    step, peer_step, peer_peak = ms[ours, "step"], ms[best, "step"], min(peer.peak_bytes for peer in peers)
    eager_peer = min(ms[peer, "step"] for peer in peers if "compile" not in peer.side)
    return (
        f"| {name} | {CASES[name].batch} | {step:.1f} | {peer_step:.1f} ({best.side}) | **{peer_step / step:.2f}x** | "
        f"{step / ms[ours, 'fit']:.0%} | {eager_peer / ms[ours, 'eager']:.2f}x | {our_peak >> 20} / {peer_peak >> 20} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"parts of the names to run, of: {', '.join(CASES)}")
    parser.add_argument("--threads", type=int, default=hubel.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5, help="how often the sides take turns")
    parser.add_argument(
        "--no-compile", dest="compile", action="store_false", help="leave out torch.compile, which is slow to start"
    )
    options = parser.parse_args()
    print(f"{options.threads} threads, {hubel.get_instruction_set()}, float32, Adam\n")
    print("| Network | Batch | Hubel, ms | PyTorch's best, ms | Ratio | `fit` / `step` | Eager ratio | Peak MiB |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in CASES:
            if not options.only or any(part in name for part in options.only):
                print(compare(name, options, f"{folder}/weights.npz"), flush=True)


if __name__ == "__main__":
    main()
