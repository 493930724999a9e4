"""Compares Hubel with PyTorch in float64."""

import subprocess
import sys
import textwrap

import numpy as np
import peer_networks
import torch

import hubel as hb
from hubel import nn

TOLERANCE = 2e-5


class _Torch:
    """PyTorch's functions under Hubel's names."""

    def __getattr__(self, name):
        for home in (torch.nn.functional, torch):
            if hasattr(home, name):
                return getattr(home, name)
        return getattr(peer_networks, name)


TORCH = _Torch()


def as_array(x):
    return x.detach().numpy() if isinstance(x, torch.Tensor) else np.asarray(x)


def error(got, expected):
    got, expected = as_array(got), as_array(expected)
    assert got.shape == expected.shape
    return np.linalg.norm(got - expected) / max(np.linalg.norm(expected), 1e-30)


def assert_close(got, expected, tolerance=TOLERANCE, what="value"):
    assert error(got, expected) <= tolerance, f"{what}: relative error {error(got, expected):.2g}"


def assert_same_state(a, b):
    assert list(a) == list(b)
    for key in a:
        np.testing.assert_array_equal(as_array(a[key]), as_array(b[key]), err_msg=key)


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


class Function(nn.Module):
    """A function of parameters, and of the module's input if it takes one more argument."""

    def __init__(self, function, *parameters):
        super().__init__()
        self.function = function
        for index, values in enumerate(parameters):
            self.register_parameter(f"p{index}", nn.Parameter(values))

    def forward(self, x):
        return self.function(x, *self.parameters())


def planned_gradients(function, arrays, seed):
    """Reads a plan's gradients from the momentum that one step of SGD leaves."""
    module = Function(lambda _, *parameters: function(hb, *parameters), *arrays)
    optimizer = hb.optim.SGD(module.parameters(), lr=0, momentum=0.5)
    hb.Trainer(module, optimizer, lambda y, weights: (y * weights[0]).sum()).step(np.zeros(1, np.float32), seed[None])
    return [optimizer.state_dict()[f"{index}.first_moment"] for index in range(len(arrays))]


def check(function, *arrays, gradients=True):
    """Checks `function(library, *tensors)` and its gradients: eagerly, in a model and in a training plan."""
    theirs = [torch.tensor(a, dtype=torch.float64, requires_grad=gradients) for a in arrays]
    ours = [hb.tensor(a, requires_grad=gradients) for a in arrays]
    expected, got = function(TORCH, *theirs), function(hb, *ours)
    assert_close(got, expected)

    module = nn.Module()
    module.forward = lambda *inputs: function(hb, *inputs)
    assert_close(hb.compile(module, arrays)(*arrays), expected, what="planned value")
    if not gradients:
        return
    # A seed with a mean keeps sums of gradients from cancelling to nearly nothing.
    seed = np.asarray(np.random.default_rng(1).standard_normal(expected.shape) + 0.5, np.float32)
    expected.backward(torch.tensor(seed, dtype=torch.float64))
    got.backward(seed)
    for index, planned in enumerate(planned_gradients(function, arrays, seed)):
        assert_close(ours[index].grad, theirs[index].grad, what=f"gradient {index}")
        assert_close(planned, theirs[index].grad, what=f"planned gradient {index}")


def output_of(*command, succeeds=True, stderr=subprocess.PIPE, **options):
    result = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, stderr=stderr, text=True, **options)
    assert (result.returncode == 0) == succeeds, f"{result.stdout}{result.stderr or ''}"
    return result.stdout


# Source that prints a process's peak memory. `getrusage` would give its parent's, if that is larger.
PRINT_PEAK_MEMORY = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def run_script(source, timeout=120, **options):
    """Runs Python source in a process of its own, and gives what it printed."""
    return output_of(sys.executable, "-c", textwrap.dedent(source), timeout=timeout, **options).strip()
