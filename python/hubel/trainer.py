"""Training by plans."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from hubel import _core
from hubel._core import Augment, Epoch, Evaluation, Preprocess, Profile, Tensor
from hubel.data.dataset import Dataset
from hubel.nn.losses import CrossEntropyLoss
from hubel.nn.module import Module
from hubel.optim.lr_scheduler import LRScheduler
from hubel.optim.optimizers import Optimizer

if TYPE_CHECKING:
    from hubel._core import TensorLike

    Data = Dataset | tuple[TensorLike, TensorLike]


class _PythonLoss(Module):
    """Gives a loss that is written in Python the network's result, nested as the network returned it."""

    def __init__(self, loss: Callable[[Any, Tensor], Tensor], network: Module) -> None:
        super().__init__()
        self.loss = loss
        self.__dict__["network"] = network

    def forward(self, *values: Tensor) -> Tensor:
        *outputs, target = values
        result = self.network.__dict__.get("_rebuild", _one_or_all)(iter(outputs))
        loss: Tensor = self.loss(result, target)
        return loss


def _one_or_all(outputs: Any) -> Any:
    first, *rest = outputs
    return (first, *rest) if rest else first


def _samples(data: Data) -> tuple[Tensor, Tensor]:
    if isinstance(data, Dataset):
        data = data.inputs, data.targets
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise TypeError(f"expected a hubel.data.Dataset or an (inputs, targets) pair, got {type(data).__name__}")
    return _core.as_tensor(data[0]), _core.as_tensor(data[1])


class Trainer:
    """Trains a network by plans: forward pass, loss and gradients compiled into fused kernels.

    `loss` is a module or a function of the network's output and the target; the default is cross entropy.
    8-bit (N, C, H, W) inputs go through `preprocess`, and other inputs reach the network as they are.
    A one-cycle `schedule` steps after each batch, and the others after each epoch of `fit`.
    """

    def __init__(
        self,
        network: Module,
        optimizer: Optimizer,
        loss: Callable[[Any, Tensor], Tensor] | None = None,
        *,
        preprocess: Preprocess | None = None,
        augment: Augment | None = None,
        schedule: LRScheduler | None = None,
        clip_grad_norm: float | None = None,
    ) -> None:
        for given, kind in ((network, Module), (optimizer, Optimizer)):
            if not isinstance(given, kind):
                raise TypeError(
                    f"expected Hubel's {kind.__name__}, got {type(given).__module__}.{type(given).__name__}"
                )
        if isinstance(loss, type):
            raise TypeError(f"expected a loss, got its class; write {loss.__name__}()")
        self._network, self._optimizer = network, optimizer
        self._preprocess = preprocess or Preprocess()
        loss = CrossEntropyLoss() if loss is None else loss
        self._loss = loss if isinstance(loss, Module) and loss._recipe[1] != "Module" else _PythonLoss(loss, network)
        self._core = _core.Trainer(
            network._core,
            optimizer._core,
            self._loss._core,
            self._preprocess,
            augment or Augment(),
            schedule._core if schedule else None,
            clip_grad_norm,
        )

    @property
    def network(self) -> Module:
        return self._network

    @property
    def optimizer(self) -> Optimizer:
        return self._optimizer

    @property
    def preprocess(self) -> Preprocess:
        """Pass this on to `compile`, so that the model sees images as the network did."""
        return self._preprocess

    def _notice_changes(self) -> None:
        for module in (self._network, self._loss):
            if (watch := module.__dict__.get("_watch")) and watch.sees_change():
                module.touch()

    def step(self, inputs: TensorLike, targets: TensorLike) -> Tensor:
        """Take one update, in the network's present mode, and give the loss before it.

        A step that raises, as on a loss that is not finite, changes nothing. It neither reads nor sets `grad`.
        """
        self._notice_changes()
        return self._core.step(inputs, targets)

    def fit(
        self,
        train: Data,
        validation: Data | None = None,
        *,
        epochs: int = 1,
        batch_size: int = 32,
        shuffle: bool = True,
        balanced: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        on_epoch: Callable[[Epoch], bool | None] | None = None,
        progress: bool = True,
    ) -> list[Epoch]:
        """Train for some epochs, and give their results. `on_epoch` may return False to stop.

        `balanced` gives each batch equally many samples of each class.

        With a `checkpoint` folder, the run is saved there after each epoch and on Ctrl-C, and the same call
        goes on from there, bit for bit.
        """
        from hubel.progress import TrainingProgress

        self._notice_changes()
        samples = _samples(train)
        held_out = None if validation is None else _samples(validation)
        if not self._network.training:
            self._network.train()
        with ExitStack() as stack:
            display = stack.enter_context(TrainingProgress(epochs, len(samples[0]))) if progress else None

            def after_step(epoch: int, batch: int, batches: int, loss: float) -> None:
                self._notice_changes()
                if display:
                    display.show_step(epoch, batch, batches, loss)

            def after_epoch(epoch: Epoch) -> bool:
                if display:
                    display.show_epoch(epoch)
                verdict = on_epoch(epoch) if on_epoch else None
                self._notice_changes()
                return verdict is None or bool(verdict)

            return self._core.fit(
                samples, held_out, epochs, batch_size, shuffle, balanced, checkpoint or "", after_step, after_epoch
            )

    def evaluate(self, data: Data, batch_size: int = 100) -> Evaluation:
        """Measure loss and accuracy in evaluation mode. This changes nothing."""
        self._notice_changes()
        return self._core.evaluate(_samples(data), batch_size)

    def profile(self, inputs: TensorLike, targets: TensorLike, repeats: int = 10) -> Profile:
        """Time each kernel of a step. This changes nothing."""
        return self._core.profile(inputs, targets, repeats)

    @staticmethod
    def batches_per_epoch(samples: int, batch_size: int) -> int:
        """How many steps `fit` takes per epoch. A last batch of one sample joins the batch before it."""
        return _core.Trainer.batches_per_epoch(samples, batch_size)

    def __repr__(self) -> str:
        return f"Trainer({self._network._type_name()}, {self._optimizer!r})"
