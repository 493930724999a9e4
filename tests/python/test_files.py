"""The model file: old versions, damage, and saving that fails."""

import contextlib
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_close, run_script

import hubel as hb
from hubel import nn

FORMATS = Path(__file__).parents[1] / "formats"
GOOD = (FORMATS / "model-1.hubel").read_bytes()
HEADER = struct.Struct("<8sIIQQ")


def with_payload(payload):
    magic, version, kind, _, _ = HEADER.unpack_from(GOOD)
    return HEADER.pack(magic, version, kind, len(payload), zlib.crc32(payload)) + payload


def test_a_model_of_format_1_opens_whole():
    model, saved = hb.load(FORMATS / "model-1.hubel"), np.load(FORMATS / "model-1.npz")
    assert_close(model(saved["input"]), saved["evaluation"])
    assert model.classes == ["Äpfel", "pears", "<b>"]
    assert (
        repr(model.preprocess)
        == "Preprocess(mean=(0.1, 0.2, 0.3), std=0.5, size=(8, 8), shorter_side=9, interpolation='bicubic')"
    )
    module = model.to_module()
    hb.manual_seed(0)
    assert_close(module(saved["input"]), saved["training"])
    assert module.get_submodule("pool.0").weight.lr_factor == 0.1


def test_the_header_is_as_documented():
    assert with_payload(GOOD[HEADER.size :]) == GOOD


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"", "not a Hubel model file"),
        (b"PK\3\4" + bytes(100), "not a Hubel model file"),
        (GOOD.replace(b"\r\n", b"\n"), "not a Hubel model file"),
        (GOOD[:20], "cut short"),
        (GOOD[:-1], "cut short"),
        (GOOD + b"\n", "damaged"),
        (GOOD[:-50] + bytes([GOOD[-50] ^ 1]) + GOOD[-49:], "checksum"),
        (GOOD[:8] + struct.pack("<I", 99) + GOOD[12:], "format version 99.*upgrade Hubel"),
        (with_payload(struct.pack("<q", 2**62)), "runs past its end"),
    ],
    ids=range(9),
)
def test_bad_files_are_refused(contents, words, tmp_path):
    (tmp_path / "bad.hubel").write_bytes(contents)
    with pytest.raises(ValueError, match=f"bad.hubel: .*{words}"):
        hb.load(tmp_path / "bad.hubel")


def test_altered_files_with_a_right_checksum_never_crash(rng, tmp_path):
    words, x, loaded = np.frombuffer(GOOD[HEADER.size :], np.int64), np.load(FORMATS / "model-1.npz")["input"], 0
    small = np.flatnonzero(np.abs(words) < 1000)
    for _ in range(1500):
        altered = words.copy()
        altered[rng.choice(small)] = rng.choice([-(2**63), -2, -1, 0, 1, 2, 3, 7, 40, 2**45, 2**63 - 1])
        (tmp_path / "altered.hubel").write_bytes(with_payload(altered.tobytes()))
        with contextlib.suppress(ValueError, TypeError, MemoryError):
            model = hb.load(tmp_path / "altered.hubel")
            model(x)
            model.to_module()(x)
            loaded += 1
    assert 0 < loaded < 1500


def test_missing_paths_are_os_errors(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.hubel"):
        hb.load(tmp_path / "absent.hubel")
    with pytest.raises(IsADirectoryError):
        hb.load(tmp_path)
    with pytest.raises(FileNotFoundError, match="cannot write"):
        hb.load(FORMATS / "model-1.hubel").save(tmp_path / "absent" / "net.hubel")


def test_saving_follows_links_and_any_name(tmp_path):
    target, link = tmp_path / "모델 é\udcff.hubel", tmp_path / "link.hubel"
    target.write_bytes(b"old")
    link.symlink_to(target)
    hb.compile(nn.ReLU(), np.ones(1)).save(link)
    assert link.is_symlink()
    assert hb.load(target)([-1.0]).item() == 0


def test_a_full_disk_leaves_the_previous_file_whole(tmp_path):
    (tmp_path / "net.hubel").write_bytes(GOOD)
    script = """
        import resource, numpy, hubel
        model = hubel.compile(hubel.nn.Linear(300, 300), numpy.ones((1, 300)))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            model.save("net.hubel")
        except OSError as error:
            print(error.strerror)
    """
    assert run_script(script, cwd=tmp_path).startswith("cannot write 'net.hubel'")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"net.hubel": GOOD}
