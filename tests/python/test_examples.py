"""The examples run, and C++ gives Python's answers."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from oracle import output_of
from PIL import Image
from test_data import write_cifar

import hubel as hb

ROOT = Path(__file__).parents[2]


def final_accuracy(output):
    return float(re.search(r"accuracy ([\d.]+)%\s*$", output)[1])


@pytest.mark.parametrize("example", ["by_hand", "own_network"])
def test_python_examples_learn(example, tmp_path):
    assert final_accuracy(output_of(sys.executable, ROOT / f"examples/python/{example}.py", cwd=tmp_path)) > 70


def test_the_fast_recipe_learns(tmp_path):
    # Fashion-MNIST's sample, padded to colour images in CIFAR's format.
    inner = write_cifar(tmp_path, "cifar10")
    train, test = hb.data.fashion_sample()
    (inner / "batches.meta.txt").write_text("\n".join("0123456789"))
    parts = {f"data_batch_{n + 1}": train.subset(slice(300 * n, 300 * n + 300)) for n in range(5)}
    for name, data in (parts | {"test_batch": test.sample(300)}).items():
        pixels = np.pad(data.inputs, ((0, 0), (0, 0), (2, 2), (2, 2))).repeat(3, 1).reshape(len(data), -1)
        (inner / f"{name}.bin").write_bytes(np.hstack([data.targets[:, None].astype(np.uint8), pixels]).tobytes())
    output = output_of(sys.executable, ROOT / "examples/python/fast_cifar10.py", "small", "--data-dir", inner)
    assert float(re.search(r"six views: test accuracy ([\d.]+)%", output)[1]) > 70


def build_example(name, folder):
    package = output_of(sys.executable, "-m", "hubel", "--cmake-dir").strip()
    output_of(
        "cmake",
        "-S",
        ROOT / "examples/cpp" / name,
        "-B",
        folder,
        f"-Dhubel_DIR={package}",
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
    )
    (step,) = json.loads((folder / "compile_commands.json").read_text())
    assert not re.search(r" -(f|m|W|O|D|std=\S+20)", step["command"]), "a flag has leaked from the package"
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


def test_cpp_segments_as_python_does(tmp_path, rng):
    Image.fromarray(rng.integers(0, 256, (37, 50, 3), np.uint8)).save(tmp_path / "photo.ppm")
    model = hb.compile(hb.models.net_d(classes=7), np.zeros((1, 3, 32, 32)), hb.Preprocess(0.5, 0.01))
    model.save(tmp_path / "net.hubel")
    output_of(build_example("segment", tmp_path), "net.hubel", "photo.ppm", "mask.pgm", cwd=tmp_path)
    np.testing.assert_array_equal(Image.open(tmp_path / "mask.pgm"), model.predict(tmp_path / "photo.ppm")[0].mask)


def test_cpp_fine_tunes_a_model_that_python_opens(tmp_path, rng):
    for name, colour in (("blue", (0, 0, 150)), ("red", (150, 0, 0))):
        (tmp_path / "data" / name).mkdir(parents=True)
        for number in range(12):
            pixels = rng.integers(0, 100, (20 + number, 20, 3)) + colour
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "data" / name / f"{number}.ppm")
    net = hb.models.net_a()
    hb.compile(net, np.zeros((1, 3, 32, 32)), hb.Preprocess(0.5, 0.02)).save(tmp_path / "net.hubel")
    said = output_of(build_example("fine_tune", tmp_path), "net.hubel", "17", "data", "tuned.hubel", cwd=tmp_path)
    tuned = hb.load(tmp_path / "tuned.hubel")
    assert (final_accuracy(said), tuned.predict(tmp_path / "data/red/3.ppm")[0].name) == (100, "red")
    for key, value in tuned.to_module().state_dict().items():
        assert np.array_equal(value, net.state_dict()[key]) != key.startswith("17.")
