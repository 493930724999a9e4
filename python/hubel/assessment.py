"""A saved model's results on labelled data, with its worst mistakes."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hubel import _core
from hubel.data.lazy import Lazy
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


def _labels_for(model: Model, data: Samples) -> Array | None:
    """For each of the data's labels, the model's. Labels follow names where both have some."""
    if is_segmenter(model) or not data.classes:
        return None
    names = class_names(model)
    is_counted = list(data.classes) == numbered_classes(len(data.classes))
    is_counted &= not set(model.classes) & set(data.classes)
    places, unknown = data._places_in(names)
    if unknown and (is_counted or (not model.classes and len(names) == len(data.classes))):
        return None
    if unknown:
        raise ValueError(f"the data has the class '{unknown[0]}', which is none of the model's {len(names)}")
    return places


def answers(model: Model, inputs: list[Array]) -> list[tuple[Array, float]]:
    """For each input, its mask or else its class with the probability."""
    if is_image(inputs[0]):
        return [
            (np.asarray(p.label), float(p.probabilities[p.label])) if p.mask is None else (p.mask, 0)
            for p in model.predict(inputs)
        ]
    logits = model(np.stack(inputs))
    logits = _core.cat([_core.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits
    return [(np.asarray(shares.argmax(0)), float(shares.max())) for shares in _core.softmax(logits, 1).numpy()]


def _groups(data: Samples) -> Iterator[list[tuple[Array, Array]]]:
    group, size = [], 0
    samples = ahead(data.original, range(len(data)), data.workers if isinstance(data, Lazy) else 0)
    for sample in counted(samples, len(data), "evaluating"):
        group.append(sample)
        if (size := size + sample[0].nbytes) > _BYTES_AT_ONCE or len(group) == 128:
            yield group
            group, size = [], 0
    if group:
        yield group


def assess(model: Model, data: Samples) -> Assessment:
    """Measures what `model.predict` gives. Masks count at their images' own size."""
    names, segments, new_labels = class_names(model), is_segmenter(model), _labels_for(model, data)
    if segments and isinstance(data, Lazy) and data.labels is None:
        data = data.with_classes(names)
    scores, index = _core.Scores(), 0
    mistakes: list[Mistake] = []
    for group in _groups(data):
        for (_, target), (found, share) in zip(group, answers(model, [x for x, _ in group]), strict=True):
            if target.shape != found.shape:
                kinds = "masks" if segments else "one class for each image", "masks" if target.ndim else "classes"
                raise ValueError(f"the model gives {kinds[0]}, but the data has {kinds[1]} of shape {target.shape}")
            label = target if new_labels is None else np.asarray(new_labels[target])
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
    classes = list(map(ClassResult, names, scores.labelled, scores.found, scores.correct))
    return Assessment(result.accuracy, result.mean_iou if segments else None, result.confusion, classes, mistakes)
