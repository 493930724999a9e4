"""What a run may add: accumulation, averaging, the best weights, cutout, mixup and logs."""

import csv
import shutil

import numpy as np
import pytest
import torch
from oracle import Function, assert_close, assert_same_state, normal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_fit import FORMATS, bright_halves, fit, make_trainer, seen_by_loss

import hubel as hb
from hubel import nn


def random_layers_trainer(reduction="mean", **options):
    """No batch norm, but everything that draws: dynamic fields, dropout and all of augmentation."""
    hb.manual_seed(0)
    net = nn.Sequential(nn.CLayer(3, 4, 3, fields="dynamic"), nn.Flatten(), nn.Dropout(0.3), nn.Linear(144, 2))
    optimizer = hb.optim.SGD(net.parameters(), 0.05 if reduction == "mean" else 0.002, 0.9, weight_decay=0.01)
    augment = hb.Augment(1, True, colour=0.1, cutout=2, mixup=0.4)
    loss = nn.CrossEntropyLoss([1, 3], ignore_index=7, reduction=reduction)
    return hb.Trainer(
        net, optimizer, loss, augment=augment, clip_grad_norm=1 if reduction == "mean" else None, **options
    )


def partly_ignored(count):
    data = bright_halves(count)
    data.targets[::5] = 7
    return data


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("count", [65, 75])
def test_accumulation_equals_the_larger_batch(reduction, count):
    runs = []
    for options in ({"batch_size": 24}, {"batch_size": 6, "accumulate": 4}):
        trainer = random_layers_trainer(reduction)
        runs.append((trainer.fit(partly_ignored(count), epochs=2, progress=False, **options), trainer.network))
    assert [epoch.loss for epoch in runs[1][0]] == pytest.approx([epoch.loss for epoch in runs[0][0]], 1e-5)
    for found, expected in zip(runs[1][1].parameters(), runs[0][1].parameters(), strict=True):
        assert_close(found, expected, 1e-5)


def test_accumulated_statistics_are_the_mean_of_the_batches(rng):
    x, net = normal(rng, 10, 3), nn.BatchNorm1d(3, momentum=1)
    trainer = hb.Trainer(net, hb.optim.SGD(net.parameters()), nn.MSELoss())
    trainer.fit((x, x), batch_size=4, accumulate=3, shuffle=False, progress=False)
    assert_close(net.running_mean, x.mean(0))
    assert_close(net.running_var, sum(len(part) / 10 * part.var(0, ddof=1) for part in np.split(x, [4, 8])))
    assert net.num_batches_tracked.item() == 1


def test_a_bad_batch_spoils_no_accumulated_step(rng):
    x, net = normal(rng, 8, 3), nn.BatchNorm1d(3)
    before, x[1, 1] = net.state_dict(), np.nan
    with pytest.raises(ValueError, match="the inputs hold a NaN"):
        hb.Trainer(net, hb.optim.Adam(net.parameters()), nn.MSELoss()).fit((x, x), batch_size=4, accumulate=2)
    assert_same_state(net.state_dict(), before)


def test_the_average_follows_its_formula_and_leaves_frozen_weights_alone():
    trainer = make_trainer()
    trainer.network[0].freeze()
    first = trainer.network.state_dict()
    average, steps = {key: value.numpy().astype(float) for key, value in first.items()}, iter(range(1, 99))

    def follow(_):
        decay = min(0.4, (step := next(steps)) / (step + 9))
        for key, value in trainer.network.state_dict().items():
            average[key] = decay * average[key] + (1 - decay) * value.numpy()

    history = fit(trainer, validation=bright_halves(20), average=0.4, on_step=follow)
    for key in ("4.running_var", "5.weight"):
        assert_close(trainer.network.state_dict()[key], average[key], 1e-6)
    np.testing.assert_array_equal(trainer.network[0].weight.numpy(), first["0.weight"].numpy())
    assert history[-1].validation.loss == trainer.evaluate(bright_halves(20), 16).loss


def drifting(**options):
    """One weight that rises by 1 in each epoch, and validates best at 3."""
    net = Function(lambda x, w: x * w, [0.0])
    trainer = hb.Trainer(net, hb.optim.SGD(net.parameters(), lr=1), nn.L1Loss())
    history = trainer.fit(([1.0], [99.0]), ([1.0], [3.2]), epochs=9, progress=False, **options)
    return len(history), next(net.parameters()).item()


def test_the_best_epoch_is_kept_and_patience_stops(tmp_path):
    assert drifting() == (9, 9)
    assert drifting(keep_best=True) == (9, 3)
    assert drifting(patience=2) == (5, 5)
    assert drifting(keep_best=True, patience=3, checkpoint=tmp_path, on_epoch=lambda epoch: epoch.number < 4) == (4, 3)
    assert drifting(keep_best=True, patience=3, checkpoint=tmp_path) == (6, 3)
    assert drifting(keep_best=True, patience=3, checkpoint=tmp_path, on_step=pytest.fail) == (6, 3)
    with pytest.raises(ValueError, match="cannot watch 'accuracy'"):
        drifting(keep_best=True, watch="accuracy")
    with pytest.raises(ValueError, match="need validation data"):
        fit(make_trainer(), patience=1)


EVERYTHING = {"validation": bright_halves(20), "accumulate": 2, "average": 0.9, "keep_best": True}


