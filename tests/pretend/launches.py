"""Counts the launches of a training step, with the SIMT shim's kernels behind the pretend card.

Those of our CUDA and Triton kernels are the real ones. Each of PyTorch's ops counts as one.
"""

import ctypes
from collections import Counter
from functools import partial
from unittest import mock

import pytest
import torch
import triton

import gnnops
from gnnops._library import TRITON_KERNELS
from tests.pretend.device import Card, OnCard, plugged_in, tensors_mapped
from tests.pretend.steps import in_a_step

_FREE = {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "_unsafe_view"}
_ADAM_TENSORS = 36  # that one launch of PyTorch's fused kernel takes


class CountingCard(Card):
    def __init__(self, library):
        super().__init__()
        self.launches = Counter()
        self._of_shim = ctypes.c_int64.in_dll(ctypes.CDLL(library), "simt_launches")

    def compute(self, op, name, args, kwargs):
        compute, before = partial(super().compute, op, name, args, kwargs), self._of_shim.value
        if name in TRITON_KERNELS:
            with mock.patch.object(triton.JITFunction, "run") as run, self:
                TRITON_KERNELS[name](*tensors_mapped(OnCard, args))
            self.launches[name] += run.call_count
        elif op.namespace == "gnnops":  # which calls on PyTorch for products and contiguous copies
            with torch.autograd.profiler.profile() as profile:
                out = compute()
            inner = [e for e in profile.function_events if e.name in ("aten::mm", "aten::copy_")]
            self.launches[name] += self._of_shim.value - before + len(inner)
            return out
        elif name.startswith("_fused_adam"):
            self.launches[name] += -(-len(args[0]) // _ADAM_TENSORS)
        elif name == "contiguous":
            self.launches[name] += not args[0].is_contiguous()
        elif not (op.is_view or name in _FREE):
            self.launches[name] += 1
        return compute()


@pytest.fixture
def card(request):
    with plugged_in(partial(CountingCard, request.config.getoption("--kernels"))) as found:
        yield found


@pytest.mark.parametrize(("name", "layers", "most"), [("gin", 5, 100), ("autobahn", 1, 380)])
def test_launches(name, layers, most, card):
    """The batches have 32 molecules. The models are narrow, since the shim is slow."""
    data = gnnops.data.generators.motifs(68)
    model = gnnops.models.create(name, data, hidden=4, layers=layers).cuda()
    split = gnnops.training.Split(list(range(64)), [64, 65], [66, 67])
    fit = partial(gnnops.training.fit, model, data, split, epochs=1, batch_size=32)
    (launches,) = in_a_step(fit, card.launches)
    print(name, launches.total(), launches)
    assert launches.total() <= most
