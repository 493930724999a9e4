"""Draws the pictures in docs/pictures: python tools/make_pictures.py"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import hubel as hb
from hubel import nn, plots
from hubel.pooling import Site, make_pool

folder = Path(__file__).parents[1] / "docs/pictures"
folder.mkdir(exist_ok=True)
hb.manual_seed(0)
shoe = hb.data.fashion_sample()[1].inputs[9:10] / 255
small = hb.avg_pool2d(shoe, 2)


def strip(name, images):
    figure = Figure(figsize=(1.3 * len(images), 1.55), layout="constrained")
    for ax, (title, image) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        ax.imshow(np.asarray(image)[0, 0], cmap="gray")
        ax.set_title(title, fontsize=9)
        ax.set_axis_off()
    figure.savefig(folder / f"{name}.png", dpi=90)


def pooled(name):
    return make_pool(name, Site(1, (2, 2), (2, 2), input_size=(28, 28)))(shoe)


def edges(order, fields=None):
    layer = nn.CLayer(1, 1, 3, order, fields)
    (layer.weight if order == 1 else layer.square_weight).copy_([[-1, 0, 1]] * 3)
    if order == 2:
        layer.weight.zero_()
    return layer(shoe)


strip(
    "perceptrons",
    {
        "input": shoe,
        "perceptron": pooled("perceptron"),
        "4 units": nn.PerceptronPool(2, units=4)(shoe),
        "16 units": nn.PerceptronPool(2, units=16)(shoe),
        "NN-16-1": pooled("nn-16-1"),
    },
)
strip(
    "upscaling",
    {
        "input": small,
        "perceptrons": nn.PerceptronUpscale(4)(small),
        "nearest": hb.interpolate(small, 56),
        "bilinear": hb.interpolate(small, 56, mode="bilinear"),
        "transposed": nn.ConvTranspose2d(1, 1, 4, 4)(small),
    },
)
strip(
    "rivals",
    {
        name: pooled(name)
        for name in ("max", "average", "stochastic", "mixed", "gated", "dpp", "gfgp", "isp-gauss", "half-gauss")
    },
)
strip(
    "c-layer",
    {
        "input": shoe,
        "edge filter on v": edges(1),
        "on v²": edges(2),
        "dynamic fields": edges(1, "dynamic"),
        "S-layer": nn.SLayer(1, 2)(edges(1)),
    },
)
plots.templates(nn.CLayer(1, 1, 5, fields="dynamic"), 4).savefig(folder / "templates.png", dpi=80)
plots.pooling_weights(nn.MLPPool(4)).savefig(folder / "weights.png", dpi=80)
