"""The benchmarks' clock."""

import subprocess
import time


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def repeat(work, count):
    return [seconds(work) for _ in range(count)]


def timed_run(*command, **options):
    """A program's seconds from start to exit, and its output."""
    output = []
    taken = seconds(lambda: output.append(subprocess.check_output(list(map(str, command)), text=True, **options)))
    return taken, output[0]
