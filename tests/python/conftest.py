import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

import hubel as hb

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _fresh_settings():
    hb.manual_seed(0)
    torch.manual_seed(0)
    hb.set_num_threads(2)
    hb.set_instruction_set(hb.instruction_sets()[0])
    hb.set_conv_algorithm("auto")


@pytest.fixture(params=hb.instruction_sets())
def instruction_set(request, _fresh_settings):
    hb.set_instruction_set(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
