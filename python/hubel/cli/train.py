"""hubel train"""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from typer import Option

import hubel as hb
from hubel.cli import networks, options
from hubel.cli.evaluate import print_totals
from hubel.cli.hardware import Device, Threads, use_hardware
from hubel.cli.output import check_writable, save_new
from hubel.cli.runs import REPORT, run_folder
from hubel.experiments.catalogue import SETS, Task, load_task
from hubel.logs import METRICS, writes_events
from hubel.pooling import POOLS, find_pool
from hubel.settings import with_changes
from hubel.text import printable


def _in(panel: str, words: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=words, rich_help_panel=panel, **settings)


def train(
    data: options.Data = "fashion-sample",
    model: options.ModelName = None,
    pretrained: Annotated[
        bool, Option("--pretrained", help="Fine-tune ImageNet weights, by default resnet18's.")
    ] = False,
    pool: Annotated[str | None, Option(help=f"One of {', '.join(POOLS)}.", show_default="the model's own")] = None,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = None,
    lr: options.Rate = None,
    size: options.ImageSize = None,
    seed: Annotated[int, Option(help="Fixes the initial weights, the order and the augmentation.")] = 0,
    weight_decay: Annotated[float | None, _in("Recipe", "AdamW's weight decay.", min=0, show_default="0.05")] = None,
    augment: Annotated[bool, _in("Recipe", "Change the training images at random, as suits the data.")] = True,
    flip: Annotated[bool, _in("Recipe", "Let that mirror them, which does not suit text or arrows.")] = True,
    cutout: Annotated[int, _in("Recipe", "Blank a square of this side in each image.", min=0)] = 0,
    mixup: Annotated[float, _in("Recipe", "Blend pairs of images; 0.2 is usual.", min=0)] = 0,
    accumulate: Annotated[int, _in("Recipe", "Take one step for this many batches.", min=1)] = 1,
    average: Annotated[float, _in("Recipe", "Keep a moving average of the weights, with a decay such as 0.99.")] = 0,
    keep_best: Annotated[bool, _in("Recipe", "Save the epoch that validates best.", "--keep-best")] = False,
    patience: Annotated[int | None, _in("Recipe", "Also stop after this many epochs with none better.", min=1)] = None,
    data_dir: options.DataDir = None,
    stream: Annotated[
        bool | None, Option(help="Read your images anew in each epoch.", show_default="past 1 GiB")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The model file. If it exists, a number is added.")
    ] = None,
    checkpoint: Annotated[
        Path | None,
        Option(help="The run's folder, which then keeps its last checkpoint.", show_default="beside the model"),
    ] = None,
    threads: Threads = None,
    device: Device = "cpu",
) -> None:
    """Train a network, save it with a report, and print its test accuracy. The same command resumes."""
    hardware = use_hardware(threads, device)
    # Connected first, so that the others learn of any rank's failure.
    hb.mpi.world()
    if pool is not None:
        find_pool(pool)
    model = model or ("resnet18" if pretrained else None)
    sides = options.parse_size(size)
    has_own_size = model is not None and model not in hb.models.MODELS and data in SETS
    task = load_task(data, data_dir, None if has_own_size else sides, stream)
    model = model or task.model
    hb.manual_seed(seed)
    choices = ({"pool": pool} if pool else {}) | ({"pretrained": True} if pretrained else {})
    network, task = networks.network_for(task, model, sides, **choices)

    keep_best = keep_best or patience is not None
    if keep_best and task.validation is None:
        # The test set must not choose the weights that it then judges.
        rest, held_out = task.train.split(0.1)
        task = replace(task, train=rest, validation=held_out)
    changes = with_changes(task.recipe.augment if augment else hb.Augment(), cutout=cutout, mixup=mixup)
    changes = changes if flip else with_changes(changes, flip=False, alternate=False)
    recipe = options.adjusted(
        task.recipe, epochs=epochs, batch_size=batch_size, lr=lr, weight_decay=weight_decay, augment=changes
    )
    output = output or Path(f"{networks.short_name(model)}-{task.name}.hubel")
    leads = hb.mpi.rank() == 0
    if leads:
        check_writable(output)
    trainer = recipe.trainer(network, task.train, accumulate)

    what = f"{'pretrained ' * pretrained}{model}{f' with {pool} pooling' if pool else ''} on {task.name}"
    shape = networks.input_shape(task, recipe)
    sides_shown, step_size = " x ".join(map(str, shape[1:] or shape)), recipe.batch_size * accumulate
    facts = {
        "data": f"{len(task.train):,} images of {sides_shown} in {len(task.train.classes):,} classes",
        "recipe": f"{recipe.epochs} epochs in batches of {step_size}, at a rate of up to {recipe.lr:g}",
        "augmentation": recipe.augment,
        "hardware": hardware,
    }
    if leads:
        print(printable(f"training {what}: {facts['data']}, {hardware}"), flush=True)
    with run_folder(checkpoint, output) if leads else nullcontext(None) as folder:
        try:
            history = trainer.fit(
                task.train,
                task.test if task.validation is None else task.validation,
                epochs=recipe.epochs,
                batch_size=recipe.batch_size,
                accumulate=accumulate,
                average=average,
                keep_best=keep_best,
                patience=patience,
                watch="mean_iou" if task.has_masks else "accuracy",
                checkpoint=folder,
                settings={"seed": seed, "model": networks.identity(model), "use of --pretrained": pretrained},
                log=folder,
            )
        except KeyboardInterrupt:
            if leads:
                _save(_compiled(trainer, task, shape), output.with_stem(f"{output.stem}-interrupted"))
                print("the same command goes on from here")
            raise typer.Exit(130) from None
        if folder is None:
            return
        trained = _compiled(trainer, task, shape)
        try:
            found = hb.report.write(folder / REPORT, trained, task.test, history, title=what, facts=facts)
            events = "" if writes_events() else "; with tensorboardX installed, also TensorBoard's events"
            print(printable(f"wrote {folder / REPORT} and {METRICS}{events}"))
        finally:
            _save(trained, output)
    print_totals(found, "test ")


def _compiled(trainer: hb.Trainer, task: Task, shape: tuple[int, ...]) -> hb.Model:
    steps = trainer.preprocess
    if len(shape) == 3 and (task.has_masks or not steps.size):
        # A segmenter would otherwise take images at any scale, and it has learned one.
        steps = networks.with_size(steps, shape[1:])
    if task.train[0][0].dtype != np.uint8:
        print("the inputs were floats: call the model on the same kind, since `predict` would give it pixel / 255")
    return hb.compile(trainer.network, np.zeros((2, *shape), np.float32), steps, task.train.classes)


def _save(model: hb.Model, wanted: Path) -> None:
    print(printable(f"saved {save_new(wanted, model.to_bytes())}"))
