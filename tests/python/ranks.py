"""What test_mpi.py runs on each rank. It imports no PyTorch, so that it starts quickly."""

import os
import pickle
import signal
import sys
import time

import numpy as np

import hubel as hb
from hubel import nn


def data(count):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, count)
    labels[::5] = 7
    return rng.integers(0, 256, (count, 3, 8, 8), np.uint8), labels


def make_trainer(seed=0, norm=False, mixup=0):
    hb.manual_seed(seed)
    # The wide layers fill several buckets.
    layers = [nn.CLayer(3, 4, 3, fields="dynamic"), nn.Flatten(), nn.Dropout(0.3), nn.Linear(144, 500), nn.Tanh()]
    net = nn.Sequential(*layers, nn.Linear(500, 200), nn.BatchNorm1d(200) if norm else nn.Tanh(), nn.Linear(200, 3))
    optimizer = hb.optim.SGD(net.parameters(), 0.05, 0.9)
    loss = nn.CrossEntropyLoss([1, 3, 2], ignore_index=7)
    return hb.Trainer(net, optimizer, loss, augment=hb.Augment(1, True, cutout=2, mixup=mixup), clip_grad_norm=1)


def weights(trainer):
    return np.concatenate([value.numpy().ravel() for value in trainer.network.state_dict().values()])


def all_kinds():
    """Each rank seeds itself differently, so they agree only by starting from rank 0."""
    results = {}
    x, y = data(47)
    cases = {
        "uneven": (data(47), {"batch_size": 11}, {}),
        "a last batch for one rank": (data(34), {"batch_size": 16}, {}),
        "accumulated with mixup": (data(47), {"batch_size": 10, "accumulate": 2, "average": 0.5}, {"mixup": 1}),
        "objects": (list(zip(x, y, strict=True)), {"batch_size": 11}, {}),
        "batches": ([(x[at : at + 9], y[at : at + 9]) for at in range(0, 47, 9)], {}, {}),
        "batch norm": (data(35), {"batch_size": 16}, {"norm": True}),
    }
    for name, (samples, options, settings) in cases.items():
        trainer = make_trainer(hb.mpi.rank(), **settings)
        history = trainer.fit(samples, data(21), epochs=2, progress=False, **options)
        figures = [(epoch.loss, epoch.validation.loss, epoch.validation.accuracy) for epoch in history]
        results[name] = weights(trainer), np.array(figures)
    trainer = make_trainer(hb.mpi.rank())
    losses = [trainer.step(*data(count)).item() for count in (9, 1, 6)]
    results["steps"] = weights(trainer), np.array(losses)
    return results


def failing(how):
    def fail(at):
        if (at.epoch, at.batch, hb.mpi.rank()) == (2, 2, 1):
            if how == "ctrl-c":
                return os.kill(os.getpid(), signal.SIGINT)
            {"raise": lambda: 1 / 0, "kill": lambda: os.kill(os.getpid(), signal.SIGKILL), "none": time.time}[how]()

    trainer = make_trainer(norm=True)
    if how == "leave" and hb.mpi.rank() == 1:
        sys.exit(0)
    size = 8 if how == "differ" and hb.mpi.rank() == 1 else 16
    trainer.fit(
        data(47), epochs=3, batch_size=size, checkpoint=f"run-{hb.mpi.rank()}", log=f"run-{hb.mpi.rank()}", on_step=fail
    )
    return weights(trainer)


def emulate_nccl():
    """Stands in for the library: the emulated GPU's memory is the host's."""
    from hubel.mpi import collective

    class Nccl:
        def __init__(self, rank, size, share):
            assert share(bytearray([rank])) == b"\0"

        def queue_sum(self, address, count, stream):
            hb.cuda.synchronize()
            hb.mpi.world().start_sum(address, count)
            hb.mpi.world().wait()

    collective.Nccl = Nccl
    hb.set_default_device("cuda")
    hb.cuda.set_allow_tf32(False)


if __name__ == "__main__":
    if sys.argv[1] == "emulated":
        emulate_nccl()
    result = all_kinds() if sys.argv[1] in ("cpu", "emulated") else failing(sys.argv[1])
    with open(f"rank-{hb.mpi.rank()}.pickle", "wb") as file:
        pickle.dump(result, file)
