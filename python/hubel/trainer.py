"""Training by plans."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from typing import TYPE_CHECKING, Any

from hubel import _core, mpi
from hubel._core import Augment, Epoch, Evaluation, Preprocess, Profile, Progress, Tensor
from hubel.data.dataset import Dataset
from hubel.data.lazy import Lazy
from hubel.data.sources import Folder
from hubel.data.streams import engine_data, length_of, prepared
from hubel.interrupts import deferred_ctrl_c
from hubel.logs import MetricsLog
from hubel.nn.losses import CrossEntropyLoss
from hubel.nn.module import Module
from hubel.optim.lr_scheduler import LRScheduler
from hubel.optim.optimizers import Optimizer
from hubel.progress import TrainingProgress
from hubel.text import full_type_name

if TYPE_CHECKING:
    from hubel._core import TensorLike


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


def _goes_on(callback: Callable[[Any], bool | None] | None, news: Any) -> bool:
    verdict = callback(news) if callback else None
    return verdict is None or bool(verdict)


class Trainer:
    """Trains a network by plans: forward pass, loss and gradients compiled into fused kernels.

    `loss` is a module or a function of the network's output and the target; the default is cross entropy.
    8-bit (N, C, H, W) inputs go through `preprocess`, and other inputs reach the network as they are.
    A one-cycle `schedule` steps after each batch, and the others after each epoch of `fit`.
    Under `mpiexec`, the ranks share each batch unless `distributed` is False.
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
        distributed: bool = True,
    ) -> None:
        for given, kind in ((network, Module), (optimizer, Optimizer)):
            if not isinstance(given, kind):
                raise TypeError(f"expected Hubel's {kind.__name__}, got {full_type_name(given)}")
        if isinstance(loss, type):
            raise TypeError(f"expected a loss, got its class; write {loss.__name__}()")
        self._network, self._optimizer = network, optimizer
        self._preprocess = preprocess or Preprocess()
        loss = CrossEntropyLoss() if loss is None else loss
        self._loss = loss if isinstance(loss, Module) and loss._recipe[1] != "Module" else _PythonLoss(loss, network)
        self._world = mpi.world() if distributed else None
        # Later data gets the size and the labels of what was last trained on.
        self._trained_on: Lazy | None = None
        self._classes: Sequence[str] = ()
        self._core = _core.Trainer(
            network._core,
            optimizer._core,
            self._loss._core,
            self._preprocess,
            augment or Augment(),
            schedule._core if schedule else None,
            clip_grad_norm,
            _core.PythonCollective(self._world) if self._world else None,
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

    def _together(self) -> AbstractContextManager[None]:
        return self._world.together() if self._world else nullcontext()

    def step(self, inputs: TensorLike, targets: TensorLike) -> Tensor:
        """Take one update, in the network's present mode, and give the loss before it.

        A step that raises, as on a loss that is not finite, changes nothing. It neither reads nor sets `grad`.
        """
        self._notice_changes()
        with self._together():
            return self._core.step(inputs, targets)

    def fit(
        self,
        train: Any,
        validation: Any = None,
        *,
        epochs: int = 1,
        batch_size: int = 32,
        shuffle: bool = True,
        balanced: bool = False,
        accumulate: int = 1,
        average: float = 0,
        keep_best: bool = False,
        patience: int | None = None,
        watch: str = "auto",
        checkpoint: Folder = None,
        checkpoint_seconds: float = 300,
        settings: Mapping[str, object] | None = None,
        log: Folder = None,
        on_step: Callable[[Progress], bool | None] | None = None,
        on_epoch: Callable[[Epoch], bool | None] | None = None,
        progress: bool = True,
    ) -> list[Epoch]:
        """Train for some epochs, and give their results. `on_step` and `on_epoch` may return False to stop.

        Data is an (inputs, targets) pair, anything with `__len__` and `__getitem__`, or an iterable of batches.
        `balanced` gives each batch equally many samples of each class. `accumulate` takes one step for that many
        batches. `average` is the decay of a moving average of the weights, which the network ends with.

        With `keep_best`, the network ends with the weights of the epoch that was best by `watch`: "loss",
        "accuracy" or "mean_iou". `patience` stops after that many epochs with nothing better.

        With a `checkpoint` folder, the run is saved there after each epoch and on Ctrl-C, and the same call
        goes on from there, bit for bit, unless it or the further `settings` differ. `log` is a folder for metrics.
        """
        options = _core.FitOptions()
        options.epochs, options.batch_size, options.accumulate = epochs, batch_size, accumulate
        options.shuffle, options.balanced, options.average = bool(shuffle), bool(balanced), average
        options.keep_best, options.patience, options.watch = bool(keep_best), patience, watch
        options.checkpoint_seconds = checkpoint_seconds
        options.settings = [(name, ascii(value)) for name, value in (settings or {}).items()]
        leads = self._world is None or self._world.rank == 0
        self._notice_changes()
        with ExitStack() as stack:
            # All ranks must stop after the same step.
            interrupts = stack.enter_context(deferred_ctrl_c()) if self._world else []
            stack.enter_context(self._together())
            classes = train.classes if isinstance(train, Dataset) else ()
            train = prepared(train, self._preprocess)
            self._trained_on = train.subset(slice(0)) if isinstance(train, Lazy) else None
            self._classes = train.classes if isinstance(train, Lazy) else classes
            samples = engine_data(train, stack)
            held_out = None if validation is None else self._held_out(validation, stack)
            if not self._network.training:
                self._network.train()
            steps = -(-(length_of(train) or 0) // max(accumulate, 1))
            display = stack.enter_context(closing(TrainingProgress(epochs, steps))) if progress and leads else None
            logs: list[MetricsLog] = []

            def at_start(history: Sequence[Epoch], steps_done: int) -> None:
                if log is not None and leads:
                    logs.append(stack.enter_context(closing(MetricsLog(log, history))))
                if display:
                    display.show_start(history, steps_done)

            def after_step(news: Progress) -> bool:
                if display:
                    display.show_step(news)
                goes_on = _goes_on(on_step, news)
                self._notice_changes()
                return goes_on and not interrupts

            def after_epoch(epoch: Epoch) -> bool:
                for metrics in logs:
                    metrics.add(epoch)
                if display:
                    display.show_epoch(epoch)
                goes_on = _goes_on(on_epoch, epoch)
                self._notice_changes()
                return goes_on and not interrupts

            return self._core.fit(samples, held_out, options, checkpoint or "", at_start, after_step, after_epoch)

    def _held_out(self, data: Any, stack: ExitStack) -> _core.Data:
        return engine_data(prepared(data, self._preprocess, self._trained_on, self._classes), stack)

    def evaluate(self, data: Any, batch_size: int = 100) -> Evaluation:
        """Measure loss and accuracy in evaluation mode. This changes nothing."""
        self._notice_changes()
        with self._together(), ExitStack() as stack:
            return self._core.evaluate(self._held_out(data, stack), batch_size)

    def profile(self, inputs: TensorLike, targets: TensorLike, repeats: int = 10) -> Profile:
        """Time each kernel of a step. This changes nothing."""
        return self._core.profile(inputs, targets, repeats)

    @staticmethod
    def batches_per_epoch(samples: int, batch_size: int) -> int:
        """How many batches `fit` makes per epoch. A last batch of one sample joins the batch before it."""
        return _core.Trainer.batches_per_epoch(samples, batch_size)

    def __repr__(self) -> str:
        return f"Trainer({self._network._type_name()}, {self._optimizer!r})"
