"""The Triton kernels compile for real cards, with no card present."""

import pytest
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gnnops.ops import consistency_triton, gathered_triton, tuple_matmul_triton

pytestmark = [
    pytest.mark.parametrize("architecture", [80, 90]),
    pytest.mark.parametrize("dtype", ["fp64", "fp32", "fp16", "bf16"]),
]


def build(kernel, architecture, pointers, **constants):
    """The PTX of `kernel`, whose other arguments are integers; all are multiples of 16."""
    signature = {
        name: "constexpr" if name in constants else pointers.get(name, "i32")
        for name in kernel.arg_names
    }
    aligned = {
        (i,): [["tt.divisibility", 16]] for i, n in enumerate(signature) if n not in constants
    }
    source = ASTSource(kernel, signature, constants, aligned)
    built = triton.compile(source, target=GPUTarget("cuda", architecture, 32))
    assert built.asm["cubin"]
    return built.asm["ptx"]


def test_tuple_matmul(architecture, dtype):
    pointers = dict.fromkeys(["a", "b", "out"], f"*{dtype}") | {"ptr": "*i32", "starts": "*i64"}
    flags = {"TRANSPOSE_A": architecture == 80, "TRANSPOSE_B": architecture == 90}
    ptx = build(tuple_matmul_triton.multiply, architecture, pointers, **flags, SIDE=16, CHANNELS=16)
    assert "fma.rn" in ptx


@pytest.mark.parametrize("name", ["product", "gram"])
def test_gathered_products_use_tensor_cores(name, architecture, dtype):
    pointers = dict.fromkeys(["x", "y", "weight", "out"], f"*{dtype}")
    pointers |= {"table": "*i32", "partial": "*fp64" if dtype == "fp64" else "*fp32"}
    tiles = {
        "ROWS": 64,
        "DEPTH": 32,
        "WIDTH": 32,
        "PRECISION": "tf32x3" if dtype == "fp32" else "ieee",
    }
    tiles |= {"TRANSPOSED": architecture == 90} if name == "product" else {}
    assert "mma" in build(getattr(gathered_triton, name), architecture, pointers, **tiles)


def test_consistency_loss(architecture, dtype):
    wide = "*fp64" if dtype == "fp64" else "*fp32"  # the cosines of half types are float32
    pointers = dict.fromkeys(["cosines", "losses", "gradients"], wide) | {"references": "*i64"}
    ptx = build(consistency_triton.compare, architecture, pointers, TILE=consistency_triton.TILE)
    assert "atom" not in ptx
