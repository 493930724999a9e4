"""The report's tables and pictures."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from hubel.assessment import Assessment, answers, labelled_for
from hubel.data.samples import Array, Samples, is_image
from hubel.images import palette
from hubel.model import Model
from hubel.pooling_layers import learned_windows
from hubel.report.markup import Markup, picture, table, tag

_MOST_ROWS, _MOST_CONFUSED, _MOST_MASKS = 200, 30, 6


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def summary(found: Assessment, samples: int, facts: Mapping[str, object]) -> Markup:
    figures = (
        {"accuracy": found.accuracy}
        if found.mean_iou is None
        else {"of the pixels right": found.accuracy, "mean IoU": found.mean_iou}
    )
    cards = [tag("p", tag("b", _percent(share)), f" {name}") for name, share in figures.items()]
    cards.append(tag("p", tag("b", f"{samples:,}"), " images measured"))
    return tag("header", tag("div", *cards, class_="cards"), table([], facts.items()))


def classes(found: Assessment) -> Markup:
    present = [result for result in found.classes if result.labelled or result.found]
    shown = (
        present if len(present) <= _MOST_ROWS else sorted(present, key=lambda r: r.correct - r.labelled)[:_MOST_ROWS]
    )
    headings = (
        ["Class", "Images", "Recall", "Precision"]
        if found.mean_iou is None
        else ["Class", "Pixels", "Recall", "Precision", "IoU"]
    )
    rows = ([r.name, f"{r.labelled:,}", *map(_percent, r.shares().values())][: len(headings)] for r in shown)
    note = [tag("p", f"The {len(shown)} of {len(present):,} classes with the most mistakes.")] * (
        len(shown) < len(present)
    )
    return tag("div", *note, table(headings, rows), class_="figures")


def confusion(found: Assessment) -> Markup | None:
    if (counts := found.confusion) is None:
        return None
    present = np.flatnonzero(counts.sum(0) + counts.sum(1))
    errors = (counts.sum(0) + counts.sum(1) - 2 * counts.diagonal())[present]
    shown = np.sort(present[np.argsort(-errors, kind="stable")[:_MOST_CONFUSED]])
    names = [found.classes[label].name for label in shown]
    rows = [tag("tr", tag("td"), *(tag("th", tag("span", name, title=name)) for name in names))]
    for label, name in zip(shown, names, strict=True):
        cells = []
        for other in shown:
            count, share = counts[label, other], counts[label, other] / max(counts[label].sum(), 1)
            hue = "70,140,230" if other == label else "235,90,70"
            words = (count or "") if found.mean_iou is None else f"{share:.0%}" if share >= 0.005 else ""
            cells.append(tag("td", words, style=f"background:rgba({hue},{0.8 * share**0.5:.2f})", title=f"{count:,}"))
        rows.append(tag("tr", tag("th", name, title=name), *cells))
    note = "Rows are the true classes, and columns the predicted ones."
    if len(shown) < len(present):
        note += f" These are the {len(shown)} most confused of {len(present):,}."
    return tag("div", tag("p", note), tag("div", tag("table", *rows, class_="confusion"), class_="scrolls"))


def _image(x: Array, words: str, side: int) -> Markup:
    if x.ndim != 3:
        return Markup()
    if not is_image(x):
        values = np.nan_to_num(x.transpose(1, 2, 0).astype(np.float64))
        x = (255 * (values - values.min()) / (np.ptp(values) or 1)).astype(np.uint8)
    return picture(Image.fromarray(x[..., :3] if x.shape[2] > 2 else x[..., 0]), words, side)


def mistakes(data: Samples, found: Assessment) -> Markup:
    figures = []
    for mistake in found.mistakes:
        name = data.name_of(mistake.index)
        lines = (
            tag("b", f"{mistake.found} {mistake.severity:.0%}"),
            tag("span", f"labelled {mistake.label}"),
            tag("small", name),
        )
        figures.append(tag("figure", _image(data.original(mistake.index)[0], name, 192), tag("figcaption", *lines)))
    if not figures:
        return tag("p", "There are none.")
    note = tag("p", "The wrong answers that the model was surest of. Wrong labels in the data often show here.")
    return tag("div", note, tag("div", *figures, class_="mistakes"))


def masks(model: Model, data: Samples, found: Assessment) -> Markup:
    count, data = len(found.classes), labelled_for(model, data)
    colours = palette(count)
    worst = [mistake.index for mistake in found.mistakes[: _MOST_MASKS // 2]]
    others = np.linspace(0, len(data) - 1, _MOST_MASKS - len(worst)).astype(int).tolist()
    rows, seen = [], set()
    for index in dict.fromkeys(worst + others):
        x, truth = data.original(index)
        predicted, counts = answers(model, [x])[0][0], truth != data.void
        pictures = {"image": _image(x, data.name_of(index), 320)}
        for name, mask in (("predicted", predicted), ("true", np.where(counts, truth.astype(int), count))):
            pictures[name] = picture(Image.fromarray(colours[mask]), name, 320, exact=True)
            seen.update(np.unique(mask).tolist())
        right = (predicted == truth)[counts].sum() / max(counts.sum(), 1)
        captions = data.name_of(index), f"predicted: {right:.1%} right", "true"
        rows += [
            tag("figure", image, tag("figcaption", words))
            for image, words in zip(pictures.values(), captions, strict=True)
        ]
    legend = [
        tag(
            "span",
            tag("i", style=f"background:rgb{tuple(colours[label].tolist())}"),
            found.classes[label].name if label < count else "void",
        )
        for label in sorted(seen)
    ]
    return tag("div", tag("p", *legend, class_="legend"), tag("div", *rows, class_="masks"))


def pooling(model: Model) -> Markup | None:
    rows = []
    for path, units in learned_windows(model.to_module()).items():
        reach = np.abs(units).max() or 1

        def cell(value: float, reach: float = reach, labelled: bool = units[0].size <= 16) -> Markup:
            colour = f"background:rgba({'235,90,70' if value > 0 else '70,140,230'},{0.8 * abs(value) / reach:.2f})"
            return tag("td", f"{value:.2f}" if labelled else "", style=colour, title=f"{value:.4f}")

        grids = [tag("table", *(tag("tr", *map(cell, row)) for row in unit)) for unit in units]
        rows.append(tag("div", tag("h3", f"Layer {path}"), tag("div", *grids, class_="windows")))
    note = tag("p", "Each grid is one perceptron's window: red is positive and blue is negative.")
    return tag("div", note, *rows) if rows else None
