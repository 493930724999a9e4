"""The data sets that the command line knows, and how each is trained by default."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hubel import Augment, data
from hubel.data import Dataset


@dataclass(frozen=True)
class KnownSet:
    load: Callable[[Path | None], tuple[Dataset, Dataset]]
    augment: Augment
    epochs: int = 10
    # Files or folders by which a folder is known to hold this set.
    signs: tuple[str, ...] = ()


_SHIFT_AND_FLIP = Augment(padding=2, flip=True)
SETS = {
    "fashion-sample": KnownSet(lambda _: data.fashion_sample(), Augment(padding=1, flip=True), epochs=5),
    "cifar10": KnownSet(
        data.cifar10, _SHIFT_AND_FLIP, signs=("data_batch_1.bin", "cifar-10-batches-bin", "cifar-10-binary.tar.gz")
    ),
    "cifar100": KnownSet(
        data.cifar100, _SHIFT_AND_FLIP, signs=("fine_label_names.txt", "cifar-100-binary", "cifar-100-binary.tar.gz")
    ),
    "mnist": KnownSet(data.mnist, Augment(padding=2)),
    "fashion-mnist": KnownSet(data.fashion_mnist, Augment(padding=1, flip=True)),
}


def find_set(given: str, folder: Path | None) -> tuple[str, Path | None]:
    """The name of the set that a name or a folder stands for, and where its files are."""
    name = given.lower().replace("_", "-").replace("cifar-", "cifar")
    if name in SETS:
        if folder is not None and name == "fashion-sample":
            raise ValueError(f"--data-dir needs the name of a data set, as in: hubel train cifar10 --data-dir {folder}")
        return name, folder or (Path(given) if Path(given).is_dir() else None)
    if not Path(given).is_dir():
        raise ValueError(f"'{given}' is neither a folder nor one of {', '.join(SETS)}")
    found = [name for name, known in SETS.items() if any(Path(given, sign).exists() for sign in known.signs)]
    if len(found) != 1:
        holds = f"holds {' and '.join(found)}" if found else "does not show which data set it holds"
        raise ValueError(f"'{given}' {holds}; name one of {', '.join(SETS)}, and pass the folder as --data-dir")
    return found[0], Path(given)
