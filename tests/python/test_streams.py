"""Training from files, Python objects and iterables, beside the same data in memory."""

import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from oracle import PRINT_PEAK_MEMORY, assert_same_state
from PIL import Image
from test_fit import bright_halves, make_trainer
from test_own_data import write_classes

import hubel as hb
from hubel import nn


def trained(data, validation=None, **options):
    trainer = make_trainer()
    history = trainer.fit(data, validation, **{"epochs": 3, "batch_size": 16, "progress": False} | options)
    return trainer.network.state_dict(), [(epoch.loss, epoch.validation and epoch.validation.loss) for epoch in history]


def assert_same_run(found, expected):
    assert_same_state(found[0], expected[0])
    assert found[1] == expected[1]


class Objects:
    def __init__(self, make):
        self.data, self.make = bright_halves(), make

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        return self.make(self.data.inputs[index], int(self.data.targets[index]))


@pytest.mark.parametrize(
    "data",
    [
        Objects(lambda x, y: (x, y)),
        Objects(lambda x, y: (Image.fromarray(x.transpose(1, 2, 0)), y)),
        Objects(lambda x, y: {"image": x.transpose(1, 2, 0), "label": np.int32(y), "id": "a"}),
        list(bright_halves()),
        torch.utils.data.TensorDataset(torch.tensor(bright_halves().inputs), torch.tensor(bright_halves().targets)),
    ],
    ids=["arrays", "pillow", "dicts", "list", "pytorch"],
)
def test_any_indexable_object_trains_as_the_arrays_do(data):
    assert_same_run(trained(data, data), trained(bright_halves(), bright_halves()))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("hubel")]


def test_iterables_of_batches_train_as_the_arrays_do():
    data = bright_halves()
    loader = torch.utils.data.DataLoader(data, 16)
    expected = trained(data, data, shuffle=False)
    assert_same_run(trained(loader, loader), expected)
    assert_same_run(trained(list(loader), list(loader)), expected)
    assert_same_run(trained(iter(loader), epochs=1), trained(data, shuffle=False, epochs=1))
    with pytest.raises(ValueError, match="used up after one pass"):
        trained(iter(loader))
    with pytest.raises(ValueError, match="gives single samples"):
        trained(iter(data))
    with pytest.raises(TypeError, match="expected a data set"):
        trained(data.inputs)


def test_a_shuffling_loader_resumes_bit_for_bit(tmp_path):
    def run(**options):
        torch.manual_seed(3)
        loader = torch.utils.data.DataLoader(bright_halves(), 16, shuffle=True)
        return trained(loader, loader, **options)

    run(checkpoint=tmp_path, on_step=lambda at: (at.epoch, at.batch) != (2, 2))
    assert_same_run(run(checkpoint=tmp_path), run())


def test_an_error_in_the_data_reaches_the_caller_and_leaves_a_checkpoint(tmp_path):
    reads = iter(range(10**6))

    def make(x, y):
        if next(reads) == 130:
            raise OSError("the share went away")
        return x, y

    with pytest.raises(OSError, match="went away"):
        trained(Objects(make), checkpoint=tmp_path)
    steps = []
    assert_same_run(trained(Objects(make), checkpoint=tmp_path, on_step=steps.append), trained(bright_halves()))
    assert len(steps) < 8


@pytest.mark.parametrize("options", [{}, {"balanced": True}, {"accumulate": 2}], ids=repr)
def test_a_streamed_folder_trains_as_a_loaded_one(options, tmp_path):
    write_classes(tmp_path, 25, sides=lambda index: (6 + index % 5, 10 - index % 5))
    streamed, loaded = (hb.data.ImageFolder(tmp_path, stream=stream) for stream in (True, None))
    assert (streamed.streams(), loaded.streams(), loaded.size) == (True, False, (8, 8))
    assert_same_run(trained(streamed, streamed, **options), trained(loaded, loaded, **options))


def test_small_data_is_decoded_once(tmp_path, monkeypatch):
    write_classes(tmp_path, 25)
    reads, read = [], hb.images.read_image
    monkeypatch.setattr(hb.images, "read_image", lambda path: reads.append(path) or read(path))
    data = hb.data.ImageFolder(tmp_path)
    data.standardise()
    trained(data)
    assert 50 <= len(reads) < 55


def test_a_broken_image_is_named_before_a_streamed_run_starts(tmp_path):
    write_classes(tmp_path, 25, sides=lambda _: (64, 64), suffix="jpg")
    (cut := tmp_path / "light/7.jpg").write_bytes(cut.read_bytes()[:900])
    with pytest.raises(ValueError, match=r"light/7\.jpg"):
        trained(hb.data.ImageFolder(tmp_path, 8, stream=True), on_step=pytest.fail)


