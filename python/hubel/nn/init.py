"""Initial weights, set in place, as in `torch.nn.init`."""

import math

from hubel._core import Tensor


def _fans(weight: Tensor) -> dict[str, int]:
    if weight.ndim < 2:
        raise ValueError(f"expected a weight with at least two axes, got shape {weight.shape}")
    window = math.prod(weight.shape[2:])
    return {"fan_in": weight.shape[1] * window, "fan_out": weight.shape[0] * window}


def _kaiming_std(weight: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    squared_gains = {"relu": 2, "leaky_relu": 2 / (1 + slope**2), "tanh": 25 / 9, "linear": 1, "sigmoid": 1}
    if mode not in ("fan_in", "fan_out") or nonlinearity not in squared_gains:
        raise ValueError(
            f"expected 'fan_in' or 'fan_out' and one of {list(squared_gains)}, got {mode!r} and {nonlinearity!r}"
        )
    return math.sqrt(squared_gains[nonlinearity] / _fans(weight)[mode])


def constant_(tensor: Tensor, val: float) -> Tensor:
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    return tensor.fill_(0)


def ones_(tensor: Tensor) -> Tensor:
    return tensor.fill_(1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    return tensor.uniform_(a, b)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return tensor.normal_(mean, std)


def kaiming_normal_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Tensor:
    return tensor.normal_(0, _kaiming_std(tensor, a, mode, nonlinearity))


def kaiming_uniform_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Tensor:
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return tensor.uniform_(-bound, bound)


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    return tensor.normal_(0, gain * math.sqrt(2 / sum(_fans(tensor).values())))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    bound = gain * math.sqrt(6 / sum(_fans(tensor).values()))
    return tensor.uniform_(-bound, bound)
