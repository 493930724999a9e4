"""Planned steps: against eager ones and PyTorch's, and when things change or go wrong."""

import copy
import random
import re

import numpy as np
import peer_networks
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import Function, assert_close, assert_same_state, check, error, normal

import hubel as hb
from hubel import nn


class Branchy(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.SiLU())
        self.shared = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16))
        self.unused = nn.Linear(2, 2)
        self.pool = nn.MLPPool(4)
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(32, 4))
        self.gain = 1.0

    def forward(self, x):
        x = self.stem(x)
        y = hb.gelu(self.shared(hb.tanh(self.shared(x))) + x)
        return self.head(self.pool(hb.cat([x, y], 1)).mean((2, 3))) * self.gain


@pytest.fixture
def batch(rng):
    return normal(rng, 6, 3, 12, 12), rng.integers(0, 4, 6)


def sgd(net):
    return hb.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)


def eager_step(net, optimizer, x, labels, clip=None):
    optimizer.zero_grad()
    loss = hb.cross_entropy(net(x), labels)
    loss.backward()
    if clip:
        nn.utils.clip_grad_norm_(net.parameters(), clip)
    optimizer.step()
    return loss


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("clip", [None, 0.1])
def test_planned_steps_follow_eager_ones_through_changes(clip, batch):
    planned = Branchy()
    eager = copy.deepcopy(planned)
    trainer, optimizer = hb.Trainer(planned, sgd(planned), clip_grad_norm=clip), sgd(eager)
    start = planned.state_dict()
    changes = [
        lambda net, optimizer: None,
        lambda net, optimizer: optimizer.param_groups[0].update(lr=0.03),
        lambda net, optimizer: net.load_state_dict(start),
        lambda net, optimizer: setattr(net, "gain", 2.0),
        lambda net, optimizer: setattr(net.head[0], "p", 0.5),
        lambda net, optimizer: net.shared.eval(),
        lambda net, optimizer: net.stem.freeze(),
        lambda net, optimizer: net.set_submodule("pool", nn.AvgPool2d(3)),
        lambda net, optimizer: net.stem.unfreeze(),
    ]
    for seed, change in enumerate(changes):
        change(planned, trainer.optimizer)
        change(eager, optimizer)
        hb.manual_seed(seed)
        loss = trainer.step(*batch)
        hb.manual_seed(seed)
        assert_close(loss, eager_step(eager, optimizer, *batch, clip))
    for key, value in eager.state_dict().items():
        assert_close(planned.state_dict()[key], value, what=key)
    np.testing.assert_array_equal(planned.unused.weight, start["unused.weight"])


STEPS = [
    lambda f, a, b, w: f.relu(a + b),
    lambda f, a, b, w: a * f.sigmoid(b),
    lambda f, a, b, w: f.tanh(a) - b.mean((0, 2, 3), True),
    lambda f, a, b, w: f.conv2d(a, w, padding=1),
    lambda f, a, b, w: f.conv2d(a * 0.5, w, padding=2, dilation=2) + b,
    lambda f, a, b, w: f.batch_norm(a, None, None, training=True) + 0.1 * b,
    lambda f, a, b, w: f.max_pool2d(a, 3, 1, 1),
    lambda f, a, b, w: f.avg_pool2d(a, 3, 1, 1) * b.mean((2, 3), True),
    lambda f, a, b, w: f.cat([a, b], 1)[:, ::2],
    lambda f, a, b, w: a.flatten(1).reshape(a.shape) + b.transpose(2, 3),
]