def test_a_changed_image_is_other_data_to_a_checkpoint(tmp_path):
    write_classes(tmp_path / "data", 25)
    trained(hb.data.ImageFolder(tmp_path / "data", stream=True), epochs=1, checkpoint=tmp_path)
    Image.new("RGB", (8, 8)).save(tmp_path / "data/dark/3.png")
    with pytest.raises(ValueError, match="its training data was"):
        trained(hb.data.ImageFolder(tmp_path / "data", stream=True), checkpoint=tmp_path)


def test_validation_follows_the_training_data_by_name_and_size(tmp_path):
    write_classes(tmp_path / "a", 25)
    write_classes(tmp_path / "b", 4, sides=lambda _: (11, 5))
    for path in (tmp_path / "b/dark").iterdir():
        path.unlink()
    trainer = make_trainer()
    trainer.fit(hb.data.ImageFolder(tmp_path / "a"), epochs=3, batch_size=16, progress=False)
    assert trainer.evaluate(hb.data.ImageFolder(tmp_path / "b")).confusion.sum(1).tolist() == [0, 4]


@pytest.mark.parametrize(
    "steps", [hb.Preprocess(size=8, shorter_side=10), hb.Preprocess(size=8, interpolation="bicubic")], ids=repr
)
@pytest.mark.parametrize("stream", [False, True])
def test_the_trainer_sees_files_as_predict_does(steps, stream, tmp_path):
    write_classes(tmp_path, 3, sides=lambda index: (15 + 9 * index, 22))
    net, data = nn.Sequential(nn.Flatten(), nn.Linear(192, 2)), hb.data.ImageFolder(tmp_path, stream=stream)
    found = hb.compile(net, np.zeros((1, 3, 8, 8)), steps).predict([data.name_of(i) for i in range(6)])
    loss = -np.mean([np.log(p.probabilities[label]) for p, label in zip(found, data.labels, strict=True)])
    assert hb.Trainer(net, hb.optim.SGD(net.parameters()), preprocess=steps).evaluate(data).loss == pytest.approx(
        loss, 1e-5
    )


def test_mapped_arrays_stream(tmp_path, monkeypatch):
    monkeypatch.setattr("hubel.data.streams.MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("hubel.data.lazy.MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("hubel.data.lazy.Lazy.load", pytest.fail)
    np.save(tmp_path / "x.npy", (data := bright_halves()).inputs)
    assert_same_run(trained((np.load(tmp_path / "x.npy", mmap_mode="r"), data.targets)), trained(data))


def test_memory_does_not_grow_with_a_streamed_folder(tmp_path):
    script = f"""
import sys, hubel as hb
net = hb.nn.Sequential(hb.nn.AdaptiveAvgPool2d(1), hb.nn.Flatten(), hb.nn.Linear(3, 2))
data = hb.data.ImageFolder(sys.argv[1], stream=True)
hb.Trainer(net, hb.optim.SGD(net.parameters()), preprocess=data.standardise()).fit(data)
{PRINT_PEAK_MEMORY}
"""
    Image.new("RGB", (128, 128)).save(tmp_path / "one.jpg")
    peaks = []
    for count in (400, 4000):
        for index in range(count):
            (folder := tmp_path / f"{count}/{index % 2}").mkdir(parents=True, exist_ok=True)
            (folder / f"{index}.jpg").hardlink_to(tmp_path / "one.jpg")
        peaks.append(int(subprocess.check_output([sys.executable, "-c", script, tmp_path / str(count)])))
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("train_kind", [lambda data: data, hb.data.Indexed], ids=["arrays", "indexed"])
@pytest.mark.parametrize("validation_kind", [lambda data: data, hb.data.Indexed], ids=["arrays", "indexed"])
def test_any_validation_set_follows_the_training_sets_class_names(train_kind, validation_kind):
    data = replace(bright_halves(), classes=["upper", "lower"])
    turned = replace(data, targets=1 - data.targets, classes=["lower", "upper"])
    for validation in turned, replace(data, classes=["0", "1"]), replace(data, classes=()):
        assert_same_run(trained(train_kind(data), validation_kind(validation)), trained(data, data))
    with pytest.raises(ValueError, match="the class 'left', which is none of the training data's 2"):
        trained(train_kind(data), validation_kind(replace(data, classes=["upper", "left"])))
    with pytest.raises(ValueError, match=r"targets of shape \(2,\) are no labels"):
        trained(train_kind(data), validation_kind(replace(turned, targets=np.eye(2)[turned.targets])))
