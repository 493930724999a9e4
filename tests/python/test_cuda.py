"""Devices. What needs a GPU runs under `--device cuda`, on a real or an emulated one."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from oracle import assert_close, assert_same_state, error, normal, run_script

import hubel as hb
from hubel import nn


@pytest.fixture
def gpu(request, _fresh_settings):
    if request.config.getoption("device") != "cuda":
        pytest.skip("needs --device cuda")
    hb.set_default_device("cpu")


@pytest.fixture
def emulator(gpu):
    if "emulated" not in hb.cuda.info():
        pytest.skip("needs the emulated GPU")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MLPPool(4))
        self.head = nn.Linear(4, 3)
        self.gain = hb.tensor(2.0)

    def forward(self, x):
        features = self.body(x * np.float32([1, 2, 3]).reshape(3, 1, 1)).mean((2, 3))
        return self.head(features * self.gain + hb.ones(4) + hb.tensor([0.0, 1, 2, 3]))


def samples(rng, count=12):
    return rng.integers(0, 256, (count, 3, 8, 8), np.uint8), rng.integers(0, 3, count)


def test_without_a_gpu_the_error_has_a_remedy_and_the_cpu_goes_on():
    script = """
        import hubel as hb
        net = hb.nn.Linear(2, 2)
        try:
            net.to("cuda")
        except RuntimeError as error:
            print(error)
        print(hb.cuda.is_available(), net(hb.ones(1, 2)).device)
    """
    said = run_script(script, env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "HUBEL_SHIM_DRIVER": "none"})
    assert any(remedy in said for remedy in ("HUBEL_CUDA=1", "install version 580", "CUDA_VISIBLE_DEVICES"))
    assert said.endswith("False cpu")


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:x", "cuda:-1", "cuda0", ""])
def test_a_misspelt_device_is_refused(name):
    with pytest.raises(ValueError, match="expected 'cpu', 'cuda' or 'cuda:N'"):
        nn.ReLU().to(name)


@pytest.mark.parametrize(
    ("driver", "cause"), [("none", "no NVIDIA driver"), ("old", "is for CUDA 12.4"), ("empty", "shows no GPU")]
)
def test_info_names_the_cause(driver, cause, emulator):
    command = [sys.executable, "-m", "hubel", "info"]
    assert cause in subprocess.check_output(command, env=os.environ | {"HUBEL_SHIM_DRIVER": driver}, text=True)


def test_a_required_library_that_is_missing_is_an_error(emulator):
    hb.cuda.set_libraries("required")
    with pytest.raises(RuntimeError, match="cuBLAS is required, but"):
        hb.ones(2, 2, device="cuda") @ np.ones((2, 2))
    assert "cuDNN: not in use" in hb.cuda.info()


def test_running_out_of_memory_loses_nothing(gpu):
    x = hb.ones(3, device="cuda")
    with pytest.raises(MemoryError, match=r"out of GPU memory.*smaller batch"):
        hb.zeros(1 << 38, device="cuda")
    assert (x + 1).tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="this process uses cuda:0"):
        x.to("cuda:99")


def test_data_that_does_not_fit_streams_to_the_same_result(emulator):
    script = """
        import numpy as np, hubel as hb
        hb.manual_seed(0)
        images = np.random.default_rng(0).integers(0, 256, (36, 1, 1024, 1024), np.uint8)
        net = hb.nn.Sequential(hb.nn.AvgPool2d(1, 512), hb.nn.Flatten(), hb.nn.Linear(4, 2)).to("cuda")
        trainer = hb.Trainer(net, hb.optim.SGD(net.parameters(), 0.1), augment=hb.Augment(flip=True))
        trainer.fit((images, np.arange(36) % 2), batch_size=2, progress=False)
        print(net[2].weight.tolist())
    """
    assert run_script(script, env=os.environ | {"HUBEL_SHIM_MEMORY": str(36 << 20)}) == run_script(script)


def test_cuda_after_fork_is_an_error_and_the_cpu_works(gpu):
    script = """
        import os, hubel as hb
        x = hb.ones(2, device="cuda")
        if os.fork() == 0:
            try:
                x + 1
            except RuntimeError as error:
                del x
                print("after fork" in str(error), hb.ones(2).sum().item(), flush=True)
            os._exit(0)
        os.wait()
        print((x + 1).sum().item())
    """
    assert run_script(script).split() == ["True", "2.0", "4.0"]


def test_tensors_move_and_gradients_follow(gpu, rng):
    array = normal(rng, 2, 3, 4, 5)
    x = hb.tensor(array, requires_grad=True)
    y = x.cuda() * array + 1
    y.cpu().sum().backward()
    assert (y.device, x.grad.device, hb.zeros_like(y).device) == ("cuda", "cpu", "cuda")
    np.testing.assert_array_equal(x.grad, array)
    assert pickle.loads(pickle.dumps(y)).device == "cuda"
    with pytest.raises(RuntimeError, match="expected tensors on one device"):
        x + y
    with pytest.raises(RuntimeError, match=r"Conv2d 'body\.0'.*one device"):
        Net().cuda()(hb.zeros(2, 3, 8, 8))


def test_new_tensors_in_forward_follow_the_module(gpu, rng):
    net, x = Net().eval(), normal(rng, 2, 3, 8, 8)
    expected = net(x)
    moved = copy.deepcopy(net).to("cuda")
    for got in (moved(x), hb.compile(moved, x)(x), hb.compile(net, x).to("cuda")(hb.tensor(x).cuda())):
        assert got.device == "cuda"
        assert_close(got, expected)
    assert moved.summary(x) == net.summary(x)


def test_a_trainer_follows_its_network_and_its_host_values(gpu, rng):
    images, labels = samples(rng)
    results = []
    for devices in (["cpu"] * 7, ["cpu", "cuda", "cuda", "cuda", "cuda", "cuda", "cpu"]):
        hb.manual_seed(0)
        net = Net()
        trainer = hb.Trainer(net, hb.optim.Adam(net.parameters()), nn.CrossEntropyLoss(np.float32([1, 2, 3])))
        kept = []
        for step, device in enumerate(devices):
            net.to(device)
            if step == 4:
                net.gain.fill_(0.5)
                kept.append(net.state_dict())
            trainer.step(images, labels)
        results.append((kept[0]["head.weight"], net.head.weight, trainer.evaluate((images, labels)).loss))
    for expected, got in zip(*results, strict=True):
        assert_close(got, expected, 1e-4)


def test_files_pass_between_devices(gpu, rng, tmp_path):
    data = samples(rng)

    def run(device, epochs, checkpoint):
        hb.manual_seed(0)
        net = Net().to(device)
        trainer = hb.Trainer(net, hb.optim.Adam(net.parameters()), augment=hb.Augment(1, flip=True))
        trainer.fit(data, epochs=epochs, batch_size=3, checkpoint=checkpoint, progress=False)
        return net

    whole = run("cuda", 2, None)
    for first, folder in (("cuda", "same"), ("cpu", "other")):
        run(first, 1, tmp_path / folder)
    assert_same_state(run("cuda", 2, tmp_path / "same").state_dict(), whole.state_dict())
    assert_close(run("cuda", 2, tmp_path / "other").head.weight, whole.head.weight, 1e-4)

    hb.compile(whole, data[0]).save(tmp_path / "net.hubel")
    on_cpu, on_gpu = hb.load(tmp_path / "net.hubel"), hb.load(tmp_path / "net.hubel", "cuda")
    assert (on_cpu.device, on_gpu.device, next(on_gpu.to_module().parameters()).device) == ("cpu", "cuda", "cuda")
    assert_close(on_gpu.predict(data[0])[5].probabilities, on_cpu.predict(data[0])[5].probabilities)


@pytest.mark.parametrize("name", ["rand", "randn"])
def test_random_numbers_are_the_cpus(name, gpu):
    drawn = []
    for device in ("cpu", "cuda"):
        hb.manual_seed(5)
        drawn.append(getattr(hb, name)(3, 5, 7, 2, device=device))
    assert_close(*drawn, 1e-6)


@pytest.mark.parametrize("name", ["net_a", "net_b", "net_c", "net_d", "lenet_norb"])
@pytest.mark.parametrize(("tf32", "tolerance"), [(False, 1e-3), (True, 2e-2)])
def test_the_papers_networks_train_as_on_the_cpu(name, tf32, tolerance, gpu, rng):
    if "emulated" in hb.cuda.info() and (tf32 or name in ("net_b", "net_d")):
        pytest.skip("too slow to emulate")
    hb.cuda.set_allow_tf32(tf32)
    shape = (2, 36, 36) if name == "lenet_norb" else (3, 33, 35) if name == "net_d" else (3, 8, 8)
    x, labels = normal(rng, 4, *shape), rng.integers(0, 5, (4, *shape[1:]) if name == "net_d" else 4)
    losses = []
    for device in ("cpu", "cuda"):
        hb.manual_seed(0)
        net = getattr(hb.models, name)(classes=5, input_shape=shape).to(device)
        trainer = hb.Trainer(net, hb.optim.SGD(net.parameters(), 1e-3, momentum=0.9))
        losses.append([trainer.step(x, labels).item() for _ in range(4)])
    assert_close(*map(np.array, losses), tolerance)


class Skip(nn.Module):
    """Adds a normalised convolution to its input or to a second one, and pools that beside using it."""

    def __init__(self, maps, projects, pool):
        super().__init__()
        self.main, self.pool = normalised(maps), pool
        self.side = normalised(maps) if projects else nn.Sequential()

    def forward(self, x):
        y = hb.relu(self.main(x) + self.side(x))
        return hb.cat([self.pool(y), y], 1)


def normalised(maps):
    return nn.Sequential(nn.Conv2d(maps, maps, 1, bias=False), nn.BatchNorm2d(maps))


def stage(kind, maps, pool):
    if kind in ("skip", "projection"):
        return nn.Sequential(Skip(maps, kind == "projection", pool), nn.Conv2d(2 * maps, maps, 1))
    start, activation = kind.split()
    first = normalised(maps) if start == "norm" else nn.Conv2d(maps, maps, 1)
    return nn.Sequential(first, getattr(nn, activation)(), pool)


@pytest.mark.parametrize(("maps", "shape"), [(8, (7, 9)), (6, (7, 9)), (8, (41, 43))])
@pytest.mark.parametrize(
    "kind",
    ["skip", "projection", "bias ReLU", "bias ScaledTanh", "norm ReLU", "norm LeakyReLU", "norm GELU", "norm SiLU"],
)
def test_fused_formulas_give_the_cpus_gradients(kind, maps, shape, gpu, rng):
    def gradients(device, x, labels):
        hb.manual_seed(0)
        pools = nn.MaxPool2d(3, 1, 1), nn.AvgPool2d(3, 1, 1), nn.Sequential()
        net = nn.Sequential(*[stage(kind, maps, pool) for pool in pools], nn.Conv2d(maps, maps, 1)).to(device)
        before = [parameter.numpy().copy() for parameter in net.parameters()]
        hb.Trainer(net, hb.optim.SGD(net.parameters(), 10)).step(x, labels)
        return np.concatenate([(a.numpy() - b).ravel() for a, b in zip(net.parameters(), before, strict=True)])

    # In about one draw of ten, a ReLU or a maximum tips the other way.
    draws = ((normal(rng, 5, maps, *shape), rng.integers(0, maps, (5, *shape))) for _ in range(3))
    assert any(error(gradients("cuda", *batch), gradients("cpu", *batch)) < 1e-5 for batch in draws)


def test_the_command_line_trains_and_predicts(gpu, rng, tmp_path):
    from PIL import Image

    for label in "ab":
        (tmp_path / "data" / label).mkdir(parents=True)
        for number in range(5):
            Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).save(tmp_path / "data" / label / f"{number}.png")

    def hubel(*arguments):
        command = [sys.executable, "-m", "hubel", *arguments, "--device", "cuda"]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    said = hubel("train", "data", "--model", "net_c", "--epochs", "1", "-o", "net.hubel")
    assert "cuda" in said
    assert "test accuracy" in said
    assert hubel("predict", "net.hubel", "data/a/0.png").startswith("data/a/0.png: ")
