"""Labels that follow class names from one list of classes to another."""

from collections.abc import Sequence

import numpy as np

from hubel.data.samples import Array, Samples, are_numbered

TRAINING_DATA = "the training data's"


def places_in(data: Samples, names: Sequence[str], owner: str = TRAINING_DATA) -> Array | None:
    """For each of the data's labels, its class's place among the `owner`'s names. None if labels keep their numbers."""
    own, names = [*map(str, data.classes)], [*map(str, names)]
    if not names or not len(data) or names[: len(own)] == own:
        return None
    # Numbers that stand in for names say nothing against real names.
    if are_numbered(own) and not set(own) & set(names):
        return None
    target = data.original(0)[1] if data.labels is None else np.zeros(())
    if target.ndim == 2 and (are_numbered(own) or are_numbered(names) or own[: len(names)] == names):
        return None
    if target.ndim != 2 and target.size > 1:
        raise ValueError(
            f"the data's classes differ from {owner}, but its targets of shape {target.shape} are no labels"
        )
    found = {name: place for place, name in enumerate(names)}
    for label in range(len(own)) if data.labels is None else np.unique(data.labels).astype(int).tolist():
        # Labels that neither side names are void, or else a loss or a measurement refuses them.
        if label == data.void or not 0 <= label < max(len(own), len(names)):
            continue
        if label >= len(own):
            raise ValueError(f"the data has the label {label}, but names {len(own)} classes")
        if own[label] not in found:
            raise ValueError(f"the data has the class '{own[label]}', which is none of {owner} {len(names)}")
        if found[own[label]] == data.void:
            raise ValueError(f"the class '{own[label]}' would get the label {data.void}, which the data has for void")
    return np.array([found.get(name, 0) for name in own])


def relabelled(labels: Array, places: Array | None, void: int | None) -> Array:
    """Void stays, as do other labels that name no class, such as those that a loss ignores."""
    if places is None:
        return labels
    names_a_class = (labels >= 0) & (labels < len(places)) & (labels != void)
    narrow = places.astype(np.min_scalar_type(places.max()))
    return np.where(names_a_class, narrow[np.where(names_a_class, labels, 0).astype(int)], labels)
