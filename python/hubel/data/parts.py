"""The training, validation and test parts of a user's data."""

from collections.abc import Mapping

from hubel.data.samples import Samples

# What folders, tables and arrays call each part.
PART_NAMES = (
    dict.fromkeys(("train", "training"), "train")
    | dict.fromkeys(("val", "valid", "validation", "dev"), "validation")
    | dict.fromkeys(("test", "testing"), "test")
)


class Parts[Kind: Samples]:
    """`test` is the only held-out part, or else a fixed fifth. `validation` is None unless there are two."""

    def __init__(self, found: Mapping[str, Kind]) -> None:
        held_out = [found[name] for name in ("validation", "test") if name in found]
        self.train, self.test = (found["train"], held_out[-1]) if held_out else found["train"].split()
        self.validation = held_out[0] if len(held_out) == 2 else None