@pytest.mark.parametrize("stop_at", [(1, 1), (2, 2), (3, 1)])
def test_a_run_with_everything_resumes_bit_for_bit(stop_at, tmp_path):
    whole = make_trainer()
    expected = fit(whole, **EVERYTHING)
    fit(make_trainer(), checkpoint=tmp_path, on_step=lambda at: (at.epoch, at.batch) != stop_at, **EVERYTHING)
    history = fit(resumed := make_trainer(seed=9), checkpoint=tmp_path, **EVERYTHING)
    assert [epoch.validation.loss for epoch in history] == [epoch.validation.loss for epoch in expected]
    assert_same_state(resumed.network.state_dict(), whole.network.state_dict())


def test_a_checkpoint_of_format_2_resumes(tmp_path):
    shutil.copy(FORMATS / "checkpoint-2.ckpt", tmp_path / "checkpoint.ckpt")
    steps, whole = [], make_trainer()
    fit(whole, **EVERYTHING)
    fit(resumed := make_trainer(seed=9), checkpoint=tmp_path, on_step=steps.append, **EVERYTHING)
    assert len(steps) == 3
    assert_close(resumed.network[5].weight, whole.network[5].weight, 1e-3)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"accumulate": 1}, "accumulation was 2, and is now 1"),
        ({"average": 0}, "weight averaging was 0.9, and is now off"),
        ({"validation": bright_halves(22)}, "validation data was"),
        ({"settings": {"seed": 2}}, "seed was 1, and is now 2"),
    ],
)
def test_other_options_are_another_run(change, words, tmp_path):
    options = EVERYTHING | {"settings": {"seed": 1}, "checkpoint": tmp_path, "epochs": 1}
    fit(make_trainer(), **options)
    with pytest.raises(ValueError, match=words):
        fit(make_trainer(), **options | change)


def test_a_long_epoch_is_saved_on_the_way_and_a_killed_save_is_cleared(tmp_path):
    (abandoned := tmp_path / ".hubel-2147483000-0.tmp").touch()
    seen = []
    fit(
        make_trainer(),
        checkpoint=tmp_path,
        checkpoint_seconds=0,
        on_step=lambda _: seen.append(len(list(tmp_path.iterdir()))),
    )
    assert seen[:2] == [0, 1]
    assert not abandoned.exists()


def test_cutout_blanks_one_square_anywhere():
    images = np.full((300, 2, 5, 6), 255, np.uint8)
    seen, _ = seen_by_loss(images, np.zeros(300), preprocess=hb.Preprocess(0.5), augment=hb.Augment(cutout=3))
    squares = {
        np.pad(np.zeros((2, 3, 3), np.float32), ((0, 0), (y, 2 - y), (x, 3 - x)), constant_values=0.5).tobytes()
        for y in range(3)
        for x in range(4)
    }
    assert {image.round(4).tobytes() for image in seen} == squares


@pytest.mark.parametrize("alpha", [0.2, 3])
def test_mixup_blends_inputs_and_losses_by_a_beta_share(alpha):
    class Spy(nn.Linear):
        def forward(self, x):
            self.seen.copy_(x)
            return super().forward(x)

    net, x, labels = Spy(5, 3), np.eye(5, dtype=np.float32), torch.tensor([0, 1, 2, 1, 0])
    net.register_buffer("seen", x)
    trainer = hb.Trainer(net, hb.optim.SGD(net.parameters(), lr=0), augment=hb.Augment(mixup=alpha))
    shares = []
    for _ in range(600):
        loss = trainer.step(x, labels)
        shares.append(share := net.seen.numpy()[0, 0])
    partners = [1, 0, 3, 2, 4]
    assert_close(net.seen, share * x + (1 - share) * x[partners])
    soft = share * np.eye(3)[labels] + (1 - share) * np.eye(3)[labels[partners]]
    assert_close(
        loss, torch.nn.functional.cross_entropy(torch.tensor(net(net.seen).numpy()).double(), torch.tensor(soft))
    )
    assert (np.mean(shares), np.var(shares)) == pytest.approx((0.5, 1 / (8 * alpha + 4)), rel=0.15)


def test_alternating_flips_show_each_image_both_ways():
    images = np.stack([np.array([[[index, 0]]], np.uint8) for index in range(1, 41)])
    net = Function(lambda x, w: x * w, [255.0])
    trainer = hb.Trainer(
        net,
        hb.optim.SGD(net.parameters(), lr=0),
        lambda y, _: y[:, 0, 0, 0].mean(),
        augment=hb.Augment(flip=True, alternate=True),
    )
    losses = [epoch.loss for epoch in trainer.fit((images, np.zeros(40)), epochs=3, batch_size=8, progress=False)]
    assert 4 < losses[0] < 16
    assert (losses[0] + losses[1], losses[2]) == pytest.approx((20.5, losses[0]))


def test_logs_hold_each_epoch_once_after_a_resume(tmp_path):
    options = {"validation": bright_halves(20), "checkpoint": tmp_path, "log": tmp_path / "logs"}
    fit(make_trainer(), on_epoch=lambda epoch: epoch.number < 2, **options)
    history = fit(make_trainer(), **options)
    rows = list(csv.DictReader((tmp_path / "logs/metrics.csv").read_text().splitlines()))
    events = EventAccumulator(str(tmp_path / "logs")).Reload()
    assert [row["epoch"] for row in rows] == [str(event.step) for event in events.Scalars("loss")] == ["1", "2", "3"]
    expected = pytest.approx([epoch.validation.loss for epoch in history], 1e-6)
    assert [float(row["validation_loss"]) for row in rows] == expected
    assert [event.value for event in events.Scalars("validation_loss")] == expected
    fit(make_trainer(), epochs=1, log=tmp_path / "logs")
    assert [len((tmp_path / f"logs/{place}/metrics.csv").read_text().splitlines()) for place in (".", "earlier-1")] == [
        2,
        4,
    ]
