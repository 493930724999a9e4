"""Data sets in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hubel.data.samples import Array, Samples, Selection


@dataclass(frozen=True, eq=False)
class Dataset(Samples):
    """Samples along the first axis of two arrays. Images are (N, C, H, W), and 8-bit ones get preprocessed."""

    inputs: Array
    targets: Array
    classes: Sequence[str] = ()
    groups: Array | None = None
    void: int | None = None

    def __post_init__(self) -> None:
        if len(self.inputs) != len(self.targets):
            raise ValueError(f"got {len(self.inputs)} inputs but {len(self.targets)} targets")

    def __len__(self) -> int:
        return len(self.inputs)

    def batch(self, indices: Array) -> tuple[Array, Array]:
        return self.inputs[indices], self.targets[indices]

    def subset(self, samples: Selection) -> Dataset:
        groups = None if self.groups is None else self.groups[samples]
        return replace(self, inputs=self.inputs[samples], targets=self.targets[samples], groups=groups)

    @property
    def labels(self) -> Array | None:
        return self.targets if self.targets.ndim == 1 else None

    def __repr__(self) -> str:
        classes = f", {len(self.classes)} classes" if len(self.classes) else ""
        return f"Dataset({len(self)} samples of {self.inputs.dtype} {self.inputs.shape[1:]}{classes})"
