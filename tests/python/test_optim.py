"""Optimisers, clipping and schedules against PyTorch's."""

import numpy as np
import pytest
import torch
from oracle import assert_close, assert_same_state, normal

import hubel as hb
from hubel import nn

OPTIMIZERS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
    ("Adam", {"lr": 0.1, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("AdamW", {"lr": 0.1}),
]


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS)
def test_updates_match_pytorch(name, settings, rng):
    arrays = [normal(rng, 7), normal(rng, 5, 3, 2, 2), normal(rng, 70_001)]
    ours = [nn.Parameter(a) for a in arrays]
    theirs = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in arrays]
    optimizers = [
        getattr(library.optim, name)([{"params": p[:1], "lr": 0.3}, {"params": p[1:]}], **settings)
        for library, p in ((hb, ours), (torch, theirs))
    ]
    for step in range(6):
        for index, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            gradient = None if (step, index) in ((0, 0), (3, 1)) else normal(rng, *a.shape)
            a.grad, b.grad = gradient, None if gradient is None else torch.tensor(gradient).double()
        assert nn.utils.clip_grad_norm_(ours, 100) == pytest.approx(torch.nn.utils.clip_grad_norm_(theirs, 100).item())
        nn.utils.clip_grad_value_(ours, 1)
        torch.nn.utils.clip_grad_value_(theirs, 1)
        for optimizer in optimizers:
            optimizer.param_groups[1]["lr"] *= 0.9
            optimizer.step()
    for a, b, start in zip(ours, theirs, arrays, strict=True):
        assert_close(a - start, b.detach().numpy() - start)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("StepLR", {"step_size": 3, "gamma": 0.5}),
        ("MultiStepLR", {"milestones": [2, 7, 7]}),
        ("CosineAnnealingLR", {"T_max": 20, "eta_min": 0.01}),
        ("OneCycleLR", {"max_lr": [1, 2], "total_steps": 20}),
        ("OneCycleLR", {"max_lr": 1, "epochs": 4, "steps_per_epoch": 5, "anneal_strategy": "linear", "pct_start": 0.5}),
        ("ReduceLROnPlateau", {"patience": 1, "cooldown": 2, "min_lr": 1e-3}),
        ("ReduceLROnPlateau", {"mode": "max", "patience": 2, "threshold": 0.1}),
    ],
)
@pytest.mark.filterwarnings("ignore:Detected call of")
def test_schedules_match_pytorch(name, settings, rng):
    metrics, traces = rng.uniform(size=19), []
    for library in (hb, torch):
        groups = [{"params": [library.zeros(1, requires_grad=True)], "lr": rate} for rate in (0.1, 0.5)]
        optimizer = library.optim.Adam(groups)
        schedule = getattr(library.optim.lr_scheduler, name)(optimizer, **settings)
        traces.append([])
        for metric in metrics:
            traces[-1].append([(group["lr"], group["betas"][0]) for group in optimizer.param_groups])
            schedule.step(*[metric] * (name == "ReduceLROnPlateau"))
    np.testing.assert_allclose(*traces, rtol=1e-9)


def test_a_gradient_that_is_not_finite_changes_nothing():
    a, b = nn.Parameter([1.0]), nn.Parameter([1.0])
    optimizer = hb.optim.Adam([a, b])
    before = optimizer.state_dict()
    a.grad, b.grad = [1.0], [np.inf]
    with pytest.raises(ValueError, match="not finite"):
        optimizer.step()
    assert (a.item(), b.item()) == (1, 1)
    assert_same_state(optimizer.state_dict(), before)


def test_state_carries_a_run_over():
    a, b = nn.Parameter([1.0, 2.0]), nn.Parameter([0.0, 0.0])
    first, second = hb.optim.Adam([a], lr=0.123), hb.optim.Adam([b])
    a.grad, b.grad = [3.0, -1.0], [1.0, 1.0]
    first.step()
    b.copy_(a)
    second.load_state_dict({key: value.numpy() for key, value in first.state_dict().items()})
    a.grad = b.grad
    first.step()
    second.step()
    assert a.tolist() == b.tolist()
    with pytest.raises(ValueError, match="another kind"):
        hb.optim.SGD([b]).load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda p: hb.optim.SGD([]), "no parameters"),
        (lambda p: hb.optim.SGD([p, p]), "given twice"),
        (lambda p: hb.optim.SGD([p], lr=-1), "lr must be"),
        (lambda p: hb.optim.SGD([p], nesterov=True), "needs momentum"),
        (lambda p: hb.optim.Adam([{"params": p, "betas": (1, 0.9)}]), "beta"),
    ],
)
def test_bad_settings_are_refused(make, words):
    with pytest.raises(ValueError, match=words):
        make(nn.Parameter([1.0]))


def orthogonalised(matrix):
    """The iteration acts on each singular value alone."""
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


@pytest.mark.parametrize("shape", [(5, 3, 2, 2), (20, 7), (1, 4)])
@pytest.mark.parametrize("nesterov", [True, False])
def test_muon_follows_its_formula_and_pytorch(shape, nesterov, rng):
    start = normal(rng, *shape)
    weight, peer = hb.nn.Parameter(start), torch.nn.Parameter(torch.tensor(start).flatten(1))
    optimizers = [kind([p], 0.1, 0.2, 0.8, nesterov) for kind, p in ((hb.optim.Muon, weight), (torch.optim.Muon, peer))]
    expected, momentum = start.reshape(shape[0], -1).astype(float), 0
    for _ in range(3):
        gradient = normal(rng, *expected.shape)
        weight.grad, peer.grad = hb.tensor(gradient.reshape(shape)), torch.tensor(gradient)
        for optimizer in optimizers:
            optimizer.step()
        momentum = 0.8 * momentum + gradient.astype(float)
        step = orthogonalised(gradient + 0.8 * momentum if nesterov else momentum)
        expected = 0.98 * expected - 0.1 * max(1, shape[0] / expected.shape[1]) ** 0.5 * step
    assert_close(weight.reshape(expected.shape), expected)
    # PyTorch iterates in bfloat16.
    assert_close(weight.reshape(expected.shape), peer, 1e-2)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_muon_in_a_trainer_follows_the_steps_by_hand_and_survives_a_bad_batch(accumulate, rng):
    x, y = normal(rng, 12, 6), normal(rng, 12, 4)
    planned, eager = hb.nn.Linear(6, 4), hb.nn.Linear(6, 4)
    eager.load_state_dict(planned.state_dict())
    trainer, optimizer = (
        hb.Trainer(planned, hb.optim.Muon(planned.parameters(), 0.1), hb.nn.MSELoss()),
        hb.optim.Muon(eager.parameters(), 0.1),
    )
    for _ in range(3):
        trainer.fit((x, y), batch_size=12 // accumulate, accumulate=accumulate, progress=False)
        with pytest.raises(ValueError, match="NaN"):
            trainer.step(x * np.nan, y)
        optimizer.zero_grad()
        hb.mse_loss(eager(x), y).backward()
        optimizer.step()
    for found, expected in zip(planned.parameters(), eager.parameters(), strict=True):
        assert_close(found, expected)