@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(1, 4), st.integers(1, 4)), min_size=3, max_size=12))
def test_fusion_keeps_the_meaning_of_any_graph(program):
    def run(f, x, w):
        values = [x, f.conv2d(x, w, padding=1)]
        for step, first, second in program:
            values.append(step(f, values[-first % len(values)], values[-second % len(values)], w))
        return values[-1] + values[1] + values[len(values) // 2]

    rng = np.random.default_rng(0)
    check(run, normal(rng, 3, 10, 7, 7), normal(rng, 10, 10, 3, 3) / 10)


@pytest.mark.parametrize(("name", "pool"), [("net_a", "perceptron"), ("net_c", "max")])
@pytest.mark.large
def test_a_run_follows_pytorch(name, pool, rng):
    errors = []
    for _ in range(3):
        ours, theirs = getattr(hb.models, name)(pool), getattr(peer_networks, name)(pool).double()
        theirs.load_state_dict({key: torch.tensor(value.numpy()) for key, value in ours.state_dict().items()})
        pairs = list(zip(ours.parameters(), theirs.parameters(), strict=True))
        start = np.concatenate([a.numpy().ravel() for a, _ in pairs])
        groups = [{"params": [b], "lr": 0.003 * a.lr_factor, "weight_decay": 0.01 * a.decay_factor} for a, b in pairs]
        optimizer = torch.optim.SGD(groups, momentum=0.9)
        trainer = hb.Trainer(ours, hb.optim.SGD(ours.parameters(), 0.003, 0.9, weight_decay=0.01))
        for _ in range(3):
            x, labels = normal(rng, 4, 3, 32, 32), rng.integers(0, 10, 4)
            trainer.step(x, labels)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(theirs(torch.tensor(x).double()), torch.tensor(labels)).backward()
            optimizer.step()
        ends = [np.concatenate([p.detach().numpy().ravel() for p in side]) for side in zip(*pairs, strict=True)]
        errors.append(error(ends[0] - start, ends[1] - start))
    assert np.median(errors) < 1e-3


def test_a_frozen_part_stays_bit_for_bit(batch):
    net = Branchy()
    trainer = hb.Trainer(net, hb.optim.AdamW(net.parameters(), weight_decay=0.5))
    trainer.step(*batch)
    before, head = net.shared.freeze().state_dict(), net.head[1].weight.numpy()
    trainer.fit(batch, epochs=2, batch_size=3, progress=False)
    assert_same_state(net.shared.state_dict(), before)
    assert (net.head[1].weight.numpy() != head).all()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda x, y: (x * np.float32([np.nan]), y), "loss is NaN at step 2: the inputs hold a NaN"),
        (lambda x, y: (x, y + 4), "of sample 0 is not a class index from 0 to 3"),
        (lambda x, y: (x, y[:-1]), "differ in their number of samples"),
    ],
)
def test_a_failed_step_changes_nothing(spoil, words, batch):
    net = Branchy()
    trainer = hb.Trainer(net, hb.optim.Adam(net.parameters()))
    trainer.step(*batch)
    before = net.state_dict(), trainer.optimizer.state_dict(), hb.get_rng_state()
    with pytest.raises(ValueError, match=words):
        trainer.step(*spoil(*batch))
    trainer.evaluate(batch)
    trainer.profile(*batch, repeats=2)
    assert_same_state(net.state_dict(), before[0])
    assert_same_state(trainer.optimizer.state_dict(), before[1])
    assert (hb.get_rng_state(), net.training) == (before[2], True)


def test_divergence_names_the_learning_rate(rng):
    net = nn.Linear(4, 1)
    trainer = hb.Trainer(net, hb.optim.SGD(net.parameters(), lr=1e3), nn.MSELoss())
    with pytest.raises(ValueError, match=r"at step \d+: the learning rate is probably too high"):
        trainer.fit((normal(rng, 64, 4), normal(rng, 64, 1)), epochs=50, progress=False)
    assert np.isfinite(net.weight.numpy()).all()


def test_python_random_numbers_are_drawn_anew_for_each_step():
    net = Function(lambda x, w: x * w * random.random(), [1.0])
    trainer = hb.Trainer(net, hb.optim.SGD(net.parameters(), lr=0), lambda y, _: y.sum())
    assert len({trainer.step(np.ones(1), np.ones(1)).item() for _ in range(3)}) == 3


