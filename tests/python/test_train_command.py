"""`hubel train` and `hubel eval` on a user's own data and networks, and the report."""

import csv
import json
import os
import pty
import random
import signal
import subprocess
import sys
import time
from html.parser import HTMLParser

import numpy as np
import pytest
from test_cli import hubel
from test_data import save
from test_own_data import write_classes

import hubel as hb
from hubel import nn

OWN_CODE = """
import numpy as np
from hubel import nn

def network(classes, input_shape):
    layers = [nn.Conv2d(input_shape[0], 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.PerceptronPool(2), nn.Dropout(0.1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, classes))

def floats():
    return [(np.full((1, 8, 8), index % 2 - 0.5 + index / 500), index % 2) for index in range(50)]
"""
SMALL = ["--model", "mine:network", "--lr", 0.05]


@pytest.fixture
def home(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_CODE)
    write_classes(tmp_path / "data", 20, sides=lambda index: (9 + index % 4, 12 - index % 4))
    return tmp_path


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.sources = set(), "", []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *(name for name, _ in attributes)}
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_train_and_eval_agree_and_names_stay_text(home):
    names = ["<img src=x onerror=alert(1)>", '=1+1" onload="\x1b[2J']
    for old, new in zip(("dark", "light"), names, strict=True):
        (home / "data" / old).rename(home / "data" / new)
    save(np.zeros((9, 9, 3), np.uint8), home / "data" / names[1] / "<script>.png")
    output = hubel("train", "data", *SMALL, "--epochs", 6, cwd=home)
    assert {path.name.split(".")[0] for path in (home / "network-data-run").iterdir()} == {
        "events",
        "metrics",
        "report",
    }
    held_out = hubel("eval", "network-data.hubel", "data", "--held-out", cwd=home)
    assert "\x1b" not in held_out
    assert f"test {held_out.splitlines()[-1]}" == output.splitlines()[-1]

    found = json.loads(hubel("eval", "network-data.hubel", "data", "--format", "json", "--report", "r.html", cwd=home))
    assert (found["images"], found["confusion"], found["accuracy"]) == (41, [[20, 0], [1, 20]], pytest.approx(40 / 41))
    rows = list(csv.DictReader(hubel("eval", "network-data.hubel", "data", "--format", "csv", cwd=home).splitlines()))
    assert [(row["class"][:3], float(row["recall"])) for row in rows] == [("<im", 1), ("'=1", pytest.approx(20 / 21))]

    page = Page(home / "r.html")
    assert not page.tags & {"script", "onerror", "onload", "link"}
    assert [source[:11] for source in page.sources] == ["data:image/"]
    for words in (names[0], "<script>.png", "97.6%", "Confusion", "Learned pooling weights"):
        assert words in page.text
    assert "polyline" in Page(home / "network-data-run/report.html").tags


@pytest.mark.parametrize("suffix", ["hubel", "onnx"])
def test_a_model_file_is_fine_tuned_with_a_new_head(suffix, home):
    net = nn.Sequential(nn.Conv2d(1, 6, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 5))
    model = hb.compile(net, np.zeros((1, 1, 7, 7)), hb.Preprocess(0.5, 0.1, 7, 8), list("abcde"))
    model.save(home / "old.hubel") if suffix == "hubel" else hb.onnx.save(model, home / "old.onnx")
    assert hubel("train", "data", "--model", f"old.{suffix}", "--lr", 0.02, cwd=home).endswith("accuracy 100.0%\n")
    tuned = hb.load(home / "old-data.hubel")
    assert (tuned.classes, repr(tuned.preprocess)) == (["dark", "light"], repr(model.preprocess))
    assert np.corrcoef(next(tuned.to_module().parameters()).numpy().ravel(), net[0].weight.numpy().ravel())[0, 1] > 0.5
    assert "none of the model's 5" in hubel("eval", f"old.{suffix}", "data", cwd=home, status=1)


