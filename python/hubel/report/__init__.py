"""A model's results as one HTML page, which needs no other file and runs no script."""

import os
from collections.abc import Mapping, Sequence
from importlib import resources

from hubel import _core
from hubel._core import Epoch
from hubel.assessment import Assessment, assess
from hubel.data.samples import Samples
from hubel.model import Model
from hubel.report import sections
from hubel.report.curves import curves
from hubel.report.markup import Markup, tag

__all__ = ["write"]


def write(
    path: str | os.PathLike[str],
    model: Model,
    data: Samples,
    history: Sequence[Epoch] = (),
    *,
    title: str = "Hubel report",
    facts: Mapping[str, object] | None = None,
    assessment: Assessment | None = None,
) -> Assessment:
    """Measures the model on the data unless given its `assessment`, and writes the page.

    `history` is what `Trainer.fit` gave, and `facts` are further rows for the page's first table.
    """
    found = assessment or assess(model, data)
    parts = {
        "Training": curves(history, found.mean_iou is not None),
        "Classes": sections.classes(found),
        "Confusion": sections.confusion(found),
        "Worst mistakes": sections.mistakes(data, found) if found.mean_iou is None else None,
        "Masks, the worst first": sections.masks(model, data, found) if found.mean_iou is not None else None,
        "Learned pooling weights": sections.pooling(model),
    }
    head = [
        Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'),
        Markup(
            '<meta http-equiv="Content-Security-Policy" '
            """content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""
        ),
        tag("title", title),
        tag("style", Markup((resources.files(__name__) / "style.css").read_text("utf-8"))),
    ]
    body = [tag("h1", title), sections.summary(found, len(data), facts or {})]
    body += [tag("section", tag("h2", heading), part) for heading, part in parts.items() if part]
    page = tag("html", tag("head", *head), tag("body", *body), lang="en")
    _core.write_file(path, f"<!DOCTYPE html>\n{page}\n".encode())
    return found