@pytest.mark.parametrize("gains", [np.ones(1), [1.0], {0: 1.0}])
def test_a_change_inside_an_attribute_reaches_the_next_step(gains):
    net = Function(lambda x, w: x * w * net.gains[0], [1.0])
    net.gains = gains
    trainer = hb.Trainer(net, hb.optim.SGD(net.parameters(), lr=0), lambda y, _: y.sum())
    assert trainer.step(np.ones(1), np.ones(1)).item() == 1
    gains[0] = 5.0
    history = trainer.fit((np.ones(1), np.ones(1)), epochs=2, on_epoch=lambda _: gains.__setitem__(0, 7.0))
    assert [epoch.loss for epoch in history] == [5, 7]


def test_a_python_loss_gets_the_networks_own_structure():
    net = Function(lambda x, w: {"main": x * w, "more": [w * 2]}, [3.0])
    trainer = hb.Trainer(net, hb.optim.SGD(net.parameters(), lr=0.5), lambda y, t: (y["main"] * t + y["more"][0]).sum())
    assert trainer.step(np.ones(1), np.ones(1)).item() == 9
    assert net.p0.item() == 1.5


def test_a_buffer_that_forward_changes_is_changed_by_each_step():
    class Counting(nn.Linear):
        def __init__(self):
            super().__init__(1, 1)
            self.register_buffer("total", np.zeros(()))

        def forward(self, x):
            self.total += x.sum()
            self.total = self.total * 2
            return super().forward(x)

    net, x = Counting(), np.ones((1, 1))
    trainer = hb.Trainer(net, sgd(net), nn.MSELoss())
    trainer.step(x, x)
    net(x)
    trainer.step(x, x)
    assert net.total.item() == 14


@pytest.mark.cpu
def test_a_plan_fuses_and_reuses_memory(rng):
    net = hb.models.net_a()
    profile = hb.Trainer(net, sgd(net)).profile(normal(rng, 50, 3, 32, 32), np.zeros(50, int), repeats=1)
    assert any(
        re.fullmatch(r"affine \+ relu \+ convolve\[winograd ...\] \+ channel_moments", row.operations)
        for row in profile.rows
    )
    assert profile.arena_bytes < 6 * 50 * 64 * 32 * 32 * 4


@pytest.mark.parametrize("side", [1, 3])
def test_joined_channels_get_their_gradients_without_a_cut(side, rng):
    def forward(x, a, b, w):
        return hb.conv2d(hb.cat([hb.conv2d(x, a), hb.relu(hb.conv2d(x, b))], 1), w, padding=side // 2)

    weights = normal(rng, 17, 3, 1, 1), normal(rng, 20, 3, 1, 1), normal(rng, 9, 37, side, side)
    x, target = normal(rng, 2, 3, 6, 7), normal(rng, 2, 9, 6, 7)
    planned, eager = Function(forward, *weights), Function(forward, *weights)
    trainer = hb.Trainer(planned, hb.optim.SGD(planned.parameters(), lr=1), nn.MSELoss())
    assert [row.shape[1] for row in trainer.profile(x, target, 1).rows if "input_grad" in row.operations] == [17, 20]
    trainer.step(x, target)
    hb.mse_loss(eager(x), target).backward()
    for found, expected in zip(planned.parameters(), eager.parameters(), strict=True):
        assert_close(found, expected - expected.grad)


@pytest.mark.cpu
@pytest.mark.parametrize("threads", [16, 64])
def test_many_threads_get_enough_tasks_and_no_copies_of_large_gradients(threads, rng):
    net, x, labels = hb.models.resnet18(classes=10), normal(rng, 32, 3, 96, 96), np.zeros(32)
    few = (trainer := hb.Trainer(net, hb.optim.SGD(net.parameters()))).profile(x, labels, 1)
    hb.set_num_threads(threads)
    many = trainer.profile(x, labels, 1)
    rows = [row for row in many.rows if row.flops]
    turns = sum(row.flops * max(threads / row.tasks, 1) for row in rows)
    assert sum(row.flops for row in rows) > 0.75 * turns
    assert many.arena_bytes < few.arena_bytes + (24 << 20)
