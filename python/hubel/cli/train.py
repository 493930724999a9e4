"""hubel train"""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import hubel as hb
from hubel.cli.datasets import SETS, find_set
from hubel.cli.output import Threads, claim_path, printable, use_threads
from hubel.models import MODELS
from hubel.pooling import POOLS, find_pool


def train(
    data: Annotated[
        str, Argument(help=f"One of {', '.join(SETS)}, or a folder with CIFAR's files.")
    ] = "fashion-sample",
    model: Annotated[str, Option(help=f"One of {', '.join(MODELS)}.")] = "net_a",
    pool: Annotated[str, Option(help=f"One of {', '.join(POOLS)}.")] = "perceptron",
    epochs: Annotated[
        int | None, Option(min=1, help="Passes over the data.", show_default="10; 5 for the sample")
    ] = None,
    batch_size: Annotated[int, Option(min=1, help="Images in each step.")] = 50,
    lr: Annotated[float, Option(min=0, help="The peak of AdamW's one-cycle learning rate.")] = 2e-3,
    weight_decay: Annotated[float, Option(min=0, help="AdamW's weight decay.")] = 0.05,
    augment: Annotated[
        bool, Option(help="Shift the training images, and flip them where that keeps their class.")
    ] = True,
    seed: Annotated[int, Option(help="Fixes the initial weights, the order and the augmentation.")] = 0,
    data_dir: Annotated[Path | None, Option(help="Where the data set's files are, or will be downloaded to.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The model file. If it exists, a number is added.")
    ] = None,
    checkpoint: Annotated[Path | None, Option(help="A folder to save the run in, and to go on from.")] = None,
    threads: Threads = None,
) -> None:
    """Train a network, print its test accuracy and save it. With no arguments, this works offline."""
    use_threads(threads)
    if model not in MODELS:
        raise ValueError(f"unknown model '{model}'; choose from {', '.join(MODELS)}")
    make_pool = find_pool(pool)
    name, folder = find_set(data, data_dir)
    output = output or Path(f"{model}-{name}.hubel")
    _check_writable(output)
    train_set, test_set = SETS[name].load(folder)
    epochs = epochs or SETS[name].epochs

    hb.manual_seed(seed)
    network = MODELS[model](make_pool, len(train_set.classes), train_set.inputs.shape[1:])
    optimizer = hb.optim.AdamW(network.parameters(), lr, weight_decay=weight_decay)
    steps = epochs * hb.Trainer.batches_per_epoch(len(train_set), batch_size)
    trainer = hb.Trainer(
        network,
        optimizer,
        hb.nn.CrossEntropyLoss(label_smoothing=0.1),
        preprocess=train_set.standardise(),
        augment=SETS[name].augment if augment else None,
        schedule=hb.optim.OneCycleLR(optimizer, lr, steps),
    )

    def save(wanted: Path) -> None:
        compiled = hb.compile(network, train_set.inputs[:2], trainer.preprocess, train_set.classes)
        path = claim_path(wanted)
        try:
            compiled.save(path)
        except OSError:
            path.unlink()
            raise
        print(f"saved {printable(str(path))}")

    print(
        f"training {model} with {pool} pooling on {name}: {len(train_set):,} images, {hb.get_num_threads()} threads",
        flush=True,
    )
    try:
        trainer.fit(train_set, epochs=epochs, batch_size=batch_size, checkpoint=checkpoint)
    except KeyboardInterrupt:
        save(output.with_stem(f"{output.stem}-interrupted"))
        raise typer.Exit(130) from None
    save(output)
    print(f"test accuracy {trainer.evaluate(test_set).accuracy:.1%}")


def _check_writable(output: Path) -> None:
    """Fail now, and not after the training."""
    if output.is_dir():
        raise ValueError(f"--output names a file, but '{output}' is a folder")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output.parent).close()
    except OSError as error:
        raise OSError(f"cannot write '{output}': {error.strerror}") from error
