"""A run's curves, as SVG."""

import math
from collections.abc import Sequence

from hubel._core import Epoch
from hubel.logs import metrics_of
from hubel.report.markup import Markup, tag

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 310, 10, 180
# Each chart's title and the format of its values, with its metrics and their names.
_CHARTS = (
    ("Loss", "{:.3g}", {"loss": "training", "validation_loss": "held out"}),
    ("Held-out score", "{:.1%}", {"validation_accuracy": "accuracy", "validation_mean_iou": "mean IoU"}),
    ("Learning rate", "{:.2g}", {"lr": "at the epoch's end"}),
)


def _ticks(low: float, high: float, least_step: float = 0) -> list[float]:
    """A few round numbers that enclose the range."""
    wanted = max((high - low) / 4, least_step) or abs(high) / 10 or 1
    unit = 10 ** math.floor(math.log10(wanted))
    step = next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= wanted)
    first = math.floor(low / step)
    return [step * count for count in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _chart(title: str, form: str, lines: dict[str, dict[int, float]], epochs: int) -> Markup:
    values = [value for line in lines.values() for value in line.values()]
    levels = _ticks(min(values), max(values))

    def x(epoch: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (epoch - 0.5) / epochs, 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - levels[0]) / (levels[-1] - levels[0]), 1)

    marks = [tag("text", "epoch", x=(_LEFT + _RIGHT) // 2, y=_BOTTOM + 32, text_anchor="middle")]
    for level in levels:
        marks.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=y(level), y2=y(level)))
        marks.append(tag("text", form.format(level), x=_LEFT - 6, y=y(level) + 4, text_anchor="end"))
    for epoch in (tick for tick in _ticks(1, epochs, 1) if 1 <= tick <= epochs):
        marks.append(tag("text", round(epoch), x=x(epoch), y=_BOTTOM + 16, text_anchor="middle"))
    for number, line in enumerate(lines.values()):
        points = [
            tag("circle", tag("title", f"epoch {epoch}: {form.format(value)}"), cx=x(epoch), cy=y(value), r=2.5)
            for epoch, value in (line.items() if epochs <= 60 else ())
        ]
        path = tag("polyline", points=" ".join(f"{x(epoch)},{y(value)}" for epoch, value in line.items()))
        marks.append(tag("g", path, *points, class_=f"series-{number}"))
    legend = [tag("span", f" ● {name}", class_=f"series-{number}") for number, name in enumerate(lines)]
    drawing = tag("svg", *marks, viewBox=f"0 0 320 {_BOTTOM + 38}", role="img", aria_label=title)
    return tag("figure", tag("figcaption", tag("b", title), *legend), drawing)


def curves(history: Sequence[Epoch], shows_iou: bool) -> Markup | None:
    rows = {epoch.number: metrics_of(epoch) for epoch in history}
    charts = []
    for title, form, names in _CHARTS:
        lines = {
            name: {number: row[key] for number, row in rows.items() if math.isfinite(row.get(key, math.nan))}
            for key, name in names.items()
            if shows_iou or not key.endswith("iou")
        }
        if lines := {name: line for name, line in lines.items() if line}:
            charts.append(_chart(title, form, lines, max(rows)))
    return tag("div", *charts, class_="charts") if charts else None
