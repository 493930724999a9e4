"""Hubel as a guest in a process: forks, threads, memory, other libraries and older CPUs."""

import os
import platform
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from oracle import PRINT_PEAK_MEMORY, run_script

import hubel as hb

SUM = "hb.conv2d(hb.ones(8, 16, 32, 32), hb.ones(16, 16, 3, 3)).mean().item()"


def test_a_forked_child_computes():
    script = f"""
        import os, hubel as hb
        hb.set_num_threads(4)
        {SUM}
        if os.fork() == 0:
            print(round({SUM}), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_script(script) == "144"


@pytest.mark.parametrize("imports", ["torch, hubel as hb", "hubel as hb, torch"])
def test_pytorch_may_come_before_or_after(imports):
    assert (
        run_script(f"import {imports}; print(round({SUM}), torch.ones(99, 99).mm(torch.ones(99, 1))[0].item())")
        == "144 99.0"
    )


def test_threads_default_to_the_affinity_and_obey_the_environment():
    script = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    script += "import hubel; print(hubel.get_num_threads())"
    assert run_script(script, env=os.environ | {"HUBEL_NUM_THREADS": ""}) == "1"
    assert run_script(script, env=os.environ | {"HUBEL_NUM_THREADS": "3"}) == "3"


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"cpu.max": "150000 100000"}, 1),
        ({"cpu.max": "max 100000"}, 1024),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 1024),
    ],
)
def test_threads_default_to_a_containers_quota(files, quota, tmp_path):
    # A preloaded `fopen` shows the child these files in place of its control group's.
    source = f"""
        #include <dlfcn.h>
        #include <cstdio>
        #include <string>
        extern "C" FILE* fopen64(const char* path, const char* mode) {{
          std::string name = path;
          if (name.rfind("/sys/fs/cgroup", 0) == 0) name.replace(0, 14, "{tmp_path}");
          return reinterpret_cast<decltype(&fopen64)>(dlsym(RTLD_NEXT, "fopen64"))(name.c_str(), mode);
        }}
    """
    subprocess.run(
        ["c++", "-xc++", "-", "-shared", "-fPIC", "-ldl", "-o", tmp_path / "mock.so"],
        input=source,
        text=True,
        check=True,
    )
    (tmp_path / "cpu").mkdir()
    for name, contents in files.items():
        (tmp_path / name).write_text(contents)
    settings = {"HUBEL_NUM_THREADS": "", "LD_PRELOAD": str(tmp_path / "mock.so")}
    threads = run_script("import hubel; print(hubel.get_num_threads())", env=os.environ | settings)
    assert int(threads) == min(quota, len(os.sched_getaffinity(0)))


def test_idle_workers_sleep():
    script = f"""
        import os, pathlib, time, hubel as hb
        hb.set_num_threads(4)
        {SUM}
        others = [task for task in pathlib.Path("/proc/self/task").iterdir() if task.name != str(os.getpid())]
        while any("State:\\tR" in (task / "status").read_text() for task in others):
            time.sleep(0.01)
        print(len(others) >= 3)
    """
    assert run_script(script) == "True"


def test_long_calls_let_other_threads_run():
    # Without switching by time, this thread runs again only if the other gives up the lock.
    net, x, done = hb.models.net_b(), hb.ones(32, 3, 32, 32), []
    model = hb.compile(net, x)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker = threading.Thread(target=lambda: done.extend(model(x) for _ in range(5)))
        worker.start()
        assert len(done) < 5
        worker.join()
    finally:
        sys.setswitchinterval(interval)


def test_memory_levels_off_over_thousands_of_sizes():
    script = f"""
        import numpy as np, hubel as hb
        model = hb.compile(hb.nn.Conv2d(16, 32, 3), np.zeros((1, 16, 8, 8)))
        for sides in np.array_split(np.random.default_rng(0).integers(8, 90, (3000, 2)), 3):
            for height, width in sides:
                model(hb.zeros(1, 16, height, width))
            {PRINT_PEAK_MEMORY}
    """
    first, _, last = map(int, run_script(script).split())
    assert last < first * 1.1


def test_offsets_have_64_bits():
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 8 << 30:
        pytest.skip("needs 8 GiB of memory")
    rows = np.arange(2**15 + 2).astype(np.uint8)
    x = hb.tensor(np.broadcast_to(rows[:, None], (len(rows), 2**16)))
    assert x[-3:, -1].tolist() == [255, 0, 1]


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user on x86-64"
)
@pytest.mark.parametrize(("cpu", "expected"), [("Nehalem", "baseline"), ("Haswell", "avx2")])
def test_older_cpus_run(cpu, expected):
    # Without the package round it, since NumPy's wheels do not start on the oldest of these.
    script = f"import sys; sys.path.insert(0, {str(Path(hb.__file__).parent)!r}); import _core as hb; "
    script += f"print(hb.get_instruction_set(), round(float({SUM.removesuffix('.item()')})))"
    result = subprocess.run(["qemu-x86_64", "-cpu", cpu, sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.split() == [expected, "144"], result.stderr


def test_only_the_public_interface_is_exported():
    (library,) = {
        line.split(None, 5)[5] for line in Path("/proc/self/maps").read_text().splitlines() if "libhubel" in line
    }
    symbols = subprocess.run(
        ["nm", "-DC", "--defined-only", "-j", library], capture_output=True, text=True, check=True
    ).stdout
    assert "hubel::conv2d" in symbols
    assert not [
        name for name in symbols.splitlines() if "hubel::" not in name or re.search("::(cpu|system|Plan)", name)
    ]
