"""The examples and the README's code run, and C++ gives Python's answers."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from oracle import run_script
from PIL import Image

import hubel as hb

ROOT = Path(__file__).parents[2]


def output_of(*command, cwd=None):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def final_accuracy(output):
    return float(re.search(r"accuracy ([\d.]+)%\s*$", output)[1])


@pytest.mark.parametrize("example", sorted((ROOT / "examples/python").glob("*.py")), ids=lambda path: path.stem)
def test_python_examples_learn(example, tmp_path):
    assert final_accuracy(output_of(sys.executable, example, cwd=tmp_path)) > 70


def test_the_readmes_python_runs(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert run_script(code, cwd=tmp_path) in hb.data.idx.FASHION_CLASSES


def build_example(name, folder):
    package = output_of(sys.executable, "-m", "hubel", "--cmake-dir").strip()
    output_of("cmake", "-S", ROOT / "examples/cpp" / name, "-B", folder, f"-Dhubel_DIR={package}")
    output_of("cmake", "--build", folder)
    return folder / name


def test_cpp_classifies_as_python_does(tmp_path, rng):
    program = build_example("classify", tmp_path)
    Image.fromarray(rng.integers(0, 256, (50, 70, 3), np.uint8)).save(tmp_path / "photo.ppm")
    model = hb.compile(hb.models.net_a(classes=3), np.zeros((1, 3, 32, 32)), hb.Preprocess(0.5, 0.01), ["a", "b", "c"])
    model.save(tmp_path / "net.hubel")
    (expected,) = model.predict(tmp_path / "photo.ppm")
    name, probability = output_of(program, "net.hubel", "photo.ppm", cwd=tmp_path).split()
    assert (name, np.float32(probability)) == (expected.name, expected.probabilities.max())


def test_cpp_trains_a_model_that_python_opens(tmp_path):
    assert final_accuracy(output_of(build_example("train", tmp_path), cwd=tmp_path)) > 95
    stripes = np.tile(np.uint8([0, 0, 200, 200]), (16, 4))
    assert [p.name for p in hb.load(tmp_path / "stripes.hubel").predict([stripes, stripes.T])] == [
        "vertical",
        "horizontal",
    ]
