"""Pictures of what a network learned. Each function gives a Matplotlib figure; `savefig` writes it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

try:
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch, Rectangle
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("plots need Matplotlib: pip install matplotlib", name=error.name) from error

from hubel import _core, nn
from hubel.assessment import class_names
from hubel.experiments import Comparison
from hubel.images import as_arrays, palette
from hubel.model import Model
from hubel.pooling_layers import learned_windows


def _offsets() -> NDArray[Any]:
    """The (down, right) step of each index in a template: what one tap reads at the centre of 5 x 5 numbered pixels."""
    numbers = np.arange(25)
    images = np.tile(numbers.reshape(5, 5), (25, 1, 1, 1)).astype(np.float32)
    fields = numbers.repeat(25).reshape(25, 5, 5, 1, 1)
    read = _core.c_layer(images, _core.ones(1, 1, 1, 1), fields=fields).numpy()[:, 0, 2, 2]
    return np.stack([read // 5 - 2, read % 5 - 2], 1).astype(int)


def _text(words: str) -> str:
    """A dollar sign would start a formula."""
    return words.replace("$", r"\$")


def _grid(rows: int, columns: int, side: float) -> tuple[Figure, Any]:
    figure = Figure(figsize=(side * columns + 0.6, side * rows + 0.4), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False)
    for ax in axes.flat:
        ax.set_axis_off()
    return figure, axes


def pooling_weights(network: nn.Module) -> Figure:
    """A row for each perceptron layer, with its first 16 perceptrons: red is positive and blue is negative."""
    if not (rows := learned_windows(network)):
        raise ValueError("this network has no perceptron layer")
    figure, axes = _grid(len(rows), max(map(len, rows.values())), 1.3)
    for line, (path, units) in zip(axes, rows.items(), strict=True):
        reach = np.abs(units).max() or 1
        line[0].set_title(_text(path), loc="left", fontsize=9)
        for ax, unit in zip(line, units, strict=False):
            ax.imshow(unit, cmap="RdBu_r", vmin=-1.5 * reach, vmax=1.5 * reach)
            for (y, x), value in np.ndenumerate(unit) if unit.size <= 9 else ():
                ax.text(x, y, f"{value:.2f}", ha="center", va="center", fontsize=8)
    return figure


def templates(layer: nn.Module, count: int = 6) -> Figure:
    """A C-layer's first templates: an arrow leads from each tap of the square field to where it reads."""
    if getattr(layer, "templates", None) is None:
        raise ValueError("this layer has no dynamic fields")
    bank = layer.templates.numpy()[:count]
    figure, axes = _grid(1, len(bank), 2)
    height, width = bank.shape[1:]
    rows, columns = np.mgrid[:height, :width]
    for ax, steps in zip(axes[0], _offsets()[bank], strict=True):
        down, right = steps.transpose(2, 0, 1)
        ax.add_patch(Rectangle((-0.5, -0.5), width, height, color="0.92", zorder=0))
        ax.scatter(columns + right, rows + down, s=18, color="tab:red")
        ax.quiver(columns, rows, right, down, angles="xy", scale_units="xy", scale=1, width=0.008, minlength=0)
        ax.set(xlim=(-2.5, width + 1.5), ylim=(height + 1.5, -2.5), aspect="equal")
    return figure


def masks(model: Model, images: Any, truths: Sequence[ArrayLike] | None = None) -> Figure:
    """Each image, its predicted mask and, if given, its true one. Labels that name no class are white."""
    pixels = list(as_arrays(images, model.inputs[0].shape[1]))
    predicted = [prediction.mask for prediction in model.predict(pixels)]
    if not predicted or predicted[0] is None:
        raise ValueError("expected a segmenter and at least one image")
    names = class_names(model)
    colours = palette(len(names)) / 255
    lines: list[Sequence[Any]] = [predicted] if truths is None else [predicted, list(truths)]
    figure, axes = _grid(1 + len(lines), len(pixels), 2.4)
    shown: set[int] = set()
    for ax, image in zip(axes[0], pixels, strict=True):
        ax.imshow(image[..., :3] if image.shape[2] > 2 else image[..., 0], cmap="gray")
    for row, line, title in zip(axes[1:], lines, ("predicted", "true"), strict=False):
        row[0].set_title(title, loc="left", fontsize=9)
        for ax, mask in zip(row, map(np.asarray, line), strict=True):
            labels = np.where((mask >= 0) & (mask < len(names)), mask, len(names))
            ax.imshow(colours[labels], interpolation="nearest")
            shown.update(labels[labels < len(names)].tolist())
    patches = [Patch(color=colours[label]) for label in sorted(shown)]
    figure.legend(patches, [_text(names[label]) for label in sorted(shown)], loc="outside right upper", fontsize=8)
    return figure


def comparison(results: Comparison) -> Figure:
    """Each run's accuracy, and each variant's paired difference from the first with its 95% interval."""
    rows = results.rows()
    figure = Figure(figsize=(9, 1.2 + 0.35 * len(rows)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True, squeeze=False)[0]
    for place, row in enumerate(rows):
        left.plot(row.accuracies, [place] * len(row.accuracies), "o", color="tab:blue", alpha=0.5)
        left.plot(row.mean, place, "|", color="black", markersize=14)
        right.errorbar(row.difference, place, xerr=row.margin, fmt="o", color="tab:red", capsize=3)
    left.set_yticks(range(len(rows)), [_text(row.variant) for row in rows])
    left.set(xlabel="test accuracy of each seed, %", ylim=(len(rows) - 0.5, -0.5))
    right.axvline(0, color="0.6", zorder=0)
    right.set_xlabel(_text(f"difference from {rows[0].variant}, in points"))
    return figure
