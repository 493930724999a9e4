"""Whole runs: batches, augmentation, evaluation, checkpoints and interruption."""

import gc
import itertools
import os
import pickle
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from oracle import Function, assert_close, assert_same_state, normal

import hubel as hb
from hubel import nn

FORMATS = Path(__file__).parents[1] / "formats"


def bright_halves(count=65):
    """Images whose class says whether the upper or the lower half is brighter."""
    pixels = np.arange(count * 3 * 8 * 8).reshape(count, 3, 8, 8) * 7919 % 101
    labels = np.arange(count) % 2
    pixels[labels == 0, :, :4] += 100
    pixels[labels == 1, :, 4:] += 100
    return hb.data.Dataset(pixels.astype(np.uint8), labels)


def make_trainer(seed=0, steps=12):
    hb.manual_seed(seed)
    net = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Dropout(0.1), nn.BatchNorm1d(144), nn.Linear(144, 2)
    )
    optimizer = hb.optim.AdamW(net.parameters())
    schedule = hb.optim.OneCycleLR(optimizer, 0.02, steps)
    return hb.Trainer(
        net, optimizer, preprocess=hb.Preprocess(0.5, 0.25), augment=hb.Augment(1, True), schedule=schedule
    )


def fit(trainer, **options):
    return trainer.fit(bright_halves(), **{"epochs": 3, "batch_size": 16, "progress": False} | options)


def test_fit_learns_and_survives_a_last_batch_of_one(capsys):
    history = fit(make_trainer(), validation=bright_halves(20), progress=True)
    assert [epoch.number for epoch in history] == [1, 2, 3]
    assert history[-1].loss < history[0].loss
    assert history[-1].validation.accuracy == 1
    assert repr(pickle.loads(pickle.dumps(history))) == repr(history)
    assert capsys.readouterr().err.splitlines()[-1].startswith("epoch 3/3  loss ")


def test_the_same_seed_gives_the_same_bits():
    trainers = [make_trainer(seed) for seed in (1, 1, 2)]
    for trainer in trainers:
        hb.manual_seed(5)
        fit(trainer)
    assert_same_state(trainers[0].network.state_dict(), trainers[1].network.state_dict())
    assert (trainers[0].network[0].weight.numpy() != trainers[2].network[0].weight.numpy()).all()


def seen_by_loss(inputs, targets, **options):
    """What one step gives the network and the loss."""

    class Spy(nn.Module):
        def forward(self, y, target):
            self.inputs.copy_(y)
            self.targets.copy_(target)
            return y.sum()

    net, spy = Function(lambda x, one: x * one, [1.0]), Spy()
    spy.register_buffer("inputs", np.zeros(inputs.shape))
    spy.register_buffer("targets", np.zeros(targets.shape))
    hb.Trainer(net, hb.optim.SGD(net.parameters(), lr=0), spy, **options).step(inputs, targets)
    return spy.inputs.numpy(), spy.targets.numpy()


def test_8_bit_images_are_normalised(rng):
    images = rng.integers(0, 256, (4, 3, 9, 31), np.uint8)
    mean, std = np.array([0.1, 0.5, 0.9]), np.array([0.2, 0.3, 0.4])
    seen, _ = seen_by_loss(images, np.zeros(4), preprocess=hb.Preprocess(list(mean), list(std)))
    assert_close(seen, (images / 255 - mean[:, None, None]) / std[:, None, None], 1e-6)


def test_augmentation_draws_every_crop_and_flip_and_moves_masks_along(rng):
    image = rng.integers(1, 256, (2, 5, 6), np.uint8)
    images = np.repeat(image[None], 400, 0)
    seen, masks = seen_by_loss(images, images[:, 0], augment=hb.Augment(padding=1, flip=True))
    seen = np.rint(seen * 255).astype(np.uint8)
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1)))
    crops = {
        padded[:, y : y + 5, x : x + 6][:, :, ::way].tobytes() for y in range(3) for x in range(3) for way in (1, -1)
    }
    assert {crop.tobytes() for crop in seen} == crops
    np.testing.assert_array_equal(masks, seen[:, 0])


@pytest.mark.parametrize(
    "augment",
    [
        hb.Augment(scale=(0.3, 1), ratio=(0.5, 2), flip=True),
        hb.Augment(3, rotation=40, zoom=0.3),
        hb.Augment(3, True, (0.5, 1), rotation=90),
    ],
    ids=repr,
)
def test_masks_follow_crops_and_warps(augment):
    mask = np.kron(np.arange(1, 7).reshape(2, 3), np.ones((24, 20))).astype(np.uint8)
    masks = np.repeat(mask[None], 30, 0)
    seen, moved = seen_by_loss(40 * masks[:, None], masks, augment=augment)
    assert (np.rint(seen[:, 0] * 255 / 40) == moved).mean() > 0.93
    assert len({m.tobytes() for m in moved}) > 25
    assert set(np.unique(moved)) <= set(range(7))


