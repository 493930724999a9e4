"""A comparison's results, and their statistics."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Run:
    """One trained network's results on the test set."""

    variant: str
    seed: int
    accuracy: float
    mean_iou: float
    parameters: int
    seconds: float


@dataclass(frozen=True)
class Row:
    """One variant over all seeds. Accuracies are in percent, and differences are from the first variant."""

    variant: str
    accuracies: list[float]
    mean: float
    # The standard deviation; like the interval, it needs two seeds.
    spread: float | None
    difference: float
    # Half the width of the paired difference's 95% confidence interval.
    margin: float | None
    added_parameters: int
    seconds: float


def t_quantile(degrees: int, coverage: float = 0.95) -> float:
    """The bound that holds this share of Student's distribution."""
    # With t = sqrt(degrees) tan(angle), the density is proportional to cos(angle)^(degrees - 1).
    angles = np.linspace(0, math.pi / 2, 20_001)
    density = np.cos((angles[1:] + angles[:-1]) / 2) ** (degrees - 1)
    mass = np.concatenate([[0], np.cumsum(density)]) / density.sum()
    return math.sqrt(degrees) * math.tan(np.interp(coverage, mass, angles))


@dataclass(frozen=True)
class Comparison:
    """Every variant's run for every seed."""

    runs: Sequence[Run]

    def rows(self) -> list[Row]:
        variants: dict[str, list[Run]] = {}
        for run in sorted(self.runs, key=lambda run: run.seed):
            variants.setdefault(run.variant, []).append(run)
        baseline = next(iter(variants.values()))
        rows = []
        for name, runs in variants.items():
            accuracies = 100 * np.array([run.accuracy for run in runs])
            gains = accuracies - [100 * run.accuracy for run in baseline]
            several = len(runs) > 1
            row = Row(
                name,
                accuracies.tolist(),
                float(accuracies.mean()),
                float(accuracies.std(ddof=1)) if several else None,
                float(gains.mean()),
                t_quantile(len(runs) - 1) * float(gains.std(ddof=1)) / math.sqrt(len(runs)) if several else None,
                runs[0].parameters - baseline[0].parameters,
                float(np.mean([run.seconds for run in runs])),
            )
            rows.append(row)
        return rows

    def to_json(self) -> dict[str, Any]:
        return {"variants": [asdict(row) for row in self.rows()], "runs": [asdict(run) for run in self.runs]}

    def table(self, paper: dict[str, float] | None = None) -> str:
        """A Markdown table, with a paper's accuracies beside ours if they are given."""
        lines = [["Variant", "Accuracy, %", "Spread", "Difference (95% interval)", "Added parameters", "Seconds"]]
        for index, row in enumerate(self.rows()):
            interval = (
                ""
                if row.margin is None
                else f" ({row.difference - row.margin:+.2f} to {row.difference + row.margin:+.2f})"
            )
            difference = f"{row.difference:+.2f}{interval}" if index else ""
            spread = "" if row.spread is None else f"{row.spread:.2f}"
            lines.append(
                [row.variant, f"{row.mean:.2f}", spread, difference, f"{row.added_parameters:,}", f"{row.seconds:.0f}"]
            )
        if paper is not None:
            for index, line in enumerate(lines):
                line.insert(1, "Paper, %" if index == 0 else f"{paper[line[0]]:.2f}" if line[0] in paper else "")
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |" for line in lines)

    def __str__(self) -> str:
        return self.table()
