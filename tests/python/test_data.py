"""The loaders, on small files in the publishers' formats and a loopback server."""

import dataclasses
import functools
import gzip
import hashlib
import http.server
import struct
import tarfile
import threading

import numpy as np
import pytest
from PIL import Image

import hubel as hb
from hubel.data import cifar, idx, norb, voc

IMAGES = np.random.default_rng(0).integers(0, 256, (4, 3, 32, 32), np.uint8)
LABELS = np.uint8([2, 0, 1, 2])


def write_cifar(folder, name):
    """Gives the folder with the unpacked files."""
    fine = name == "cifar100"
    inner = folder / ("cifar-100-binary" if fine else "cifar-10-batches-bin")
    inner.mkdir(parents=True)
    records = np.hstack([np.full((4, int(fine)), 9, np.uint8), LABELS[:, None], IMAGES.reshape(4, -1)])
    for stem in ["train", "test"] if fine else [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        (inner / f"{stem}.bin").write_bytes(records.tobytes())
    (inner / ("fine_label_names.txt" if fine else "batches.meta.txt")).write_bytes(b"cat\r\ndog\r\nowl\r\n\r\n")
    return inner


def write_idx(folder, compressed=True):
    for part in ("train", "t10k"):
        for name, values in (("images-idx3", IMAGES[:, 0]), ("labels-idx1", LABELS)):
            contents = struct.pack(f">{values.ndim + 1}I", 0x800 + values.ndim, *values.shape) + values.tobytes()
            (folder / f"{part}-{name}-ubyte{'.gz' * compressed}").write_bytes(
                gzip.compress(contents) if compressed else contents
            )


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serves a folder, and points a source at it with the checksums that its files have now."""
    (served := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HUBEL_DATA", str(tmp_path / "cache"))

    def point(module, name):
        source = getattr(module, name)
        checksums = {file: hashlib.sha256((served / file).read_bytes()).hexdigest() for file in source.checksums}
        monkeypatch.setattr(
            module,
            name,
            dataclasses.replace(source, address=f"http://127.0.0.1:{server.server_port}/", checksums=checksums),
        )

    def go_offline():
        server.shutdown()
        server.server_close()

    yield served, point, go_offline
    go_offline()


@pytest.mark.parametrize(("name", "copies"), [("cifar10", 5), ("cifar100", 1)])
def test_cifar_from_a_folder_and_by_download(name, copies, tmp_path, publish):
    served, point, go_offline = publish
    inner = write_cifar(tmp_path / "own", name)
    with tarfile.open(served / next(iter(getattr(cifar, name.upper()).checksums)), "w:gz") as archive:
        archive.add(inner, inner.name)
    point(cifar, name.upper())
    load = getattr(hb.data, name)
    load()
    go_offline()
    for train, test in (load(), load(inner), load(inner.parent)):
        assert (len(train), train.classes, test.targets.tolist()) == (4 * copies, ["cat", "dog", "owl"], [2, 0, 1, 2])
        np.testing.assert_array_equal(test.inputs, IMAGES)


@pytest.mark.parametrize("name", ["mnist", "fashion_mnist"])
def test_idx_from_a_folder_and_by_download(name, tmp_path, publish):
    served, point, _ = publish
    write_idx(served)
    write_idx(tmp_path, compressed=False)
    point(idx, name.upper())
    for train, test in (getattr(hb.data, name)(), getattr(hb.data, name)(tmp_path, download=False)):
        np.testing.assert_array_equal(train.inputs, IMAGES[:, :1])
        assert test.targets.tolist() == [2, 0, 1, 2]


def test_failed_downloads_say_where_to_put_the_files(tmp_path, publish):
    served, point, go_offline = publish
    write_idx(served)
    point(idx, "MNIST")
    (served / "train-images-idx3-ubyte.gz").write_bytes(b"something else")
    with pytest.raises(OSError, match="wrong checksum"):
        hb.data.mnist()
    assert not list((tmp_path / "cache/mnist").iterdir())
    go_offline()
    with pytest.raises(OSError, match=f"cannot download mnist.*put them in {tmp_path / 'cache/mnist'}"):
        hb.data.mnist()


def test_cut_files_are_named(tmp_path):
    write_idx(tmp_path)
    for path, load in (
        (write_cifar(tmp_path, "cifar10") / "data_batch_3.bin", hb.data.cifar10),
        (tmp_path / "t10k-images-idx3-ubyte.gz", hb.data.mnist),
    ):
        path.write_bytes(path.read_bytes()[:-10])
        with pytest.raises(ValueError, match=path.name):
            load(tmp_path, download=False)


def test_the_sample_is_balanced_and_standardises():
    train, test = hb.data.fashion_sample()
    assert (np.bincount(train.targets).tolist(), test.inputs.shape) == ([580] * 10, (1500, 1, 28, 28))
    x = train.standardise()(train.inputs, 1).numpy()
    np.testing.assert_allclose([x.mean(), x.std()], [0, 1], atol=1e-3)


def write_norb(folder, count=20):
    rng = np.random.default_rng(0)
    for stem in ("5x46789x9x18x6x2x96x96-training", "5x01235x9x18x6x2x96x96-testing"):
        info = np.repeat(np.arange(count)[:, None] // 5, 4, 1).astype("<i4")
        matrices = {
            "dat": rng.integers(0, 256, (count, 2, 96, 96), np.uint8),
            "cat": np.arange(count, dtype="<i4") % 5,
            "info": info,
        }
        for kind, values in matrices.items():
            sizes = [*values.shape, 1, 1][: max(3, values.ndim)]
            header = np.array([0x1E3D4C55 if kind == "dat" else 0x1E3D4C54, values.ndim, *sizes], "<i4")
            (folder / f"smallnorb-{stem}-{kind}.mat.gz").write_bytes(
                gzip.compress(header.tobytes() + values.tobytes(), 1)
            )
    return matrices["dat"]


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path)


def palette_mask(height=40):
    mask = Image.fromarray(np.kron(np.uint8([[0, 20], [255, 3]]), np.ones((height // 2, 25), np.uint8)))
    mask.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    return mask


def write_voc(folder):
    home = folder / "VOCdevkit/VOC2012"
    for index in range(5):
        save(np.full((40 + 2 * index, 50, 3), 50 * index, np.uint8), home / f"JPEGImages/p{index}.jpg")
        save(palette_mask(40 + 2 * index), home / f"SegmentationClass/p{index}.png")
    (home / "ImageSets/Segmentation").mkdir(parents=True)
    (home / "ImageSets/Segmentation/train.txt").write_text("p0\r\np1\r\np2\r\n")
    (home / "ImageSets/Segmentation/val.txt").write_text("p3\np4")


def test_small_norb_by_download_and_split_by_whole_toys(publish):
    served, point, _ = publish
    images = write_norb(served)
    point(norb, "SMALL_NORB")
    train, test = hb.data.small_norb()
    np.testing.assert_array_equal(test.inputs, images)
    rest, held_out = train.split(0.25)
    assert (len(held_out), held_out.targets.tolist(), set(rest.groups) & set(held_out.groups)) == (
        5,
        [0, 1, 2, 3, 4],
        set(),
    )


def test_voc_from_a_folder_and_by_download(tmp_path, publish):
    served, point, _ = publish
    write_voc(tmp_path)
    with tarfile.open(served / "VOCtrainval_11-May-2012.tar", "w") as archive:
        archive.add(tmp_path / "VOCdevkit", "VOCdevkit")
    point(voc, "VOC2012")
    for root in (None, tmp_path, tmp_path / "VOCdevkit/VOC2012"):
        train, validation = hb.data.voc2012(root, size=(2, 4))
        assert (train.inputs.shape, len(train.classes), train.void, validation.inputs[1].max()) == (
            (3, 3, 2, 4),
            21,
            255,
            200,
        )
        assert validation.targets.tolist() == [[[0, 0, 20, 20], [255, 255, 3, 3]]] * 2
