"""ResNet-18 and ResNet-50 (He et al.), with the keys of torchvision and timm."""

import os

from hubel import _core, nn, weights
from hubel._core import Preprocess, Tensor

Pretrained = bool | str | os.PathLike[str]
_IMAGENET_CLASSES = 1000


def _conv(inputs: int, maps: int, side: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, maps, side, stride, side // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


class Block(nn.Module):
    """Two 3x3 convolutions, or a bottleneck of three, added to their input."""

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.maps = 4 * width if bottleneck else width
        shapes = (
            [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.maps, 1, 1)]
            if bottleneck
            else [(inputs, width, 3, stride), (width, width, 3, 1)]
        )
        self.depth = len(shapes)
        for number, shape in enumerate(shapes, 1):
            self.add_module(f"conv{number}", _conv(*shape))
            self.add_module(f"bn{number}", nn.BatchNorm2d(shape[1]))
        reshapes = stride > 1 or inputs != self.maps
        self.downsample = (
            nn.Sequential(_conv(inputs, self.maps, 1, stride), nn.BatchNorm2d(self.maps)) if reshapes else None
        )

    def forward(self, x: Tensor) -> Tensor:
        # The shortcut comes first, so that the sum can join the last convolution's kernel.
        shortcut = x if self.downsample is None else self.downsample(x)
        for number in range(1, self.depth + 1):
            x = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(x))
            x = _core.relu(x + shortcut if number == self.depth else x)
        return x


class ResNet(nn.Module):
    """`preprocess` is how the pretrained weights expect their images."""

    def __init__(self, depths: tuple[int, ...], bottleneck: bool, classes: int) -> None:
        super().__init__()
        self.preprocess = Preprocess((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 224, 235, "bicubic")
        self.conv1, self.bn1, self.maxpool = _conv(3, 64, 7, 2), nn.BatchNorm2d(64), nn.MaxPool2d(3, 2, 1)
        maps = 64
        for stage, depth in enumerate(depths):
            blocks = nn.Sequential()
            for index in range(depth):
                blocks.append(Block(maps, 64 << stage, 2 if stage and not index else 1, bottleneck))
                maps = blocks[index].maps
            self.add_module(f"layer{stage + 1}", blocks)
        self.fc = nn.Linear(maps, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(_core.relu(self.bn1(self.conv1(x))))
        scores: Tensor = self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))
        return scores


def _with_weights(net: ResNet, name: str, pretrained: Pretrained) -> ResNet:
    if pretrained is False:
        return net
    if pretrained is True:
        from huggingface_hub import hf_hub_download

        pretrained = hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors")
    state = weights.load(pretrained)
    if "fc.bias" in state and len(state["fc.bias"]) != net.fc.out_features:
        state |= {f"fc.{key}": value.numpy() for key, value in net.fc.state_dict().items()}
    net.load_state_dict(state)
    return net


def resnet18(pretrained: Pretrained = False, classes: int = _IMAGENET_CLASSES) -> ResNet:
    """`pretrained` is True for timm/resnet18.a1_in1k, or a weights file. Other `classes` get a new `fc`."""
    return _with_weights(ResNet((2, 2, 2, 2), False, classes), "resnet18", pretrained)


def resnet50(pretrained: Pretrained = False, classes: int = _IMAGENET_CLASSES) -> ResNet:
    """As `resnet18`, with timm/resnet50.a1_in1k."""
    return _with_weights(ResNet((3, 4, 6, 3), True, classes), "resnet50", pretrained)
