"""A saved model's results on labelled data, with its worst mistakes."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hubel import _core
from hubel.data.lazy import Lazy
from hubel.data.objects import Rows
from hubel.data.samples import Array, Samples, is_image, numbered_classes
from hubel.data.workers import ahead
from hubel.model import Model
from hubel.progress import counted

_BYTES_AT_ONCE = 8 << 20
_MOST_MISTAKES = 24


@dataclass(frozen=True)
class ClassResult:
    name: str
    # In samples or pixels: how often it was the label, the prediction, and both.
    labelled: int
    found: int
    correct: int

    def shares(self) -> dict[str, float | None]:
        wholes = {"recall": self.labelled, "precision": self.found, "iou": self.labelled + self.found - self.correct}
        return {name: self.correct / whole if whole else None for name, whole in wholes.items()}


@dataclass(frozen=True)
class Mistake:
    index: int
    # A wrong class's probability, or the share of wrong pixels.
    severity: float
    # A class's name and the right one's; empty for a mask.
    found: str = ""
    label: str = ""


@dataclass(frozen=True)
class Assessment:
    accuracy: float
    # For a segmenter.
    mean_iou: float | None
    # Counts in shape (label, prediction), for up to 2,048 classes.
    confusion: Array | None
    classes: list[ClassResult]
    # The worst first.
    mistakes: list[Mistake]


def is_segmenter(model: Model) -> bool:
    return len(model.outputs[0].shape) == 4 and model.outputs[0].shape[2:] != (1, 1)


def class_names(model: Model) -> list[str]:
    return model.classes or numbered_classes(max((*model.outputs[0].shape, 1)[1], 2))


def labelled_for(model: Model, data: Samples) -> Lazy:
    """The data with the model's labels. Labels follow names where both have some."""
    lazy = data if isinstance(data, Lazy) else Rows(data)
    names = class_names(model)
    if not model.classes and len(names) == len(data.classes) and not set(data.classes) <= set(names):
        return lazy
    return lazy.with_classes(names, "the model's")


def answers(model: Model, inputs: list[Array]) -> list[tuple[Array, float]]:
    """For each input, its mask or else its class with the probability."""
    found = (
        model.predict(inputs) if is_image(inputs[0]) else model._core.predict_prepared(_core.tensor(np.stack(inputs)))
    )
    return [(np.asarray(p.label), float(p.probabilities[p.label])) if p.mask is None else (p.mask, 0) for p in found]


def _groups(data: Samples, workers: int) -> Iterator[list[tuple[Array, Array]]]:
    group, size = [], 0
    samples = ahead(data.original, range(len(data)), workers)
    for sample in counted(samples, len(data), "evaluating"):
        group.append(sample)
        if (size := size + sample[0].nbytes) > _BYTES_AT_ONCE or len(group) == 128:
            yield group
            group, size = [], 0
    if group:
        yield group


def assess(model: Model, data: Samples) -> Assessment:
    """Measures what `model.predict` gives. Masks count at their images' own size."""
    names, segments = class_names(model), is_segmenter(model)
    workers = data.workers if isinstance(data, Lazy) else 0
    data = labelled_for(model, data)
    scores, index = _core.Scores(), 0
    mistakes: list[Mistake] = []
    for group in _groups(data, workers):
        for (_, label), (found, share) in zip(group, answers(model, [x for x, _ in group]), strict=True):
            if label.shape != found.shape:
                kinds = "masks" if segments else "one class for each image", "masks" if label.ndim else "classes"
                raise ValueError(f"the model gives {kinds[0]}, but the data has {kinds[1]} of shape {label.shape}")
            counted_labels = label[label != data.void]
            if (strange := counted_labels[(counted_labels < 0) | (counted_labels >= len(names))]).size:
                raise ValueError(
                    f"'{data.name_of(index)}' has the label {strange[0]}, but the model has {len(names)} classes"
                )
            scores.add(found.reshape(-1), label.reshape(-1), len(names), data.void)
            if (wrong := (found != label)[label != data.void]).any():
                words = () if segments else (names[int(found)], names[int(label)])
                mistakes.append(Mistake(index, float(wrong.mean()) if segments else share, *words))
            index += 1
        mistakes = heapq.nlargest(_MOST_MISTAKES, mistakes, key=lambda mistake: mistake.severity)
    result = scores.evaluation(0)
    if result.accuracy is None:
        raise ValueError("the test set has no labelled sample")
    classes = list(map(ClassResult, names, scores.labelled, scores.found, scores.correct, strict=True))
    return Assessment(result.accuracy, result.mean_iou if segments else None, result.confusion, classes, mistakes)
