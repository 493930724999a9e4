"""Several ranks over real MPI, beside one."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import ranks
from oracle import assert_close, output_of
from test_own_data import write_classes

import hubel as hb


def mpiexec(count, *arguments, cwd, succeeds=True):
    command = [Path(sys.executable).with_name("mpiexec"), "-n", count, sys.executable, *arguments]
    return output_of(*command, cwd=cwd, succeeds=succeeds, stderr=subprocess.STDOUT, timeout=120)


def result_of(folder, rank=0):
    return pickle.loads((folder / f"rank-{rank}.pickle").read_bytes())


@pytest.mark.parametrize("count", [2, 3])
def test_ranks_give_one_ranks_weights(count, tmp_path):
    is_emulated = hb.get_default_device() == "cuda"
    if is_emulated and (count == 3 or "emulat" not in hb.cuda.info().lower()):
        pytest.skip("NCCL needs a GPU for each rank")
    mpiexec(count, ranks.__file__, "emulated" if is_emulated else "cpu", cwd=tmp_path)
    first, last = result_of(tmp_path), result_of(tmp_path, count - 1)
    for name, expected in ranks.all_kinds().items():
        for part in range(2):
            np.testing.assert_array_equal(first[name][part], last[name][part], name)
            if name != "batch norm":
                assert_close(first[name][part], expected[part], 2e-6)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    output = mpiexec(2, ranks.__file__, "none", cwd=(folder := tmp_path_factory.mktemp("unbroken")))
    assert output.count("epoch 3/3") == 1
    assert not (folder / "run-1").exists()
    return result_of(folder)


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("how", "words", "resumed"),
    [
        ("raise", "ZeroDivisionError", "resuming after 1 of 3 epochs"),
        ("kill", "", "resuming after 1 of 3 epochs"),
        ("ctrl-c", "KeyboardInterrupt", "resuming after 1 of 3 epochs and 2 steps"),
        ("leave", "rank 1 has ended", "epoch 1/3"),
        ("differ", "rank 0's batch size is 16, but this one's is 8", "epoch 1/3"),
    ],
)
def test_a_failing_rank_ends_the_job_and_the_job_resumes(how, words, resumed, unbroken, tmp_path):
    assert words in mpiexec(2, ranks.__file__, how, cwd=tmp_path, succeeds=False)
    assert resumed in mpiexec(2, ranks.__file__, "none", cwd=tmp_path)
    np.testing.assert_array_equal(result_of(tmp_path), unbroken)


@pytest.mark.cpu
def test_the_commands_run_under_mpiexec(tmp_path):
    write_classes(tmp_path / "data", 20)
    output = mpiexec(2, "-m", "hubel", "train", "data", "--model", "net_c", "--epochs", 3, cwd=tmp_path)
    assert (output.count("2 ranks"), output.count("test accuracy 100.0%")) == (1, 1)
    assert {path.name for path in tmp_path.iterdir()} == {"data", "net_c-data.hubel", "net_c-data-run"}
    assert "neither a file" in mpiexec(2, "-m", "hubel", "train", "absent", cwd=tmp_path, succeeds=False)

    compare = ["-m", "hubel", "compare", "data", "--model", "net_c", "--epochs", 1, "--seeds", 2, "--threads", 1, "-o"]
    assert mpiexec(3, *compare, "ranks", cwd=tmp_path).count("| Variant") == 1
    mpiexec(1, *compare, "alone", cwd=tmp_path)
    found, expected = (
        json.loads((tmp_path / name / "results.json").read_text())["runs"] for name in ("ranks", "alone")
    )
    assert [run | {"seconds": 0} for run in found] == [run | {"seconds": 0} for run in expected]
