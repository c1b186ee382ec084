"""`pytest -p tests.pretend.plugin` runs every test with the pretend card of `device.py`."""

import ctypes
import sys
from pathlib import Path

import pytest

# PyTorch looks for CUDA once, as it is imported.
assert "torch" not in sys.modules
ctypes.CDLL(str(Path(__file__).parents[2] / "build" / "tests" / "pretend" / "pretend_card.so"))


@pytest.fixture(autouse=True)
def card():
    from tests.pretend.device import plugged_in

    with plugged_in() as found:
        yield found
