"""The gathered products on the GPU's tensor cores."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gnnops.ops._dtypes import accumulator

_PROGRAMS = 512  # about how many it takes to fill a card


@triton.jit
def zeros_for(pointer, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    wide: tl.constexpr = pointer.dtype.element_ty == tl.float64
    return tl.zeros((ROWS, COLUMNS), tl.float64 if wide else tl.float32)


@triton.jit
def product(
    x, weight, out, table, count, inputs, outputs, length, depth, width,
    ROWS: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr, PRECISION: tl.constexpr,
    TRANSPOSED: tl.constexpr,
):  # fmt: skip
    # Neighbouring programs take the outputs of the same rows, whose inputs then stay in cache.
    q = tl.program_id(0) % outputs
    s = ((tl.program_id(0) // outputs).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    c = (tl.program_id(1) * WIDTH + tl.arange(0, WIDTH))[None, :]
    sums = zeros_for(x, ROWS, WIDTH)
    for entry in range(length):
        p = tl.load(table + q * length + entry)
        w = tl.load(table + (outputs + q) * length + entry).to(tl.int64)
        for first in range(0, tl.where(p >= 0, depth, 0), DEPTH):
            k = first + tl.arange(0, DEPTH)
            a = tl.load(
                x + (s * inputs + p) * depth + k[None, :], (s < count) & (k[None, :] < depth), 0.0
            )
            at = c * depth + k[:, None] if TRANSPOSED else k[:, None] * width + c
            b = tl.load(weight + w * depth * width + at, (k[:, None] < depth) & (c < width), 0.0)
            sums = tl.dot(a, b, sums, input_precision=PRECISION, out_dtype=sums.dtype)
    tl.store(
        out + (s * outputs + q) * width + c,
        sums.to(out.dtype.element_ty),
        (s < count) & (c < width),
    )


@triton.jit
def gram(
    x, y, partial, table, count, inputs, outputs, weights, length, depth, width, span,
    ROWS: tl.constexpr, DEPTH: tl.constexpr, WIDTH: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    w, begin = tl.program_id(0) % weights, (tl.program_id(0) // weights).to(tl.int64) * span
    k = (tl.program_id(1) * DEPTH + tl.arange(0, DEPTH))[:, None]
    c = (tl.program_id(2) * WIDTH + tl.arange(0, WIDTH))[None, :]
    sums = zeros_for(x, DEPTH, WIDTH)
    for entry in range(length):
        p = tl.load(table + w * length + entry)
        q = tl.load(table + (weights + w) * length + entry)
        for first in range(0, tl.where(p >= 0, span, 0), ROWS):
            s = begin + first + tl.arange(0, ROWS)
            a = tl.load(
                x + (s[None, :] * inputs + p) * depth + k, (s[None, :] < count) & (k < depth), 0.0
            )
            b = tl.load(
                y + (s[:, None] * outputs + q) * width + c, (s[:, None] < count) & (c < width), 0.0
            )
            sums = tl.dot(a, b, sums, input_precision=PRECISION, out_dtype=sums.dtype)
    row = tl.program_id(0).to(tl.int64) * depth + k
    tl.store(partial + row * width + c, sums, (k < depth) & (c < width))


def precision(dtype: torch.dtype) -> str:
    """Three TF32 products give float32's accuracy, and still run on tensor cores."""
    if dtype != torch.float32:
        return "ieee"
    return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "tf32x3"


def has_tensor_cores(x: Tensor) -> bool:
    """Triton uses none before sm_80."""
    return not x.is_cuda or torch.cuda.get_device_capability(x.device) >= (8, 0)


def _largest_tile(x: Tensor) -> tuple[int, int]:
    """The terms and the columns of one `tl.dot`."""
    if x.element_size() == 2 and not has_tensor_cores(x):  # which would spill at the usual size
        return 16, 64
    return 128 // x.element_size(), 256 // x.element_size()


def _tile(size: int, most: int) -> int:
    return min(max(triton.next_power_of_2(size), 16), most)


def gathered_matmul(x: Tensor, weight: Tensor, by_output: Tensor, *_: Tensor) -> Tensor:
    (count, inputs, depth), (outputs, length), width = x.shape, by_output.shape[1:], weight.size(2)
    out = x.new_empty(count, outputs, width)
    if out.numel():
        rows, (terms, columns) = 64, map(_tile, (depth, width), _largest_tile(x))
        transposed = not weight.is_contiguous() and weight.mT.is_contiguous()  # as in backward
        weight = weight if transposed else weight.contiguous()
        product[triton.cdiv(count, rows) * outputs, triton.cdiv(width, columns)](
            x.contiguous(), weight, out, by_output.contiguous(),
            count, inputs, outputs, length, depth, width,
            rows, terms, columns, precision(x.dtype), transposed,
        )  # fmt: skip
    return out


def gathered_gram(x: Tensor, y: Tensor, *tables: Tensor) -> Tensor:
    """Shares of the rows are summed apart and then added in order, with no atomics."""
    (count, inputs, depth), (outputs, width) = x.shape, y.shape[1:]
    weights, length = tables[2].shape[1:]
    if not count * depth * width * weights:
        return x.new_zeros(weights, depth, width)
    rows, tile = _largest_tile(x)[0], (_tile(depth, 64), _tile(width, 64))
    grid = triton.cdiv(depth, tile[0]), triton.cdiv(width, tile[1])
    span = rows * triton.cdiv(
        triton.cdiv(count, rows), triton.cdiv(_PROGRAMS, weights * grid[0] * grid[1])
    )
    shares = triton.cdiv(count, span)
    partial = x.new_empty(shares, weights, depth, width, dtype=accumulator(x.dtype))
    gram[(shares * weights, *grid)](
        x.contiguous(), y.contiguous(), partial, tables[2].contiguous(),
        count, inputs, outputs, weights, length, depth, width, span,
        rows, *tile, precision(x.dtype),
    )  # fmt: skip
    return partial.sum(0).to(x.dtype)