def test_crops_turns_and_tints_have_their_ranges():
    ramps = np.repeat(np.mgrid[:41, :41].astype(np.uint8)[None] * 4 + 40, 300, 0)

    def slopes(**settings):
        seen = seen_by_loss(ramps, np.zeros(300), augment=hb.Augment(**settings))[0] * 255 / 4
        return (seen[:, :, 30, 20] - seen[:, :, 10, 20]) / 20, (seen[:, :, 20, 30] - seen[:, :, 20, 10]) / 20

    def assert_range(values, expected, tolerance):
        np.testing.assert_allclose([values.min(), values.max()], expected, atol=tolerance)

    down, across = slopes(scale=(0.25, 0.5), ratio=(0.5, 2))
    assert_range(down[:, 0] * across[:, 1], [0.25, 0.5], 0.03)
    assert_range(np.log2(across[:, 1] / down[:, 0]), [-1, 1], 0.1)
    _, across = slopes(rotation=20, zoom=0.25)
    assert_range(np.degrees(np.arctan2(*across.T)), [-20, 20], 1)
    assert_range(1 / np.hypot(*across.T), [0.75, 1.25], 0.03)
    offsets = np.rint(seen_by_loss(ramps, np.zeros(300), augment=hb.Augment(colour=0.1))[0] * 255) - ramps
    assert_range(offsets, [-25, 25], 1)
    assert not offsets.std((2, 3)).any()
    assert seen_by_loss(ramps, np.zeros(300), augment=hb.Augment(9, zoom=0.5, repeat_edge=True))[0].min() * 255 > 39.9


def test_a_masks_new_border_is_ignored():
    net = nn.Conv2d(1, 2, 1)
    net.load_state_dict({"weight": np.zeros((2, 1, 1, 1)), "bias": [0, 50]})
    trainer = hb.Trainer(net, hb.optim.SGD(net.parameters(), lr=0), augment=hb.Augment(padding=3, rotation=45))
    assert trainer.step(np.ones((20, 1, 8, 8), np.uint8), np.ones((20, 8, 8), np.uint8)).item() < 1e-6


def test_balanced_batches_hold_each_class_equally_often():
    labels = np.repeat([0, 1, 2], [50, 7, 3])
    net = Function(lambda x, w: x * w, [1.0])

    def imbalance(y, target):
        return 0 * y.sum() + sum(abs((target == label).sum() - 2) for label in range(3))

    trainer = hb.Trainer(net, hb.optim.SGD(net.parameters()), imbalance)
    losses = [
        trainer.fit((np.zeros(60), labels), batch_size=6, balanced=on, progress=False)[0].loss for on in (True, False)
    ]
    assert losses[0] == 0 < losses[1]


def test_each_epoch_sees_every_sample_once():
    net = Function(lambda x, w: x * w, [1.0])
    trainer = hb.Trainer(net, hb.optim.SGD(net.parameters(), lr=0), nn.L1Loss(reduction="sum"))
    history = trainer.fit((2.0 ** np.arange(23), np.zeros(23)), epochs=2, batch_size=5, progress=False)
    assert [epoch.loss for epoch in history] == [2**23 - 1] * 2


def test_evaluation_does_not_depend_on_the_batch_size(rng):
    x, labels = normal(rng, 23, 3, 4, 4), rng.integers(0, 4, (23, 4, 4)).astype(np.uint8)
    net, loss = nn.Conv2d(3, 3, 1), nn.CrossEntropyLoss([1, 2, 5], ignore_index=3)
    labels[:5] = 3
    result = hb.Trainer(net, hb.optim.SGD(net.parameters()), loss).evaluate((x, labels), batch_size=5)
    assert result.loss == pytest.approx(loss(net(x), labels).item(), rel=1e-5)
    assert result.accuracy == pytest.approx((net(x).argmax(1).numpy() == labels)[labels != 3].mean())


def test_epoch_schedules_step_once_per_epoch():
    net = make_trainer().network
    optimizer = hb.optim.SGD(net.parameters(), lr=0.01)
    history = fit(hb.Trainer(net, optimizer, schedule=hb.optim.StepLR(optimizer, 2, 0.5)))
    assert [epoch.lr for epoch in history] == [0.01, 0.01, 0.005]


def test_a_schedule_that_is_too_short_is_refused_at_the_start():
    with pytest.raises(ValueError, match="has 11 steps left, but training needs 12"):
        fit(make_trainer(steps=11))


