"""The data sets that are known by name, each with its default network and recipe."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hubel import data
from hubel._core import Augment, Preprocess
from hubel.data import Dataset
from hubel.experiments.recipe import Recipe

SHIFT_AND_FLIP = Recipe(augment=Augment(padding=2, flip=True))
SEGMENTATION = Recipe(
    epochs=50,
    batch_size=5,
    lr=4e-3,
    label_smoothing=0,
    augment=Augment(flip=True, scale=(0.5, 1), ratio=(0.8, 1.25), colour=0.08),
)
NORB = Recipe(
    epochs=10,
    batch_size=32,
    lr=3e-3,
    augment=Augment(padding=6, rotation=10, zoom=0.2, repeat_edge=True),
    preprocess=Preprocess(per_image=True),
)


@dataclass(frozen=True)
class KnownSet:
    load: Callable[[Path | None], tuple[Dataset, Dataset]]
    recipe: Recipe
    model: str = "net_a"
    # Patterns of the files or folders by which a folder is known to hold this set.
    signs: tuple[str, ...] = ()


SETS = {
    "fashion-sample": KnownSet(
        lambda _: data.fashion_sample(), Recipe(epochs=5, augment=Augment(padding=1, flip=True))
    ),
    "cifar10": KnownSet(data.cifar10, SHIFT_AND_FLIP, signs=("data_batch_1.bin", "cifar-10-b*")),
    "cifar100": KnownSet(data.cifar100, SHIFT_AND_FLIP, signs=("fine_label_names.txt", "cifar-100-binary*")),
    "mnist": KnownSet(data.mnist, Recipe(augment=Augment(padding=2))),
    "fashion-mnist": KnownSet(data.fashion_mnist, Recipe(augment=Augment(padding=1, flip=True))),
    "smallnorb": KnownSet(data.small_norb, NORB, "lenet_norb", ("smallnorb*",)),
    "voc2012": KnownSet(
        data.voc2012, SEGMENTATION, "net_d", ("VOCdevkit", "VOC2012", "SegmentationClass", "VOCtrainval*")
    ),
}


@dataclass(frozen=True)
class Task:
    """Loaded data, with the defaults that suit it."""

    name: str
    train: Dataset
    test: Dataset
    recipe: Recipe
    model: str


def load_task(given: str, folder: Path | None = None, size: tuple[int, int] | None = None) -> Task:
    """A set by its name and the `folder` with its files, or the set or the own images in the folder `given`."""
    name = given.lower().replace("_", "-").replace("cifar-", "cifar").replace("small-", "small")
    if name == "fashion-sample" and folder is not None:
        raise ValueError(f"--data-dir needs the name of a data set, as in: cifar10 --data-dir {folder}")
    if Path(given).is_dir() and folder is None:
        folder = Path(given)
        found = (
            [name]
            if name in SETS
            else [name for name, known in SETS.items() if any(any(folder.glob(sign)) for sign in known.signs)]
        )
        if len(found) > 1:
            raise ValueError(f"'{given}' holds {' and '.join(found)}; name one, and pass the folder as --data-dir")
        if not found:
            train, test = data.load_folder(folder, size)
            segments = train.targets.ndim > 1
            return Task(
                folder.resolve().name,
                train,
                test,
                *((SEGMENTATION, "net_d") if segments else (SHIFT_AND_FLIP, "net_a")),
            )
        name = found[0]
    if name not in SETS:
        raise ValueError(f"'{given}' is neither a folder nor one of {', '.join(SETS)}")
    if size is not None and name != "voc2012":
        raise ValueError(f"{name} has a size of its own")
    loaded = data.voc2012(folder, size=size) if size else SETS[name].load(folder)
    return Task(name, *loaded, SETS[name].recipe, SETS[name].model)
