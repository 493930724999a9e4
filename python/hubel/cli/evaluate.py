"""hubel eval"""

import csv
import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import hubel as hb
from hubel.assessment import Assessment, assess
from hubel.cli import options
from hubel.cli.hardware import Device, Threads, use_hardware
from hubel.cli.output import check_writable
from hubel.cli.predict import Format
from hubel.cli.sources import Source, open_model
from hubel.experiments.catalogue import load_test_data
from hubel.text import printable, spreadsheet_text


def print_totals(found: Assessment, part: str = "") -> None:
    if found.mean_iou is not None:
        print(f"mean IoU {found.mean_iou:.1%}")
    print(f"{part}accuracy {found.accuracy:.1%}")


def evaluate(
    model: Source,
    data: options.Data,
    held_out: Annotated[
        bool, Option("--held-out", help="Of data with no parts, take the fifth that `hubel train` held out.")
    ] = False,
    form: Annotated[Format, Option("--format", help="csv gives a row for each class.")] = Format.text,
    report: Annotated[Path | None, Option(help="An HTML file to write.")] = None,
    data_dir: options.DataDir = None,
    threads: Threads = None,
    device: Device = "cpu",
) -> None:
    """Measure a saved model on labelled data: on its test or validation part, if it has one."""
    use_hardware(threads, device)
    loaded = open_model(model)
    if report is not None:
        if report.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"--report must end in .html, got '{report}'")
        check_writable(report)
    samples, which = load_test_data(data, data_dir, held_out)
    found = assess(loaded, samples)
    if report is not None:
        hb.report.write(
            report, loaded, samples, title=f"{model.name} on {data}", facts={"data": which}, assessment=found
        )
    rows = [{"class": result.name, "count": result.labelled} | result.shares() for result in found.classes]
    if form is Format.json:
        totals = {"images": len(samples), "accuracy": found.accuracy, "mean_iou": found.mean_iou}
        print(
            json.dumps(
                totals | {"classes": rows, "confusion": None if found.confusion is None else found.confusion.tolist()}
            )
        )
    elif form is Format.csv:
        table = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
        table.writeheader()
        table.writerows(row | {"class": spreadsheet_text(str(row["class"]))} for row in rows)
    else:
        print(f"{len(samples):,} images: {which}")
        _print_classes(found)
        print_totals(found)


def _print_classes(found: Assessment) -> None:
    kinds = ["recall", "precision"] if found.mean_iou is None else ["recall", "precision", "iou"]
    lines = [["class", "images" if found.mean_iou is None else "pixels", *kinds]]
    for result in (result for result in found.classes if result.labelled):
        shares = map(result.shares().get, kinds)
        lines.append(
            [printable(result.name), f"{result.labelled:,}", *("" if s is None else f"{s:.1%}" for s in shares)]
        )
    width = max(len(line[0]) for line in lines)
    for name, *cells in lines:
        print(name.ljust(width), *(cell.rjust(10) for cell in cells))
