"""The recipe of `hubel train --pretrained` in PyTorch: peer_fine_tuning.py WEIGHTS SEED.

It reads train.txt and test.txt, decodes each image once, and runs channels last with fused AdamW. Unlike Hubel,
it writes no checkpoints and no report.
"""

import math
import random
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F

EPOCHS, BATCH, SIDE = 5, 32, 128
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]) * 255, torch.tensor([0.229, 0.224, 0.225]) * 255


def conv(inputs, maps, side, stride=1):
    return nn.Conv2d(inputs, maps, side, stride, side // 2, bias=False)


class Block(nn.Module):
    def __init__(self, inputs, maps):
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, maps, 3, maps // inputs), nn.BatchNorm2d(maps)
        self.conv2, self.bn2 = conv(maps, maps, 3), nn.BatchNorm2d(maps)
        self.downsample = nn.Sequential(*([conv(inputs, maps, 1, 2), nn.BatchNorm2d(maps)] if maps > inputs else []))

    def forward(self, x):
        return self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).add_(self.downsample(x)).relu_()


def resnet18(weights, classes):
    net = nn.Sequential()
    net.conv1, net.bn1, net.relu, net.pool = conv(3, 64, 7, 2), nn.BatchNorm2d(64), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    for stage, (inputs, maps) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        net.add_module(f"layer{stage}", nn.Sequential(Block(inputs, maps), Block(maps, maps)))
    net.average, net.flatten, net.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    net.load_state_dict(load_file(weights))
    net.fc = nn.Linear(512, classes)
    return net.to(memory_format=torch.channels_last)


def read(listing):
    rows = [line.split(" ", 1) for line in Path(listing).read_text().splitlines()]
    return [Image.open(path).convert("RGB") for _, path in rows], torch.tensor([int(label) for label, _ in rows])


def augmented(image):
    area, ratio = random.uniform(0.6, 1), math.exp(random.uniform(math.log(0.8), math.log(1.25)))
    width, height = (
        min(round(side * math.sqrt(area * r)), side) for side, r in zip(image.size, (ratio, 1 / ratio), strict=True)
    )
    left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
    part = image.crop((left, top, left + width, top + height))
    return part.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else part


def batch_of(images):
    pixels = np.stack([image.resize((SIDE, SIDE), Image.Resampling.BICUBIC) for image in images])
    return torch.from_numpy(pixels).float().sub_(MEAN).div_(STD).permute(0, 3, 1, 2)


def main(weights, seed):
    torch.manual_seed(int(seed))
    random.seed(seed)
    torch.set_flush_denormal(True)
    (images, labels), (test_images, test_labels) = read("train.txt"), read("test.txt")
    net = resnet18(weights, int(labels.max()) + 1)
    optimizer = torch.optim.AdamW(net.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, EPOCHS * math.ceil(len(images) / BATCH))
    for _ in range(EPOCHS):
        net.train()
        for chosen in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            scores = net(batch_of([augmented(images[index]) for index in chosen]))
            F.cross_entropy(scores, labels[chosen], label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
        net.eval()
        with torch.inference_mode():
            found = torch.cat([net(batch_of(test_images[at : at + BATCH])) for at in range(0, len(test_images), BATCH)])
    torch.save(net.state_dict(), "peer.pt")
    print(f"test accuracy {(found.argmax(1) == test_labels).float().mean():.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
