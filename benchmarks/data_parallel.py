"""Times net_b's training step on two single-thread MPI ranks, beside one, on the same batches of 100."""

import subprocess
import sys
from pathlib import Path
from statistics import median

from cases import CASES
from timing import repeat

import hubel as hb


def step_seconds():
    hb.set_num_threads(1)
    case = CASES["net_b nn-16-1"]
    net = hb.models.net_b(**case.options)
    trainer, batch = hb.Trainer(net, hb.optim.Adam(net.parameters())), case.float_batch()
    return median(repeat(lambda: trainer.step(*batch), 10)[2:])


def main():
    launcher, times = Path(sys.executable).with_name("mpiexec"), {1: [], 2: []}
    for _ in range(3):
        for count, found in times.items():
            command = [launcher if launcher.exists() else "mpiexec", "-n", str(count), sys.executable, __file__, "rank"]
            found.append(float(subprocess.check_output(command)))
    one, two = map(median, times.values())
    print(f"one rank {1000 * one:.0f} ms, two ranks {1000 * two:.0f} ms: {one / two:.2f}x")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    elif (seconds := step_seconds()) and hb.mpi.rank() == 0:
        print(seconds)
