import signal

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

import hubel as hb

torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"], help="the default device of the tests")
    parser.addoption("--libraries", default="auto", help="whether a GPU uses cuDNN and cuBLAS")
    parser.addoption("--examples", type=int, default=40, help="how many cases each property test draws")


def pytest_configure(config):
    # A shell starts its background jobs with Ctrl-C ignored, and several tests send it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        max_examples=config.getoption("examples"),
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    if "instruction_set" in metafunc.fixturenames:
        names = hb.instruction_sets()
        on_cpu = metafunc.config.getoption("device") == "cpu"
        metafunc.parametrize("instruction_set", names if on_cpu else names[:1], indirect=True)


@pytest.fixture(autouse=True)
def _fresh_settings(request):
    device = request.config.getoption("device")
    if device != "cpu" and request.node.get_closest_marker("cpu"):
        pytest.skip("about the CPU's kernels")
    hb.manual_seed(0)
    torch.manual_seed(0)
    hb.set_num_threads(2)
    hb.set_instruction_set(hb.instruction_sets()[0])
    hb.set_conv_algorithm("auto")
    hb.set_default_device(device)
    hb.cuda.set_allow_tf32(False)
    hb.cuda.set_libraries(request.config.getoption("libraries"))


@pytest.fixture
def instruction_set(request, _fresh_settings):
    hb.set_instruction_set(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
