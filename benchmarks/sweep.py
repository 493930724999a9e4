"""Times training and inference of networks drawn from a seed beside the best peer, and prints each ratio."""

import argparse
import multiprocessing
import os
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from statistics import geometric_mean, median

import inference
import numpy as np
from compare import peer_allocator
from drawn_networks import FAMILIES, TINY, draw
from timing import repeat
from worker import hubel_steps, torch_step

AVX2 = {
    "HUBEL_INSTRUCTION_SET": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
# What the present case can run, in a side's own process.
tasks = {}


def inputs_of(case):
    return np.random.default_rng(0).standard_normal(case.shape, np.float32)


def labels_for(scores):
    return np.random.default_rng(1).integers(0, scores.shape[1], (scores.shape[0], *scores.shape[2:]))


@cache
def machine_limits():
    """The best rates seen here: operations per second of a large product, and bytes per second of a large sum."""
    import hubel as hb

    model, x = hb.compile(hb.nn.Conv2d(256, 256, 1), np.zeros((1, 256, 1, 1))), hb.zeros(8, 256, 48, 48)
    large = hb.zeros(4096, 8192)
    return 2 * 256 * x.numel() / min(repeat(lambda: model(x), 20)), 8 * large.numel() / min(
        repeat(lambda: large + 1, 6)
    )


def share_of_floor(profile):
    """Each kernel's least time for its arithmetic, or for the bytes that no cache holds, as a share of the plan's."""
    operations, bandwidth = machine_limits()
    floor = sum(
        max(row.flops / row.saving / operations, row.bytes / bandwidth * (row.bytes > 32 << 20)) for row in profile.rows
    )
    return 1000 * floor / profile.milliseconds


def load_hubel(case, stem, threads):
    import hubel as hb

    hb.set_num_threads(threads)
    hb.manual_seed(0)
    net, x = case.build(hb.nn), inputs_of(case)
    model = hb.compile(net, x)
    np.savez(stem, **{key: value.numpy() for key, value in net.state_dict().items()})
    model.save(f"{stem}.hubel")
    hb.onnx.save(model, f"{stem}.onnx")
    labels = labels_for(scores := model(x).numpy())
    trainer, tasks["step"], tasks["eager"] = hubel_steps(net, x, labels)
    tasks["call"] = lambda: model(x).numpy()
    return (
        scores,
        tasks["step"](),
        share_of_floor(trainer.profile(x, labels, 3)),
        share_of_floor(model.profile(x, repeats=3)),
    )


def load_torch(case, stem, threads, labels, settings):
    import torch

    torch.set_num_threads(threads)
    for setting in settings:
        tasks[setting] = torch_step(case.build(torch.nn), f"{stem}.npz", inputs_of(case), labels, setting)
    return [tasks[setting]() for setting in settings]


def load_runtimes(case, stem, threads, names):
    for name in names:
        tasks[name] = inference.runner(name, stem, inputs_of(case), threads)
    return [np.array(tasks[name]()) for name in names]


def time_task(name, seconds):
    """The times of at least two calls, after one that warms up."""
    (first,) = repeat(tasks[name], 1)
    return repeat(tasks[name], max(2, round(seconds / first)))


def start_side(environment):
    before = os.environ.copy()
    os.environ.update(environment)
    side = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    side.submit(os.getpid).result()
    os.environ.clear()
    os.environ.update(before)
    return side


def measure(case, sides, stem, options):
    """Milliseconds by task, and the two plans' shares of their floors."""
    ours, torch, runtimes = sides
    settings = ["eager", "channels-last", *["channels-last compile"] * options.compile]
    # ONNX Runtime cannot be held to AVX2.
    peers = ["OpenVINO", *["ONNX Runtime"] * (not options.avx2)]
    scores, loss, *floors = ours.submit(load_hubel, case, stem, options.threads).result()
    losses = torch.submit(load_torch, case, stem, options.threads, labels_for(scores), settings).result()
    np.testing.assert_allclose(losses, loss, rtol=1e-3, err_msg=case.name)
    for found in runtimes.submit(load_runtimes, case, stem, options.threads, peers).result():
        assert np.linalg.norm(found - scores) < 1e-4 * np.linalg.norm(scores), case.name
    turns = [
        (ours, "step"),
        (ours, "eager"),
        *((torch, name) for name in settings),
        (ours, "call"),
        *((runtimes, name) for name in peers),
    ]
    times = {turn: [] for turn in turns}
    for _ in range(options.rounds):
        for (side, name), found in times.items():
            time.sleep(0.05)  # Lets the other sides' idle threads stop spinning.
            found += side.submit(time_task, name, 0.08).result()
    ms = {turn: 1000 * median(found) for turn, found in times.items()}
    best_call = min(ms[runtimes, name] for name in peers)
    ratios = {
        "Trainer": min(ms[torch, name] for name in settings) / ms[ours, "step"],
        "Eager": min(ms[torch, name] for name in settings[:2]) / ms[ours, "eager"],
        "Model": best_call / ms[ours, "call"],
    }
    if options.cpp:
        command = [options.cpp, stem, *map(str, (options.threads, *case.shape))]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as program:
            ratios["C++"] = best_call / 1000 / median(inference.ask(program, len(times[ours, "call"]) + 2)[2:])
    return ms[ours, "step"], ms[ours, "call"], ratios, floors


def print_summary(results):
    kinds = list(results[0][1])
    print(f"\n| Family | Networks | {' | '.join(kinds)} |\n|---|---|{'---|' * len(kinds)}")
    for family in [*dict.fromkeys(family for family, _ in results), "all"]:
        rows = [ratios for own, ratios in results if family == own or (family == "all" and own != "tiny")]
        columns = [[ratios[kind] for ratios in rows] for kind in kinds] if rows else []
        cells = [f"**{geometric_mean(column):.2f}** ({min(column):.2f})" for column in columns]
        print(f"| {family} | {len(rows)} | {' | '.join(cells)} |")
    print("\nEach cell is the geometric mean of the ratios, with the worst one in brackets.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=[*FAMILIES, "tiny"], help="or single cases, such as plain-3")
    parser.add_argument("--seed", type=int, default=0, help="the first network's")
    parser.add_argument("--count", type=int, default=4, help="networks of each family")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=2, help="how often the sides take turns")
    parser.add_argument("--avx2", action="store_true", help="hold all sides to AVX2")
    parser.add_argument("--compile", action="store_true", help="also try torch.compile, which is slow to start")
    parser.add_argument("--cpp", action="store_true", help="also time a C++ program")
    options = parser.parse_args()
    cases = []
    for family, _, seed in (name.partition("-") for name in options.families):
        seeds = [int(seed)] if seed else range(options.seed, options.seed + options.count)
        cases += [TINY] if family == "tiny" else [draw(family, seed) for seed in seeds]
    os.environ.update(AVX2 if options.avx2 else {})
    sides = [start_side(environment) for environment in ({}, peer_allocator(), {})]
    results = []
    with tempfile.TemporaryDirectory() as folder:
        options.cpp = options.cpp and inference.build_cpp_side(folder)
        for case in cases:
            step, call, ratios, floors = measure(case, sides, f"{folder}/network", options)
            results.append((case.family, ratios))
            figures = "  ".join(f"{kind} {ratio:.2f}x" for kind, ratio in ratios.items())
            times = f"step {step:7.2f} ms ({floors[0]:3.0%} floor)  call {call:6.2f} ms ({floors[1]:3.0%} floor)"
            print(f"{case.name:14}{case.shape!s:20}{times}  {figures}", flush=True)
    print_summary(results)


if __name__ == "__main__":
    main()
