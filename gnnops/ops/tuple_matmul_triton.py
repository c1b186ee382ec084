"""`tuple_matmul` on the GPU.

Channels are last, so a program multiplies a tile of tuples for a run of neighbouring channels, with
coalesced loads and no transposed copy. Tensor cores would need each channel's matrix contiguous.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

SIDE = 16


@triton.jit
def first_slot(ptr, starts, graph, SIDE: tl.constexpr):
    # It grows by more than a graph's number of tiles, so the host needs no sizes to launch.
    return (
        tl.load(starts + graph) // (SIDE * SIDE) + tl.load(ptr + graph) // (SIDE // 2) + 3 * graph
    )


@triton.jit(do_not_specialize=["graphs"])
def multiply(
    a,
    b,
    out,
    ptr,
    starts,
    graphs,
    width,
    TRANSPOSE_A: tl.constexpr,
    TRANSPOSE_B: tl.constexpr,
    SIDE: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    runs = tl.cdiv(width, CHANNELS)
    slot = tl.program_id(0) // runs
    graph, count = slot * 0, graphs
    while count > 1:
        half = count // 2
        graph += tl.where(first_slot(ptr, starts, graph + half, SIDE) <= slot, half, 0)
        count -= half
    n = tl.load(ptr + graph + 1) - tl.load(ptr + graph)
    tiles = tl.cdiv(n, SIDE)
    tile = slot - first_slot(ptr, starts, graph, SIDE)
    if tile < tiles.to(tl.int64) * tiles:
        i = (tile // tiles * SIDE + tl.arange(0, SIDE))[:, None, None]
        j = (tile % tiles * SIDE + tl.arange(0, SIDE))[None, :, None]
        c = (tl.program_id(0) % runs * CHANNELS + tl.arange(0, CHANNELS))[None, None, :]
        base, line = tl.load(starts + graph) * width + c, n.to(tl.int64) * width
        left = a + base + i * (width if TRANSPOSE_A else line)
        right = b + base + j * (line if TRANSPOSE_B else width)
        wide: tl.constexpr = a.dtype.element_ty == tl.float64
        sums = tl.zeros((SIDE, SIDE, CHANNELS), tl.float64 if wide else tl.float32)
        for _ in range(n):
            column = tl.load(left, (i < n) & (c < width), 0.0).to(sums.dtype)
            row = tl.load(right, (j < n) & (c < width), 0.0).to(sums.dtype)
            sums += column * row
            left += line if TRANSPOSE_A else width
            right += width if TRANSPOSE_B else line
        inside = (i < n) & (j < n) & (c < width)
        tl.store(out + base + i * line + j * width, sums.to(out.dtype.element_ty), inside)


def tuple_matmul(
    a: Tensor,
    b: Tensor,
    ptr: Tensor,
    starts: Tensor,
    rows: Tensor,
    nodes: Tensor,
    transpose_a: bool,
    transpose_b: bool,
) -> Tensor:
    out = torch.empty_like(a, memory_format=torch.contiguous_format)
    if out.numel():
        graphs, width = len(ptr) - 1, a.shape[1:].numel()
        slots = len(rows) // SIDE**2 + len(nodes) // (SIDE // 2) + 3 * graphs
        channels = 16 if a.element_size() == 8 or width <= 16 else 32
        warps = SIDE * channels * a.element_size() // (32 * 16)  # so each thread loads 16 bytes
        multiply[(slots * triton.cdiv(width, channels),)](
            a.contiguous(), b.contiguous(), out, ptr, starts[2], graphs, width,
            transpose_a, transpose_b, SIDE, channels, num_warps=warps,
        )  # fmt: skip
    return out