def test_tables_arrays_and_objects_train(home):
    files = sorted((home / "data").glob("*/*"))
    (home / "table.csv").write_text("".join(f"{path.relative_to(home)},{path.parent.name}\n" for path in files))
    np.savez(
        home / "arrays.npz", images=(data := hb.data.ImageFolder(home / "data").load()).inputs, labels=data.targets
    )
    for source in ("table.csv", "arrays.npz", "mine:floats"):
        assert hubel("train", source, *SMALL, "--epochs", 8, cwd=home).endswith("test accuracy 100.0%\n")


def test_segmentation_trains_and_reports_masks(tmp_path, rng):
    for index in range(10):
        mask = np.kron(rng.integers(0, 2, (2, 2 + index % 2)), np.ones((16, 16))).astype(np.uint8)
        save(200 * mask, tmp_path / f"data/images/{index}.png")
        mask[0] = 255
        save(mask, tmp_path / f"data/masks/{index}.png")
    (tmp_path / "data/classes.csv").write_text("floor\nbox\n")
    *_, overlap, accuracy = hubel("train", "data", "--epochs", 15, cwd=tmp_path).splitlines()
    assert float(accuracy.split()[-1][:-1]) > 90
    assert overlap in hubel("eval", "net_d-data.hubel", "data", "--held-out", cwd=tmp_path)
    page = Page(tmp_path / "net_d-data-run/report.html")
    assert len(page.sources) == 6
    assert "floorboxvoid" in page.text


RECIPE = ["--accumulate", 2, "--average", 0.9, "--keep-best", "--mixup", 0.2, "--cutout", 2, "--stream"]


def test_training_killed_at_20_random_moments_ends_with_the_same_bits(home):
    arguments = ["train", "data", *SMALL, *RECIPE, "--epochs", 300, "-o"]
    hubel(*arguments, "whole.hubel", cwd=home)
    moments = random.Random(0)
    command = [sys.executable, "-m", "hubel", *map(str, arguments), "killed.hubel"]
    for turn in range(20):
        with subprocess.Popen(command, cwd=home, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
            while b"epoch " not in (line := process.stderr.readline()):
                assert line
            time.sleep(moments.uniform(0, 0.02))
            process.send_signal(signal.SIGKILL if turn % 4 else signal.SIGINT)
            _, errors = process.communicate()
        assert process.returncode in (-signal.SIGKILL, 130), errors
    assert "its seed was 0, and is now 1" in hubel(*arguments, "killed.hubel", "--seed", 1, cwd=home, status=1)
    hubel(*arguments, "killed.hubel", cwd=home)
    assert (home / "killed.hubel").read_bytes() == (home / "whole.hubel").read_bytes()
    assert len((home / "killed-run/metrics.csv").read_text().splitlines()) == 301
    assert len(list((home / "killed-run").iterdir())) == 3
    assert hb.load(home / "killed-interrupted.hubel").classes == ["dark", "light"]


def test_a_finished_run_is_kept_and_a_terminal_gets_a_bar(home):
    hubel("train", "data", *SMALL, "--epochs", 1, cwd=home)
    first = (home / "network-data-run/report.html").read_bytes()
    ours, theirs = pty.openpty()
    script = "import hubel.progress as p, hubel.cli as c; p._SECONDS_BETWEEN_FRAMES = 0; c.main()"
    command = [sys.executable, "-c", script, "train", "data", *map(str, SMALL), "--epochs", "2"]
    subprocess.run(command, cwd=home, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"}, check=True)
    shown = os.read(ours, 1 << 16).decode(errors="replace")
    assert all(words in shown for words in ("━", "loss", "images/s", "left"))
    assert (home / "network-data-run/report.html").read_bytes() == first
    assert (home / "network-data-2.hubel").exists()
    assert (home / "network-data-run-2/report.html").exists()


def test_the_model_may_lie_in_the_runs_folder(home):
    command = [sys.executable, "-m", "hubel", "train", "data", *map(str, SMALL), "--epochs", "1"]
    for _ in range(2):
        subprocess.run([*command, "--checkpoint", "out", "-o", "out/m.hubel"], cwd=home, check=True, timeout=120)
    assert [path.name for path in (home / "out").glob("*hubel*") if "events" not in path.name] == ["m.hubel"]
