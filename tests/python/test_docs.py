"""The docs' snippets run, on tiny data, and their links and quotations hold."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from test_data import save, write_cifar, write_idx, write_norb
from test_own_data import write_classes
from test_train_command import OWN_CODE
from typer.testing import CliRunner

import hubel as hb
from hubel import nn
from hubel.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if snippets(page, language)], ids=lambda page: page.stem
    )


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A folder with the files that the snippets name, and a stand-in for the hub's weights."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("HUBEL_DATA", str(tmp_path / "cache"))
    for folder in ("cache/cifar10", "path/to"):
        write_cifar(tmp_path / folder, "cifar10")
    for folder, write in (("path/to/mnist", write_idx), ("cache/smallnorb", write_norb)):
        (tmp_path / folder).mkdir()
        write(tmp_path / folder)
    write_classes(tmp_path / "my-images", 8)
    for index in range(5):
        save(np.zeros((32, 32), np.uint8), tmp_path / f"camvid/images/{index}.png")
        save(np.eye(32, dtype=np.uint8), tmp_path / f"camvid/masks/{index}.png")
    for name in ("shoe.png", "coat.jpg", "cat.jpg", "dog.png", "photos/1.png"):
        save(np.zeros((40, 40, 3), np.uint8), tmp_path / name)
    Path("labels.csv").write_text("".join(f"{path},{path.parent.name}\n" for path in Path("my-images").glob("*/*")))
    Path("mine.py").write_text(OWN_CODE)
    Path("names.txt").write_text("dark\nlight\n")
    example = np.zeros((1, 3, 32, 32))
    model = hb.compile(hb.models.net_a(classes=2), example, classes=["dark", "light"])
    model.save("net.hubel")
    hb.onnx.save(model, "net.onnx")
    hb.compile(nn.Conv2d(3, 2, 1), example).save("segmenter.hubel")

    def download(*_):
        hb.weights.save(hb.models.resnet18().state_dict(), "hub.safetensors")
        return "hub.safetensors"

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return tmp_path


def names_for(page):
    """What a page's snippets take for granted."""
    train, test = hb.data.cifar10()
    net, array = hb.models.net_a("max", 3), np.zeros((2, 3, 32, 32), np.float32)
    names = {"hb": hb, "nn": nn, "torch": torch, "net": net, "array": array, "train": train, "test": test}
    names |= {"trainer": hb.Trainer(net, hb.optim.Adam(net.parameters())), "model": hb.compile(net, array)}
    names |= {"inputs": array, "targets": [0, 1], "weights": hb.ones(32, 4), "my_network": hb.models.net_c}
    if page.stem == "interchange":
        names |= {
            "net": torch.nn.Conv2d(3, 2, 1),
            "example": torch.tensor(array),
            "mean": 0.5,
            "std": 0.2,
            "names": ["a", "b"],
        }
    if page.stem == "papers":
        names |= {
            "my_bank": np.zeros((4, 5, 5), int),
            "x": array,
            "bias": hb.ones(2),
            "fields": np.zeros((2, 30, 30, 3, 3), int),
        }
        names |= dict.fromkeys(("weight", "square_weight"), hb.ones(2, 3, 3, 3))
    return names


@pages_with("python")
@pytest.mark.filterwarnings("ignore")
def test_python_snippets_run(page, home):
    if page.stem == "gpu" and not hb.cuda.is_available():
        pytest.skip("needs a GPU, or the emulator")
    names = names_for(page)
    for code in snippets(page, "python"):
        exec(code, names)


@pages_with("sh")
def test_commands_run(page, home):
    """Those that install, build or time are what `tests/run` and the benchmarks do."""
    for line in "".join(snippets(page, "sh")).splitlines():
        words = shlex.split(line.partition(" > ")[0], comments=True)
        words = words[3:] if words[0] == "mpiexec" else words
        if words[0] != "hubel" or words == ["hubel", "train"]:
            continue
        briefly = ["--epochs", "1", "--seeds", "1", "--samples", "4"] if words[1] in ("compare", "reproduce") else []
        briefly += {"train": ["--epochs", "1"], "convert": ["--force"]}.get(words[1], [])
        result = CliRunner().invoke(app, words[1:] + briefly, catch_exceptions=False)
        assert result.exit_code == 0, f"{line}: {result.output}"


def test_cpp_snippets_run(home):
    package = Path(hb._core.__file__).parent
    bodies = [re.sub(r"#include.*", "", code) for page in PAGES for code in snippets(page, "cpp")]
    Path("main.cpp").write_text(
        "#include <hubel/hubel.h>\nint main() {\n"
        "const std::vector<float> values(3072); const std::uint8_t pixels[60]{};\n"
        "const int height = 4, width = 5, stride = 15;\n"
        "const struct { const std::uint8_t* data; int rows, cols; } image{pixels, height, width};\n"
        + "".join(f"{{ {body} if (found.name.empty()) return 1; }}\n" for body in bodies)
        + "}"
    )
    library = package / "lib"
    subprocess.run(["c++", "-std=c++17", "main.cpp", f"-I{package}/include", f"-L{library}", "-lhubel"], check=True)
    assert subprocess.run(["./a.out"], env=os.environ | {"LD_LIBRARY_PATH": str(library)}).returncode == 0


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor


def test_the_worked_example_quotes_the_source():
    rows = re.findall(r"^\| `(\S+/\S+\.\w+)` \| `(.*?)`", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert len(rows) > 10
    for path, line in rows:
        assert line in (ROOT / path).read_text()


def test_the_reference_has_every_name():
    listed = set(re.findall(r"^\| `(\w+)", (ROOT / "docs/reference.md").read_text(), re.MULTILINE))
    for module in (hb, nn, hb.optim, hb.data):
        assert {name for name in module.__all__ if callable(getattr(module, name))} - listed <= {
            "float32",
            "int64",
            "uint8",
        }
