"""Learning-rate schedules, as in PyTorch. Call `step` yourself, or give one to a `Trainer`."""

from collections.abc import Mapping, Sequence

from hubel import _core
from hubel.optim.optimizers import Optimizer

_STATE = ("steps", "best", "bad_epochs", "cooldown")


class LRScheduler:
    """What all schedules share."""

    def __init__(self, optimizer: Optimizer, core: _core.LRScheduler) -> None:
        self.optimizer, self._core = optimizer, core

    def step(self, metrics: float | None = None) -> None:
        """Set the rates for the next epoch or batch. Only `ReduceLROnPlateau` reads `metrics`."""
        self._core.step(None if metrics is None else float(metrics))

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, float]:
        """Its progress. The rates themselves are in the optimiser's state."""
        return {name: getattr(self._core.state, name) for name in _STATE}

    def load_state_dict(self, state_dict: Mapping[str, float]) -> None:
        for name in _STATE:
            setattr(self._core.state, name, state_dict[name])

    def __repr__(self) -> str:
        return repr(self._core)


class StepLR(LRScheduler):
    """Multiplies the rates by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        super().__init__(optimizer, _core.StepLR(optimizer._core, step_size, gamma))


class MultiStepLR(LRScheduler):
    """Multiplies the rates by `gamma` at each of the given epochs."""

    def __init__(self, optimizer: Optimizer, milestones: Sequence[int], gamma: float = 0.1) -> None:
        super().__init__(optimizer, _core.MultiStepLR(optimizer._core, list(milestones), gamma))


class CosineAnnealingLR(LRScheduler):
    """Lowers the rates to `eta_min` along half a cosine of `T_max` epochs."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        super().__init__(optimizer, _core.CosineAnnealingLR(optimizer._core, T_max, eta_min))


class OneCycleLR(LRScheduler):
    """Raises the rates to `max_lr` and lowers them again, batch by batch, while momentum does the opposite."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float = 0.85,
        max_momentum: float = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or both epochs and steps_per_epoch")
            total_steps = epochs * steps_per_epoch
        rates = list(max_lr) if isinstance(max_lr, Sequence) else [max_lr]
        shape = (pct_start, anneal_strategy, cycle_momentum, base_momentum, max_momentum, div_factor, final_div_factor)
        super().__init__(optimizer, _core.OneCycleLR(optimizer._core, rates, total_steps, *shape))


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rates by `factor` once the metric has not improved for `patience` epochs.

    In a `Trainer`, "min" watches the validation loss (or else the training loss) and "max" the validation accuracy.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        *,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(
            optimizer, _core.ReduceLROnPlateau(optimizer._core, mode, factor, patience, threshold, cooldown, min_lr)
        )
