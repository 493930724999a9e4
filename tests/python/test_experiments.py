"""Comparisons: their fairness, statistics and resuming; the papers' tables; the plots."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from oracle import assert_same_state
from test_cli import hubel
from test_data import save, write_cifar, write_norb, write_voc
from test_fit import bright_halves

import hubel as hb
from hubel import experiments, nn, plots
from hubel.cli.hardware import use_hardware
from hubel.cli.networks import network_maker
from hubel.experiments import Comparison, Recipe, Run
from hubel.experiments.catalogue import load_task
from hubel.experiments.papers import EXPERIMENTS
from hubel.experiments.results import t_quantile
from hubel.settings import with_changes

RECIPE = Recipe(epochs=3, batch_size=16, lr=0.02, augment=hb.Augment(1, flip=True))


def network(pool):
    return lambda: nn.Sequential(nn.Conv2d(3, 4, 3), pool(), nn.Flatten(), nn.Linear(36, 2))


def test_variants_start_from_the_same_weights():
    variants = {pool: lambda pool=pool: hb.models.net_c(pool, init="pattern") for pool in ("max", "strided", "nn-4-1")}
    first, *others = experiments.paired_networks(variants, 1).values()
    for other in others:
        assert_same_state({key: other.state_dict()[key] for key in first.state_dict()}, first.state_dict())
    assert (experiments.paired_networks(variants, 2)["max"][0].weight.numpy() != first[0].weight.numpy()).all()


def test_variants_see_the_same_batches_whatever_they_draw():
    made = []

    class Drawing(nn.AvgPool2d):
        def forward(self, x):
            return super().forward(x) + 0 * hb.rand(1)

    def keeping(make):
        return lambda: made.append(make()) or made[-1]

    variants = {"plain": keeping(network(lambda: nn.AvgPool2d(2))), "drawing": keeping(network(lambda: Drawing(2)))}
    experiments.compare(variants, bright_halves(), bright_halves(20), RECIPE, seeds=[0], progress=False)
    assert_same_state(made[0].state_dict(), made[1].state_dict())


def test_an_interrupted_comparison_goes_on_where_it_stopped(tmp_path, monkeypatch):
    variants = {"max": network(lambda: nn.MaxPool2d(2)), "stochastic": network(nn.StochasticPool)}
    noisy = hb.data.Dataset(np.random.default_rng(0).integers(0, 256, (500, 3, 8, 8), np.uint8), np.arange(500) % 2)
    steps = []

    def count_steps(self, *progress):
        steps.append(progress)
        if len(steps) == 30:
            raise KeyboardInterrupt

    def run(folder, recipe=RECIPE):
        results = experiments.compare(variants, bright_halves(), noisy, recipe, [0, 1], folder)
        return [row.accuracies for row in results.rows()]

    expected = run(None)
    monkeypatch.setattr("hubel.progress.TrainingProgress.show_step", count_steps)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path)
    assert (run(tmp_path), run(tmp_path), len(steps)) == (expected, expected, 4 * 12)
    run(tmp_path, Recipe(epochs=1, batch_size=65))
    assert len(steps) == 4 * 12 + 4


@pytest.mark.parametrize(
    "make",
    [
        lambda: ThreadPoolExecutor(3),
        lambda: ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), use_hardware, (2, "cpu")),
    ],
    ids=["threads", "processes"],
)
def test_an_executor_gives_the_same_runs(make, tmp_path):
    variants = {"max": network(lambda: nn.MaxPool2d(2)), "stochastic": network(nn.StochasticPool)}
    noisy = hb.data.Dataset(np.random.default_rng(0).integers(0, 256, (500, 3, 8, 8), np.uint8), np.arange(500) % 2)
    expected = experiments.compare(variants, noisy, noisy, Recipe(1, 10), [0, 1], progress=False)
    with make() as executor:
        found = experiments.compare(variants, noisy, noisy, Recipe(1, 10), [0, 1], tmp_path, executor=executor)
    assert [row.accuracies for row in found.rows()] == [row.accuracies for row in expected.rows()]
    assert len(list(tmp_path.glob("runs/*.json"))) == 4


def test_square_fields_are_square(tmp_path):
    write_norb(tmp_path)
    task = load_task("smallnorb", tmp_path)
    square, dynamic = (
        network_maker(task, "lenet_norb", task.recipe, **EXPERIMENTS["nemkov"].variants[name][0])()
        for name in ("square 111", "dynamic 111")
    )
    assert ("0.templates" in square.state_dict(), "0.templates" in dynamic.state_dict()) == (False, True)
    variants = ["--variant", "plain: order=1 fields=None", "--variant", "both:", "--jobs", 2]
    output = hubel("compare", "smallnorb", "--data-dir", ".", *variants, "--epochs", 1, "--seeds", 1, cwd=tmp_path)
    added = [int(line.split("|")[5].replace(",", "")) for line in output.splitlines()[2:4]]
    assert added[0] == 0 < added[1]


def test_statistics():
    np.testing.assert_allclose(
        [t_quantile(degrees) for degrees in (1, 2, 14, 1000)], [12.706, 4.303, 2.145, 1.962], atol=1e-3
    )
    scores = {"a": [0.80, 0.90, 0.70], "b": [0.81, 0.92, 0.73]}
    results = Comparison([Run(name, seed, scores[name][seed], 0, ord(name), 2) for seed in range(3) for name in scores])
    row = results.rows()[1]
    np.testing.assert_allclose(
        [row.mean, row.spread, row.difference, row.margin], [82, 9.5394, 2, 4.3027 / 3**0.5], rtol=1e-4
    )
    assert [cell.strip() for cell in str(results).splitlines()[-1].split("|")[1:-1]] == [
        "b",
        "82.00",
        "9.54",
        "+2.00 (-0.48 to +4.48)",
        "1",
        "2",
    ]


@pytest.mark.parametrize("name", EXPERIMENTS)
@pytest.mark.parametrize("budget", [[], ["--full"]], ids=["short", "full"])
def test_every_table_runs_on_tiny_data(name, budget, tmp_path):
    experiment = EXPERIMENTS[name]
    writers = {"smallnorb": write_norb, "voc2012": write_voc}
    writers.get(experiment.data, lambda folder: write_cifar(folder, experiment.data))(tmp_path)
    output = hubel(
        "reproduce", name, *budget, "--data-dir", ".", "--epochs", 1, "--seeds", 1, "--samples", 4, cwd=tmp_path
    )
    cells = [[cell.strip() for cell in line.split("|")[1:3]] for line in output.splitlines() if line.startswith("| ")]
    assert cells[2:] == [
        [variant, f"{figure:.2f}" if figure else ""] for variant, (_, figure) in experiment.variants.items()
    ]
    assert (tmp_path / f"reproduce-{name}/results.png").exists()


def test_compare_on_a_folder_keeps_earlier_reports(tmp_path):
    data = bright_halves(20)
    for index, (image, label) in enumerate(zip(data.inputs, data.targets, strict=True)):
        save(image.transpose(1, 2, 0), tmp_path / f"own/{label}/{index}.png")
    command = "compare", "own", "--pools", "max, nn-4-1", "--model", "net_c", "--seeds", 2, "-o", "out", "--epochs"
    assert hubel(*command, 1, cwd=tmp_path) == hubel(*command, 1, cwd=tmp_path)
    assert "results-2.json" in hubel(*command, 2, cwd=tmp_path)
    report = json.loads((tmp_path / "out/results.json").read_text())
    assert [(row["variant"], row["added_parameters"], len(row["accuracies"])) for row in report["variants"]] == [
        ("max", 0, 2),
        ("nn-4-1", 75, 2),
    ]


def test_train_segments_a_folder(tmp_path):
    write_voc(tmp_path / "voc")
    assert "mean IoU" in hubel("train", "voc", "--size", "32x48", "--epochs", 1, cwd=tmp_path)
    (prediction,) = hb.load(tmp_path / "net_d-voc2012.hubel").predict(
        tmp_path / "voc/VOCdevkit/VOC2012/JPEGImages/p1.jpg"
    )
    assert prediction.mask.shape == (42, 50)


def test_a_changed_copy_keeps_every_other_setting():
    augment = hb.Augment(1, True, (0.5, 1), (0.8, 1.25), 2, 0.1, 0.2, True, 3, 0.4, True)
    assert repr(with_changes(augment, padding=5)) == repr(augment).replace("padding=1", "padding=5")
    for steps in hb.Preprocess(0.5, 0.25, (4, 6), 7, "bicubic"), hb.Preprocess(per_image=True):
        assert repr(with_changes(steps)) == repr(steps)


def test_plots_show_what_the_layers_hold(tmp_path, rng):
    pool = nn.MLPPool(4)
    weights = plots.pooling_weights(pool)
    np.testing.assert_array_equal(weights.axes[1].images[0].get_array(), pool[0].weight[1])

    fields = plots.templates(nn.CLayer(1, 1, (1, 2), fields=[[[9, 5]]]))
    assert fields.axes[0].collections[0].get_offsets().tolist() == [[-2, -2], [2, 0]]

    image = rng.integers(0, 256, (6, 7, 3), np.uint8)
    model = hb.compile(nn.Identity(), np.zeros((1, 3, 4, 4)), classes=["$\\bad{$", "_b", "c"])
    masks = plots.masks(model, image, [image.argmax(2)])
    np.testing.assert_array_equal(*(ax.images[0].get_array() for ax in masks.axes[1:]))
    assert len(masks.legends[0].texts) == 3
    for figure in (weights, fields, masks):
        figure.savefig(tmp_path / "figure.png")
