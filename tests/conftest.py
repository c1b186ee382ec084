import os
import warnings

import pytest
import torch
from hypothesis import settings
from torch.fx.experimental import _config as shapes

from gnnops._library import LIBRARY, TRITON_KERNELS
from gnnops.ops import dense

# Otherwise torch.compile specialises on sizes that happen to be equal in the first call.
shapes.use_duck_shape = False
pytest.register_assert_rewrite("tests.promises")
settings.register_profile("gnnops", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("gnnops")


def pytest_addoption(parser):
    parser.addoption("--kernels", help="'triton', or a kernel library, to replace the CPU's")


def pytest_configure(config):
    config.addinivalue_line("markers", "huge: needs most of a GPU's memory to itself")
    config.addinivalue_line("markers", "gpu: needs a GPU, and is deselected without one")
    if hasattr(config, "workerinput"):  # other workers have the other cores
        torch.set_num_threads(1)
        os.environ["OMP_NUM_THREADS"] = "1"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that kernels are overridden
        if (library := config.getoption("--kernels")) == "triton":
            for name, kernel in TRITON_KERNELS.items():
                LIBRARY.impl(name, kernel, "CPU", allow_override=True)
        elif library:
            torch.ops.load_library(library)
            dense.TILED = False  # as on a GPU


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    """Leaves out the tests that take the fixture `gpu`, so that the skips left mean something."""
    for item in items:
        if "gpu" in getattr(item, "fixturenames", ()):
            item.add_marker("gpu")
    if not torch.cuda.is_available():
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("gpu")])
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


# Of the session, since Hypothesis refuses a fixture that is made anew for each test.
@pytest.fixture(scope="session", params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def gpu():
    return torch.device("cuda")
