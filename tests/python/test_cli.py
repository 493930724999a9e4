"""The command line, as a user runs it."""

import csv
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from test_data import write_cifar

import hubel as hb


def hubel(*arguments, cwd, status=0):
    result = subprocess.run(
        [sys.executable, "-m", "hubel", *map(str, arguments)], cwd=cwd, capture_output=True, text=True
    )
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result.stdout if status == 0 else result.stdout + result.stderr


def test_bare_train_then_predict_and_info(tmp_path):
    (earlier := tmp_path / "net_a-fashion-sample.hubel").write_text("an earlier run")
    *_, saved, last = hubel("train", cwd=tmp_path).splitlines()
    assert float(re.fullmatch(r"test accuracy (\d+\.\d)%", last)[1]) >= 87
    assert (saved, earlier.read_text()) == ("saved net_a-fashion-sample-2.hubel", "an earlier run")

    test = hb.data.fashion_sample()[1]
    Image.fromarray(test.inputs[1, 0]).resize((100, 100)).convert("RGB").save(tmp_path / "legs.jpg")
    assert hubel("predict", saved[6:], "legs.jpg", cwd=tmp_path).startswith("legs.jpg: Trouser ")
    output = hubel("predict", saved[6:], "absent.png", "legs.jpg", cwd=tmp_path, status=1)
    assert "absent.png" in output
    assert "Trouser" in output
    assert "PerceptronPool" in hubel("info", saved[6:], cwd=tmp_path)


def test_train_finds_cifar_in_a_folder(tmp_path):
    write_cifar(tmp_path / "data", "cifar10")
    hubel("train", "data", "--model", "net_c", "--pool", "nn-4-1", "--epochs", 1, "-o", "out/c.hubel", cwd=tmp_path)
    assert hb.load(tmp_path / "out/c.hubel").classes == ["cat", "dog", "owl"]


def test_names_from_a_file_stay_text(tmp_path):
    net = hb.nn.Sequential(hb.nn.Flatten(), hb.nn.Linear(4, 2))
    hb.compile(net, np.zeros((1, 1, 2, 2)), classes=["\x1b[2J", "[red]\n"]).save(tmp_path / "m.hubel")
    assert r"classes: \x1b[2J, [red]\n" in hubel("info", "m.hubel", cwd=tmp_path)


def test_names_survive_an_ascii_terminal_and_an_empty_list(tmp_path, monkeypatch):
    net = hb.nn.Sequential(hb.nn.Flatten(), hb.nn.Linear(4, 2))
    hb.compile(net, np.zeros((1, 1, 2, 2)), classes=["café", "tea"]).save(tmp_path / "m.hubel")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert r"classes: caf\xe9, tea" in hubel("info", "m.hubel", cwd=tmp_path)
    (tmp_path / "none.txt").touch()
    command = ["convert", "m.hubel", "m.hubel", "--force", "--classes", "none.txt"]
    assert "has no class names" in hubel(*command, cwd=tmp_path, status=1)


def write_photos(folder):
    (folder / "inner").mkdir(parents=True)
    pixels = np.array([[0, 255, 255], [0, 0, 255]], np.uint8)
    Image.fromarray(pixels).save(folder / "a, é.png")
    Image.fromarray(255 - pixels).save(folder / "inner/b.BMP")
    (folder / "._a.png").write_text("clutter")
    return pixels


def test_predict_lists_a_folder_as_json_and_as_csv(tmp_path):
    write_photos(tmp_path / "=photos")
    net = hb.nn.Sequential(hb.nn.Flatten(), hb.nn.Linear(6, 2))
    model = hb.compile(net, np.zeros((1, 1, 2, 3)), classes=["=1+1", 'say "b"'])
    model.save(tmp_path / "m.hubel")
    command = ["predict", "m.hubel", "=photos", "--top", 2, "--format"]

    lines = [json.loads(line) for line in hubel(*command, "json", cwd=tmp_path).splitlines()]
    assert [line["path"] for line in lines] == ["=photos/a, é.png", "=photos/inner/b.BMP"]
    for line in lines:
        (expected,) = model.predict(tmp_path / line["path"])
        assert line["classes"][0]["class"] == expected.name
        for found in line["classes"]:
            assert found["share"] == pytest.approx(expected.probabilities[found["label"]], abs=1e-6)

    rows = list(csv.DictReader(hubel(*command, "csv", cwd=tmp_path).splitlines()))
    assert {(row["label"], row["class"]) for row in rows} == {("0", "'=1+1"), ("1", 'say "b"')}
    assert [(row["path"], float(row["share"])) for row in rows] == [
        (f"'{line['path']}", found["share"]) for line in lines for found in line["classes"]
    ]
    assert "needs a segmenter" in hubel("predict", "m.hubel", "=photos", "--masks", "out", cwd=tmp_path, status=1)


@pytest.mark.parametrize("bright", [2, 300])
def test_predict_writes_masks_and_overwrites_nothing(tmp_path, bright):
    pixels = write_photos(tmp_path / "photos")
    layer = hb.nn.Conv2d(1, bright + 1, 1, bias=False)
    layer.load_state_dict({"weight": np.eye(bright + 1, dtype=np.float32)[bright].reshape(-1, 1, 1, 1)})
    hb.compile(layer, np.zeros((1, 1, 2, 3))).save(tmp_path / "m.hubel")

    output = hubel("predict", "m.hubel", "photos", "--masks", "photos", "--format", "json", cwd=tmp_path)
    masks = [json.loads(line)["mask"] for line in output.splitlines()]
    assert masks == ["photos/a, é-2.png", "photos/inner/b.png"]
    assert np.array_equal(Image.open(tmp_path / masks[0]), np.where(pixels, bright, 0))
    assert np.array_equal(Image.open(tmp_path / "photos/a, é.png"), pixels)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train", "nothing"], "neither a file, a folder nor one of"),
        (["train", "--model", "absent:net"], "cannot load 'absent:net'"),
        (["train", "--model", "net_a", "--pretrained"], "net_a takes no 'pretrained'"),
        (["compare", "--variant", "order=1"], "--variant takes a name"),
        (["train", "--pool", "min"], "unknown pooling 'min'"),
        (["reproduce", "table9"], "unknown experiment"),
        (["compare", "--model", "net_d"], "net_d is for masks"),
        (["train", "-o", "."], "is a folder"),
        (["info", "absent.hubel"], "hubel: cannot read 'absent.hubel'"),
    ],
)
def test_mistakes_get_one_line(arguments, words, tmp_path):
    assert words in hubel(*arguments, cwd=tmp_path, status=1)
    assert not list(tmp_path.iterdir())


def test_info_and_version(tmp_path):
    assert f"instruction set: {hb.get_instruction_set()}" in hubel("info", cwd=tmp_path)
    assert hubel("--version", cwd=tmp_path).strip() == hb.__version__
