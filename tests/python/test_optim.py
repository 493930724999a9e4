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
