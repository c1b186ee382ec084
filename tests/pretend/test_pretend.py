"""The pretend card must be there before torch is imported, so its tests run in other processes."""

import pytest
import torch

from tests.test_backends import run_tests, shim

pytestmark = pytest.mark.skipif(bool(torch.version.cuda), reason="needs a CPU build of torch")
PLUGIN = "-ptests.pretend.plugin"


def test_what_a_user_does_on_a_gpu():
    status, output = run_tests(PLUGIN, "tests/pretend/scenarios.py")
    assert status == 0, output[-6000:]


def test_the_launches_of_a_step():
    option, environment = shim("simt")
    environment["KINETO_LOG_LEVEL"] = "6"  # keeps the profiler quiet
    status, output = run_tests(PLUGIN, option, "tests/pretend/launches.py", **environment)
    assert status == 0, output[-6000:]
