"""CIFAR-10 in minutes on a CPU, with the ideas of Keller Jordan's cifar10-airbench."""

import argparse
import time

import numpy as np

import hubel as hb
from hubel import nn

# The widths of the three stages, the epochs and the batch size.
SIZES = {"small": ((32, 128, 128), 7, 500), "large": ((64, 256, 256), 13, 1000)}


def whitening(images):
    """A fixed layer that gives the principal components of 2 x 2 patches, with both signs and variance 1."""
    patches = (
        np.lib.stride_tricks.sliding_window_view(images, (2, 2), (2, 3)).transpose(0, 2, 3, 1, 4, 5).reshape(-1, 12)
    )
    variances, axes = np.linalg.eigh(patches.T @ patches / len(patches))
    filters = (axes / np.sqrt(variances + 5e-4)).T.reshape(12, 3, 2, 2)
    layer = nn.Conv2d(3, 24, 2, bias=False)
    layer.load_state_dict({"weight": np.concatenate([filters, -filters])})
    return layer.freeze()


def conv(inputs, maps):
    """It starts by passing its input on."""
    layer = nn.Conv2d(inputs, maps, 3, padding=1, bias=False)
    weight = layer.weight.numpy()
    weight[:inputs] = 0
    weight[range(inputs), range(inputs), 1, 1] = 1
    layer.weight.copy_(weight)
    return layer


def norm(maps):
    layer = nn.BatchNorm2d(maps, eps=1e-12, momentum=0.4)
    layer.weight.requires_grad_(False)
    return layer


class Network(nn.Module):
    def __init__(self, images, widths, classes):
        super().__init__()
        layers = [whitening(images), nn.GELU()]
        for inputs, maps in zip((24, *widths), widths, strict=False):
            layers += [
                conv(inputs, maps),
                nn.MaxPool2d(2),
                norm(maps),
                nn.GELU(),
                conv(maps, maps),
                norm(maps),
                nn.GELU(),
            ]
        self.body = nn.Sequential(*layers, nn.MaxPool2d(3), nn.Flatten())
        self.head = nn.Linear(widths[-1], classes, bias=False)
        self.head.weight.copy_(hb.randn(classes, widths[-1]))

    def forward(self, x):
        return self.head(self.body(x)) / self.head.in_features


class SixViews(nn.Module):
    """Averages over an image, two shifts of it by a pixel, and their mirror images."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        padded = hb.pad(x, (1, 1, 1, 1), "reflect")
        views = (x, 0.25), (padded[:, :, :-2, :-2], 0.125), (padded[:, :, 2:, 2:], 0.125)
        return sum(share * (self.network(view) + self.network(hb.flip(view, 3))) for view, share in views)


def train(data, widths, epochs, batch_size):
    preprocess = data.standardise()
    net = Network(preprocess(data.inputs[:2000]).numpy(), widths, len(data.classes))
    filters = [p for p in net.parameters() if p.requires_grad and p.ndim == 4]
    biases = [p for p in net.parameters() if p.requires_grad and p.ndim == 1]
    rates = [0.24 * (batch_size / 2000) ** 0.5, 0.053, 0.67]
    plain = [
        {"params": params, "ns_steps": 0, "momentum": 0.85, "weight_decay": 2e-6 * batch_size / rate}
        for params, rate in zip((biases, [net.head.weight]), rates[1:], strict=True)
    ]
    optimizer = hb.optim.Muon([{"params": filters}, *plain], weight_decay=0, momentum=0.6, ns_steps=3)
    steps = epochs * hb.Trainer.batches_per_epoch(len(data), batch_size)
    trainer = hb.Trainer(
        net,
        optimizer,
        nn.CrossEntropyLoss(reduction="sum", label_smoothing=0.2),
        preprocess=preprocess,
        augment=hb.Augment(2, flip=True, alternate=True, repeat_edge=True),
        schedule=hb.optim.OneCycleLR(optimizer, rates, steps, 0, "linear", cycle_momentum=False),
    )

    def keep_norms(_=None):
        # Batch norm makes the filters' scale meaningless, and a fixed one keeps the rate's meaning.
        with hb.no_grad():
            for weight in filters:
                weight.copy_(weight * hb.sqrt(len(weight) / (weight * weight).sum()))

    keep_norms()
    trainer.fit(data, epochs=epochs, batch_size=batch_size, on_step=keep_norms)
    return net, preprocess


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data-dir", help="where CIFAR-10's files are, or will be downloaded to")
    options = parser.parse_args()
    start = time.perf_counter()
    data, test = hb.data.cifar10(options.data_dir)
    hb.manual_seed(options.seed)
    net, preprocess = train(data, *SIZES[options.size])
    for name, network in (("one view", net), ("six views", SixViews(net))):
        model = hb.compile(network, data.inputs[:1], preprocess, data.classes)
        accuracy = np.mean([found.label for found in model.predict(test.inputs)] == test.targets)
        print(f"{name}: test accuracy {accuracy:.2%} after {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
