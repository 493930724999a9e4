"""A training loop on eager tensors, as one would write it in PyTorch."""

import hubel as hb
from hubel import nn

hb.manual_seed(0)
train, test = hb.data.fashion_sample()
net = nn.Sequential(nn.Conv2d(1, 16, 5, stride=2), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 12 * 12, 10))
optimizer = hb.optim.SGD(net.parameters(), lr=0.03, momentum=0.9)

for _ in range(2):
    for start in range(0, len(train), 50):
        batch = train.subset(slice(start, start + 50))
        loss = hb.cross_entropy(net(batch.inputs / 255), batch.targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

with hb.no_grad():
    accuracy = (net(test.inputs / 255).argmax(1) == test.targets).mean()
print(f"test accuracy {accuracy:.1%}")
