"""Define a residual network with perceptron pooling, train it, and save it for C++."""

import hubel as hb
from hubel import nn


class Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x: hb.Tensor) -> hb.Tensor:
        return hb.relu(x + self.norm(self.conv(x)))


hb.manual_seed(0)
train, test = hb.data.fashion_sample()
net = nn.Sequential(
    nn.Conv2d(1, 32, 3, padding=1),
    Block(32),
    nn.PerceptronPool(2),
    Block(32),
    nn.MLPPool(4),
    nn.Flatten(),
    nn.Linear(32 * 7 * 7, 10),
)
print(net.summary(hb.zeros(1, 1, 28, 28)))

optimizer = hb.optim.AdamW(net.parameters())
schedule = hb.optim.OneCycleLR(optimizer, 3e-3, epochs=3, steps_per_epoch=hb.Trainer.batches_per_epoch(len(train), 50))
trainer = hb.Trainer(net, optimizer, preprocess=train.standardise(), augment=hb.Augment(flip=True), schedule=schedule)
history = trainer.fit(train, validation=test, epochs=3, batch_size=50)

hb.compile(net, train.inputs[:1], trainer.preprocess, train.classes).save("fashion.hubel")
print(f"test accuracy {trainer.evaluate(test).accuracy:.1%}")
