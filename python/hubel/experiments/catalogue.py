"""The data sets that are known by name, each with its default network and recipe."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from hubel import data
from hubel._core import Augment, Preprocess
from hubel.data import Dataset, Samples
from hubel.data.folders import has_labelled_images
from hubel.data.lazy import Lazy, within_area
from hubel.data.opening import find_parts
from hubel.data.parts import Parts
from hubel.data.samples import Size
from hubel.experiments.recipe import Recipe
from hubel.user_code import function_named

SHIFT_AND_FLIP = Recipe(augment=Augment(padding=2, flip=True))
SEGMENTATION = Recipe(
    epochs=50,
    batch_size=5,
    lr=4e-3,
    label_smoothing=0,
    augment=Augment(flip=True, scale=(0.5, 1), ratio=(0.8, 1.25), colour=0.08),
)
FINE_TUNING = Recipe(epochs=5, batch_size=32, lr=1e-3, augment=Augment(flip=True, scale=(0.6, 1), ratio=(0.8, 1.25)))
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
    """Data, with the defaults that suit it."""

    name: str
    train: Samples
    test: Samples
    recipe: Recipe
    model: str
    # A third part, if the data comes with one.
    validation: Samples | None = None

    @property
    def has_masks(self) -> bool:
        return self.train.labels is None

    def changed(self, change: Callable[[Samples], Samples]) -> Task:
        validation = None if self.validation is None else change(self.validation)
        return replace(self, train=change(self.train), test=change(self.test), validation=validation)


def for_own_data(recipe: Recipe, samples: int, seen: int, epochs: tuple[int, int]) -> Recipe:
    """A small set gets smaller batches, and as many epochs within the range as show it `seen` samples."""
    return replace(
        recipe,
        epochs=min(max(round(seen / samples), epochs[0]), epochs[1]),
        batch_size=min(recipe.batch_size, max(8, samples // 16)),
    )


def _own_task(name: str, source: Any, size: Size | None, stream: bool | None) -> Task:
    parts = data.open_data(source, stream)
    has_masks = parts.train.labels is None
    recipe, model, seen, area = (
        (SEGMENTATION, "net_d", 20_000, 256**2) if has_masks else (SHIFT_AND_FLIP, "net_a", 100_000, 64**2)
    )
    if parts.train[0][0].dtype != np.uint8:
        recipe = replace(recipe, augment=Augment(flip=True), preprocess=Preprocess())
    elif size is None:
        # Both networks need a few pixels after their last pooling.
        height, width = (max(side, 32 if has_masks else 4) for side in within_area(parts.train.usual_size, area))
        size = height, width
    task = Task(
        name, parts.train, parts.test, for_own_data(recipe, len(parts.train), seen, (10, 50)), model, parts.validation
    )
    return task.changed(lambda part: cast("Lazy", part).resized(size, parts.train.channels))


def _identify(given: str, folder: Path | None) -> tuple[str, Any]:
    """A known set's name and the folder with its files; or else "" and the user's data."""
    name = given.lower().replace("_", "-").replace("cifar-", "cifar").replace("small-", "small")
    if folder is not None and (name == "fashion-sample" or name not in SETS):
        raise ValueError(f"--data-dir needs the name of a data set, as in: cifar10 --data-dir {folder}")
    if folder is None and Path(given).is_dir():
        path = Path(given)
        found = [name for name, known in SETS.items() if any(any(path.glob(sign)) for sign in known.signs)]
        if name in SETS and not found and has_labelled_images(path):
            return "", path
        if len(found) > 1 and name not in SETS:
            raise ValueError(f"'{given}' holds {' and '.join(found)}; name one, and pass the folder as --data-dir")
        return name if name in SETS else "".join(found), path
    if name in SETS:
        return name, folder
    if function := function_named(given):
        return "", function()
    if not Path(given).is_file():
        raise ValueError(f"'{given}' is neither a file, a folder nor one of {', '.join(SETS)}")
    return "", Path(given)


def load_task(given: str, folder: Path | None = None, size: Size | None = None, stream: bool | None = None) -> Task:
    """A set by its name and the `folder` with its files, or what the path or the module:function `given` holds."""
    name, source = _identify(given, folder)
    if not name:
        is_path = isinstance(source, Path)
        title = (source.resolve().name if source.is_dir() else source.stem) if is_path else given.rsplit(":", 1)[-1]
        return _own_task(title, source, size, stream)
    if size is not None and name != "voc2012":
        raise ValueError(f"{name} has a size of its own")
    loaded = data.voc2012(source, size=size) if size else SETS[name].load(source)
    return Task(name, *loaded, SETS[name].recipe, SETS[name].model)


def load_test_data(given: str, folder: Path | None, held_out: bool) -> tuple[Samples, str]:
    """What to measure a model on, and words for it."""
    name, source = _identify(given, folder)
    if name:
        return SETS[name].load(source)[1], "the test part"
    parts = find_parts(source)
    for part in ("test", "validation"):
        if part in parts:
            return parts[part], f"the {part} part"
    if held_out:
        return Parts(parts).test, "the held-out fifth"
    return parts["train"], "all of them; --held-out leaves out those that `hubel train` learned"
