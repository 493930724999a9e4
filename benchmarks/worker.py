"""One side of the benchmark, in a process of its own: worker.py CASE SIDE THREADS WEIGHTS DEVICE.

It prints its losses in the first steps. Then it reads lines of "TASK COUNT", and answers each with the seconds
per step and its peak memory.
"""

import json
import re
import sys
from pathlib import Path

import numpy as np
from cases import CASES
from timing import repeat, seconds

RATE = 1e-4


def hubel_steps(net, x, labels):
    """A trainer, its planned step, and a step by hand."""
    import hubel as hb

    optimizer = hb.optim.Adam(net.parameters(), RATE)
    trainer = hb.Trainer(net, optimizer)

    def eager():
        optimizer.zero_grad()
        hb.cross_entropy(net(x), labels).backward()
        optimizer.step()

    return trainer, lambda: trainer.step(x, labels).item(), eager


def hubel_tasks(case, threads, weights, device):
    import hubel as hb

    hb.set_num_threads(threads)
    hb.set_default_device(device)
    hb.manual_seed(0)
    net = getattr(hb.models, case.network)(**case.options)
    np.savez(weights, **{key: value.numpy() for key, value in net.state_dict().items()})
    for parameter in net.parameters():
        parameter.lr_factor = 1
    trainer, step, eager = hubel_steps(
        net, *(case.float_batch() if device == "cpu" else map(hb.tensor, case.float_batch()))
    )
    fitter = hb.Trainer(net, trainer.optimizer, preprocess=hb.Preprocess(0.5, 0.25), augment=hb.Augment(4, flip=True))

    def fit(count):
        data = tuple(map(hb.tensor, case.data(count)))
        return [seconds(lambda: fitter.fit(data, batch_size=case.batch)) / count]

    return step, {"eager": lambda count: repeat(eager, count), "fit": fit}


def torch_step(net, weights, x, labels, side, device="cpu"):
    import torch

    torch.set_flush_denormal(True)
    net.load_state_dict({key: torch.tensor(value) for key, value in np.load(weights).items()})
    net.to(device)
    torch.backends.cudnn.benchmark = True
    x, labels = (torch.tensor(array, device=device) for array in (x, labels))
    if "channels-last" in side:
        net, x = net.to(memory_format=torch.channels_last), x.contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(net.parameters(), RATE, fused=True)

    def forward():
        return torch.nn.functional.cross_entropy(net(x), labels)

    run = torch.compile(forward, mode="reduce-overhead" if device == "cuda" else None) if "compile" in side else forward

    def step():
        optimizer.zero_grad()
        loss = run()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def torch_tasks(case, threads, weights, device, side):
    import peer_networks
    import torch

    torch.set_num_threads(threads)
    return torch_step(
        getattr(peer_networks, case.network)(**case.options), weights, *case.float_batch(), side, device
    ), {}


def main(name, side, threads, weights, device):
    arguments = CASES[name], int(threads), weights, device
    step, tasks = hubel_tasks(*arguments) if side == "hubel" else torch_tasks(*arguments, side)
    tasks["step"] = lambda count: repeat(step, count)
    print(json.dumps([step() for _ in range(3)]), flush=True)
    for line in sys.stdin:
        task, count = line.split()
        times = tasks[task](int(count))
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
        print(json.dumps([times, peak]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
