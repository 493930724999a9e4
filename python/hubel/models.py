"""The networks of the papers, and ResNet.

`pool` is a name in `hubel.pooling.POOLS`, or a function from the channel count and the window's side to a layer.
`init` is the perceptrons' initialisation.
"""

from collections.abc import Callable, Sequence
from itertools import combinations

from hubel import _core, nn
from hubel._core import Tensor
from hubel.pooling import Pool, Site, make_pool
from hubel.resnet import resnet18 as resnet18
from hubel.resnet import resnet50 as resnet50

InputShape = tuple[int, int, int]


def _conv_norm(inputs: int, maps: int, side: int = 3) -> list[nn.Module]:
    return [nn.Conv2d(inputs, maps, side, padding=side // 2, bias=False), nn.BatchNorm2d(maps)]


def _stage(inputs: int, maps: int, depth: int) -> list[nn.Module]:
    return [layer for index in range(depth) for layer in (*_conv_norm(maps if index else inputs, maps), nn.ReLU())]


class _Pooler:
    """Makes a network's poolings in order, and follows the image's size through them."""

    def __init__(self, pool: Pool, init: str, input_shape: InputShape) -> None:
        self._pool, self._init, self._input_shape = pool, init, input_shape
        self.size = input_shape[1], input_shape[2]

    def __call__(self, channels: int, window: int = 2) -> nn.Module:
        if min(self.size) < window:
            raise ValueError(f"images of shape {self._input_shape} are too small for this network")
        site = Site(channels, (window, window), (window, window), input_size=self.size)
        self.size = self.size[0] // window, self.size[1] // window
        return make_pool(self._pool, site, self._init)

    def dense_head(self, maps: int, classes: int) -> list[nn.Module]:
        return [nn.Flatten(), nn.Linear(maps * self.size[0] * self.size[1], 256), nn.ReLU(), nn.Linear(256, classes)]


def net_a(
    pool: Pool = "perceptron", classes: int = 10, input_shape: InputShape = (3, 32, 32), *, init: str = "auto"
) -> nn.Sequential:
    """Two stages of two convolutions with batch norm, of 64 and 128 channels, and two dense layers."""
    pooled = _Pooler(pool, init, input_shape)
    body = [*_stage(input_shape[0], 64, 2), pooled(64), *_stage(64, 128, 2), pooled(128)]
    return nn.Sequential(*body, *pooled.dense_head(128, classes))


def net_b(
    pool: Pool = "perceptron",
    classes: int = 100,
    input_shape: InputShape = (3, 32, 32),
    *,
    init: str = "auto",
    global_perceptron: bool = False,
) -> nn.Sequential:
    """Three stages of three convolutions with batch norm, of 96, 192 and 192 channels, and a global average.

    With `global_perceptron`, one perceptron at a thousandth of the learning rate replaces that average.
    """
    pooled = _Pooler(pool, init, input_shape)
    body = [*_stage(input_shape[0], 96, 3), pooled(96), *_stage(96, 192, 3), pooled(192), *_stage(192, 192, 3)]
    last = nn.PerceptronPool(pooled.size, lr_factor=0.001) if global_perceptron else nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*body, last, nn.Flatten(), nn.Linear(192, classes))


def net_c(
    pool: Pool = "perceptron", classes: int = 10, input_shape: InputShape = (3, 32, 32), *, init: str = "auto"
) -> nn.Sequential:
    """Three pooled convolutions of 64, 128 and 256 channels without batch norm, and two dense layers."""
    pooled = _Pooler(pool, init, input_shape)
    body: list[nn.Module] = []
    for inputs, maps in ((input_shape[0], 64), (64, 128), (128, 256)):
        body += [nn.Conv2d(inputs, maps, 3, padding=1), nn.ReLU(), pooled(maps)]
    return nn.Sequential(*body, *pooled.dense_head(256, classes))


class Residual(nn.Module):
    """Two convolutions with batch norm, added to their input."""

    def __init__(self, inputs: int, maps: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*_stage(inputs, maps, 1), *_conv_norm(maps, maps))
        self.skip = nn.Identity() if inputs == maps else nn.Sequential(*_conv_norm(inputs, maps, 1))

    def forward(self, x: Tensor) -> Tensor:
        return _core.relu(self.body(x) + self.skip(x))


class UNet(nn.Module):
    """What `net_d` gives."""

    def __init__(self, channels: int, classes: int, pooled: _Pooler, upscaler: Callable[[int, int], nn.Module]) -> None:
        super().__init__()
        self.stem = nn.Sequential(*_stage(channels, 32, 1))
        levels = (32, 64, 4), (64, 128, 2), (128, 256, 2), (256, 256, 2)
        self.down = nn.ModuleList(
            nn.Sequential(pooled(inputs, window), Residual(inputs, maps)) for inputs, maps, window in levels
        )
        self.up = nn.ModuleList(upscaler(inputs, window) for inputs, _, window in reversed(levels))
        self.merge = nn.ModuleList(
            [Residual(512, 128), Residual(256, 64), Residual(128, 32), nn.Conv2d(64, classes, 1)]
        )

    def forward(self, image: Tensor) -> Tensor:
        x: Tensor = self.stem(image)
        skips = []
        for level in self.down:
            skips.append(x)
            x = level(x)
        for up, merge, skip in zip(self.up, self.merge, reversed(skips), strict=True):
            # This does nothing unless pooling dropped a remainder.
            x = _core.interpolate(up(x), skip.shape[2:], mode="bilinear")
            x = merge(_core.cat([x, skip], 1))
        return x


def net_d(
    pool: Pool = "perceptron",
    classes: int = 21,
    input_shape: InputShape = (3, 227, 227),
    *,
    upscale: str = "perceptron",
    init: str = "auto",
) -> UNet:
    """A residual U-Net for segmentation, for images of 32 x 32 or more. `upscale` is "perceptron" or "transposed"."""
    if upscale not in ("perceptron", "transposed"):
        raise ValueError(f"upscale must be 'perceptron' or 'transposed', got {upscale!r}")

    def upscaler(channels: int, scale: int) -> nn.Module:
        return (
            nn.PerceptronUpscale(scale)
            if upscale == "perceptron"
            else nn.ConvTranspose2d(channels, channels, scale, scale)
        )

    return UNet(input_shape[0], classes, _Pooler(pool, init, input_shape), upscaler)


# LeCun's tables: which maps of the layer before each map of C1 and of C2 reads.
_C1_CONNECTIONS = [[0], [0], [1], [1], *[[0, 1]] * 4]
_C2_CONNECTIONS = [
    [*mono, *stereo] for mono in ((0, 2), (1, 3), (1, 2), (0, 3)) for stereo in combinations(range(4, 8), 2)
]

LayerFields = nn.Fields | str | bool | None


def lenet_norb(
    pool: Pool | None = None,
    classes: int = 5,
    input_shape: InputShape = (2, 96, 96),
    *,
    order: int | Sequence[int] = 2,
    fields: LayerFields | Sequence[LayerFields] = "dynamic",
    connections: bool = True,
) -> nn.Sequential:
    """C1 S1 C2 S2 C3 and an output layer, in the sizes of LeCun's network for stereo pairs.

    `order` and `fields` are a `CLayer`'s, for all three or one for each. A single `fields` leaves C3 square,
    because its one field covers its whole input. `connections` uses LeCun's tables. `pool` replaces the S-layers.
    """
    orders = [order] * 3 if isinstance(order, int) else list(order)
    kinds = list(fields) if isinstance(fields, Sequence) and not isinstance(fields, str) else [fields, fields, None]
    channels, *sides = input_shape
    after_c1 = [side - 4 for side in sides]
    after_c2 = [side // 4 - 5 for side in after_c1]
    if len(orders) != 3 or len(kinds) != 3:
        raise ValueError(f"expected one order and one kind of fields, or three of each; got {order} and {fields}")
    if min(after_c2) < 3:
        raise ValueError(f"images of shape {input_shape} are too small for this network; it needs 36 x 36")

    def subsample(maps: int, window: int, size: list[int]) -> nn.Module:
        site = Site(maps, (window, window), (window, window), input_size=(size[0], size[1]))
        return nn.SLayer(maps, window) if pool is None else make_pool(pool, site)

    return nn.Sequential(
        nn.CLayer(channels, 8, 5, orders[0], kinds[0], _C1_CONNECTIONS if connections and channels == 2 else None),
        subsample(8, 4, after_c1),
        nn.CLayer(8, 24, 6, orders[1], kinds[1], _C2_CONNECTIONS if connections else None),
        subsample(24, 3, after_c2),
        nn.CLayer(24, 100, [side // 3 for side in after_c2], orders[2], kinds[2]),
        nn.Flatten(),
        nn.Linear(100, classes),
    )


MODELS: dict[str, Callable[..., nn.Module]] = {make.__name__: make for make in (net_a, net_b, net_c, net_d, lenet_norb)}
