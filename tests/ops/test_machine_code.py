import pytest
import torch

from benchmarks.check import machine_code
from benchmarks.check.results import TRITON_KERNELS
from gnnops._backends import native


@pytest.mark.skipif("sm_90" not in native.cuda_architectures, reason="built without sm_90")
def test_no_cuda_kernel_uses_local_memory():
    kernels = machine_code.resources()
    assert len({kernel.name for kernel in kernels}) == len(kernels) > 100
    assert [kernel for kernel in kernels if kernel.local_bytes] == []


def test_half_precision_products_do_not_spill_on_sm_75():
    built = machine_code.compile_launches(torch.float16, 128, architecture=75)
    assert [machine_code.triton_kernel(one, "").local_bytes for one in built] == [0] * 6


@pytest.mark.parametrize(
    ("stores", "wide"),
    [("STG.E.128 STG.E", True), ("STG.E STG.E", False), ("STG.E.128 STG.E.U16", False)],
)
def test_a_split_store_is_noticed(stores, wide):
    assert machine_code.stores_wide(stores) == wide


def test_triton_kernels_compile_when_every_size_is_one():
    """Triton then passes constants, which its interpreter never does."""
    built = machine_code.compile_launches(torch.float32, width=1, size=1)
    assert {kernel.name for kernel in built} == set(TRITON_KERNELS)


@pytest.mark.parametrize(
    ("before", "inside", "wide"),
    [("LDG.E", "LDG.E.128", True), ("LDG.E.128", "LDG.E", False), ("LDG.E.128", "NOP", True)],
)
def test_only_the_loads_in_loops_count(before, inside, wide):
    code = [before, inside, "@P0 BRA 0x10", "EXIT", "BRA 0x0"]
    listing = "\n".join(f"/*{16 * i:04x}*/  {text} ;" for i, text in enumerate(code))
    assert machine_code.loads_wide(listing) == wide
