"""How a network is trained, as plain settings."""

from dataclasses import dataclass, field
from typing import Literal

from hubel import nn, optim
from hubel._core import Augment, Preprocess
from hubel.data import Samples
from hubel.trainer import Trainer


@dataclass(frozen=True)
class Recipe:
    """The defaults suit small images. Without `milestones`, the rate runs through one cycle up to `lr`."""

    epochs: int = 10
    batch_size: int = 50
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    lr: float = 2e-3
    weight_decay: float = 0.05
    # The shares of the run after which the rate falls to a tenth.
    milestones: tuple[float, ...] = ()
    label_smoothing: float = 0.1
    balanced: bool = False
    augment: Augment = field(default_factory=Augment)
    # None standardises each channel by the training set.
    preprocess: Preprocess | None = None

    def trainer(self, network: nn.Module, train: Samples, accumulate: int = 1, distributed: bool = True) -> Trainer:
        optimizer: optim.Optimizer
        if self.optimizer == "sgd":
            optimizer = optim.SGD(network.parameters(), self.lr, momentum=0.9, weight_decay=self.weight_decay)
        else:
            kind = {"adamw": optim.AdamW, "adam": optim.Adam}[self.optimizer]
            optimizer = kind(network.parameters(), self.lr, weight_decay=self.weight_decay)
        steps = self.epochs * -(-Trainer.batches_per_epoch(len(train), self.batch_size) // accumulate)
        drops = [max(1, round(share * self.epochs)) for share in self.milestones]
        return Trainer(
            network,
            optimizer,
            nn.CrossEntropyLoss(
                ignore_index=-100 if train.void is None else train.void, label_smoothing=self.label_smoothing
            ),
            preprocess=self.preprocess or train.standardise(),
            augment=self.augment,
            schedule=optim.MultiStepLR(optimizer, drops) if drops else optim.OneCycleLR(optimizer, self.lr, steps),
            distributed=distributed,
        )