@pytest.mark.parametrize("stop_after", [1, 4, 6])
def test_ctrl_c_leaves_a_checkpoint_that_resumes_bit_for_bit(stop_after, tmp_path):
    whole = make_trainer()
    expected = fit(whole)

    def interrupt(at):
        if (at.epoch - 1) * at.batches + at.batch == stop_after:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        fit(make_trainer(), checkpoint=tmp_path / "läuft", on_step=interrupt)
    resumed = make_trainer(seed=9)
    history = fit(resumed, checkpoint=tmp_path / "läuft")
    assert [epoch.loss for epoch in history] == [epoch.loss for epoch in expected]
    assert_same_state(resumed.network.state_dict(), whole.network.state_dict())
    assert_same_state(resumed.optimizer.state_dict(), whole.optimizer.state_dict())


def test_ctrl_c_at_any_moment_stops_a_run_that_reads_on_threads(tmp_path, request):
    # Python drops an exception in a finaliser, and the collector would run those of other tests.
    gc.disable()
    request.addfinalizer(gc.enable)
    data = hb.data.Indexed(list(bright_halves(6)), workers=2)
    data.stream = True
    options = {"epochs": 2, "batch_size": 2, "progress": False}
    whole = make_trainer()
    whole.fit(data, **options)

    def interrupt(frame, event, argument):
        # Python handles signals at these events.
        if event in ("call", "c_return") and next(events) == moment:
            signal.raise_signal(signal.SIGINT)

    def watch_second_epoch(epoch):
        sys.setprofile(interrupt if epoch.number == 1 else None)

    for moment in itertools.count():
        events = itertools.count()
        try:
            make_trainer().fit(data, **options, checkpoint=tmp_path / str(moment), on_epoch=watch_second_epoch)
            break
        except KeyboardInterrupt:
            sys.setprofile(None)
        resumed = make_trainer(seed=9)
        resumed.fit(data, **options, checkpoint=tmp_path / str(moment))
        assert_same_state(resumed.network.state_dict(), whole.network.state_dict())
    assert 100 < next(events) <= moment


def test_a_checkpoint_of_another_run_is_refused(tmp_path):
    assert len(fit(make_trainer(), checkpoint=tmp_path, on_epoch=lambda epoch: False)) == 1
    with pytest.raises(ValueError, match="its batch size was 16, and is now 32"):
        fit(make_trainer(), checkpoint=tmp_path, batch_size=32)
    with pytest.raises(ValueError, match="its training data was"):
        make_trainer().fit(bright_halves().subset(slice(None, None, -1)), batch_size=16, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="a checkpoint file, not a model"):
        hb.load(tmp_path / "checkpoint.ckpt")


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    shutil.copy(FORMATS / "checkpoint-1.ckpt", tmp_path / "checkpoint.ckpt")
    resumed, whole = make_trainer(seed=9), make_trainer()
    fit(whole)
    assert len(fit(resumed, checkpoint=tmp_path)) == 3
    assert_close(resumed.network[5].weight, whole.network[5].weight, 1e-3)


def test_confusion_and_mean_iou(rng):
    x, labels = normal(rng, 9, 4, 5, 6), rng.choice([0, 1, 2, 255], (9, 5, 6)).astype(np.uint8)
    x[:, 3] = -9
    net = Function(lambda x, w: x * w, [1.0])
    result = hb.Trainer(net, hb.optim.SGD(net.parameters()), nn.CrossEntropyLoss(ignore_index=255)).evaluate(
        (x, labels), 4
    )
    found, counted = x.argmax(1), labels != 255
    assert result.confusion.tolist() == [[((labels == a) & (found == b)).sum() for b in range(4)] for a in range(4)]
    overlaps = [
        ((labels == c) & (found == c)).sum() / (((labels == c) | (found == c)) & counted).sum() for c in range(3)
    ]
    assert result.mean_iou == pytest.approx(np.mean(overlaps))


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_bad_label_is_named_by_its_place_in_the_data(accumulate):
    (data := bright_halves()).targets[41] = 5
    with pytest.raises(ValueError, match="label 5 of sample 41 "):
        make_trainer().fit(data, batch_size=16, accumulate=accumulate, progress=False)
    with pytest.raises(ValueError, match="label 5 of sample 41 "):
        make_trainer().evaluate(data, 16)


def test_an_empty_batch_is_refused_by_the_first_layer():
    with pytest.raises(ValueError, match=r"Conv2d '0'.*\(0, 3, 8, 8\)"):
        make_trainer().step(np.zeros((0, 3, 8, 8)), np.zeros(0))
