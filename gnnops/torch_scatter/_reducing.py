"""The reductions and the gather behind every function here.

The CPU has kernels for them. PyTorch's own ops serve other devices and dtypes, small inputs,
TorchScript, the compiler and the transforms, so this file keeps to what TorchScript reads.

An index has the axes of `src` from `start` on. With `pointers`, its last axis holds offsets.
"""

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.jit import is_scripting  # type: ignore[attr-defined]

from gnnops._compat import needs_dispatcher
from gnnops.ops import groups
from gnnops.torch_scatter.utils import aligned

# "mean" rounds integers towards 0, as the package's segments do; "floor" down, as its scatter.
_CODES = {
    "sum": groups.SUM,
    "mean": groups.MEAN,
    "floor": groups.FLOORED_MEAN,
    "max": groups.MAX,
    "min": groups.MIN,
    "mul": groups.PRODUCT,
}
_FEW = 4096  # on fewer elements, one of PyTorch's ops takes less time than a call of ours


def _is_native(src: Tensor, index: Tensor, dim: int, items: int, is_one_op: bool) -> bool:
    if is_compiling() or not (src.is_cpu and src.numel() and items):
        return False
    if is_one_op and src.numel() * items < _FEW * src.size(dim):
        return False
    is_plain = type(src) in (Tensor, torch.nn.Parameter) and type(index) is Tensor
    return is_plain and src.dtype in groups.DTYPES and not needs_dispatcher()


def positive(dim: int, src: Tensor) -> int:
    if not -src.dim() <= dim < src.dim():
        raise IndexError(f"dim is {dim}, but src has {src.dim()} dimensions")
    return dim % src.dim()


def _resized(like: Tensor, dim: int, size: int) -> list[int]:
    shape = list(like.shape)
    shape[dim] = size
    return shape


def _long(index: Tensor) -> Tensor:
    if index.dtype == torch.int64:
        return index
    if index.dtype != torch.int32:
        raise ValueError("index and indptr must be int64 or int32")
    return index.long()


def _runs(indptr: Tensor, items: int) -> Tensor:
    """The run of each item, counted from 1. The items before and after all runs are two more."""
    places = torch.arange(items, device=indptr.device).expand(_resized(indptr, -1, items))
    return torch.searchsorted(indptr.contiguous(), places.contiguous(), right=True)


def reduced(
    src: Tensor, index: Tensor, dim: int, start: int, size: int, how: str, pointers: bool = False
) -> tuple[Tensor, Tensor]:
    """The `size` groups, and for each the item that gave a max or min, or the divisor of a mean."""
    index, is_wide = _long(index), src.element_size() > 2
    if how == "sum" and is_wide and not pointers and src.dim() == 1 and index.shape == src.shape:
        out = src.new_zeros(size).scatter_add_(0, index, src)  # which the kernel cannot beat
        return out, out
    if how == "floor" and is_wide and index.dim() == 1 and 0 < dim == src.dim() - 1:
        counts = _counted(src, index, dim, start, size)  # once for all rows
        return divided(_in_one_pass(src, index, dim, start, size, "sum")[0], counts, how), counts
    return _in_one_pass(src, index, dim, start, size, how, pointers)


def _in_one_pass(
    src: Tensor, index: Tensor, dim: int, start: int, size: int, how: str, pointers: bool = False
) -> tuple[Tensor, Tensor]:
    if not is_scripting():  # noqa: SIM102, as TorchScript skips only such a block
        if _is_native(src, index, dim, src.size(dim), how == "sum" and not pointers):
            return groups.reduce_by_index(
                src=src,
                index=index,
                dim=dim,
                start=start,
                size=size,
                combine=_CODES[how],
                pointers=pointers,
            )
    if not pointers:
        return _by_torch(src, aligned(index, src, start), dim, size, how)
    runs = aligned(_runs(index, src.size(dim)), src, start)
    out, arg = _by_torch(src, runs, dim, size + 2, how)
    return out.narrow(dim, 1, size).clone(), arg.narrow(dim, 1, size).clone()


def _by_torch(src: Tensor, index: Tensor, dim: int, size: int, how: str) -> tuple[Tensor, Tensor]:
    shape, items = _resized(src, dim, size), src.size(dim)
    if how in ("max", "min") and items > 0:
        return _selected(src, index, dim, shape, how)
    wide = src.float() if src.dtype in (torch.float16, torch.bfloat16) else src
    if how == "mul" and items > 0:  # with no items at all, the package gives zeros
        if not is_scripting():
            groups.refuse_product_tangent(src)
        out = wide.new_ones(shape).scatter_reduce(dim, index, wide, "prod")
    else:
        out = wide.new_zeros(shape).scatter_add_(dim, index, wide)
    if how in ("mean", "floor"):
        ones = index.new_ones(1).expand_as(index)
        counts = index.new_zeros(shape).scatter_add_(dim, index, ones).clamp_(min=1)
        return divided(out, counts, how).to(src.dtype), counts
    return out.to(src.dtype), index.new_zeros(shape) if how in ("max", "min") else out


def divided(sums: Tensor, counts: Tensor, how: str) -> Tensor:
    if sums.is_floating_point() or sums.is_complex():
        return sums / (counts.to(sums.dtype) if sums.element_size() > 2 else counts.float())
    return sums.div(counts, rounding_mode="floor" if how == "floor" else "trunc")


def _selected(
    src: Tensor, index: Tensor, dim: int, shape: list[int], how: str
) -> tuple[Tensor, Tensor]:
    """As in the package, the first of equal items wins, and no max is -inf nor any min +inf."""
    values, items = src.detach(), src.size(dim)
    best = values.new_zeros(shape).scatter_reduce(dim, index, values, "a" + how, include_self=False)
    wins = values == best.gather(dim, index)
    if src.is_floating_point():
        never = values.isneginf() if how == "max" else values.isposinf()
        wins = wins.logical_and(never.logical_not()).logical_or(values.isnan())
    places = aligned(torch.arange(items, device=src.device), src, dim).where(wins, items)
    arg = index.new_full(shape, items).scatter_reduce(dim, index, places, "amin")
    return src.gather(dim, arg.clamp(max=items - 1)).masked_fill(arg == items, 0), arg


def spread(
    src: Tensor, index: Tensor, dim: int, start: int, items: int, pointers: bool = False
) -> Tensor:
    """For each of `items`, the row of its group, or 0 if no run holds it."""
    index = _long(index)
    if not pointers and src.dim() == 1 and index.size(0) == items < 20_000:
        return src.gather(0, index)  # a call of the kernel would take longer
    if not is_scripting():  # noqa: SIM102
        if _is_native(src, index, dim, items, not pointers):
            return groups.spread_by_index(
                src=src, index=index, dim=dim, start=start, size=items, pointers=pointers
            )
    if pointers:
        padding = src.new_zeros(_resized(src, dim, 1))
        src, index = torch.cat([padding, src, padding], dim), _runs(index, items)
    if index.dim() == 1 and index.size(0) == items:
        return src.index_select(dim, index)
    return src.gather(
        dim, aligned(index, src.new_empty(1).expand(_resized(src, dim, items)), start)
    )


def reduced_into(
    out: Tensor, src: Tensor, index: Tensor, dim: int, start: int, how: str
) -> tuple[Tensor, Tensor]:
    """As `reduced`, with what `out` holds as one more item of each group, which is not counted."""
    size = out.size(dim)
    if out.dtype != src.dtype or list(out.shape) != _resized(src, dim, size):
        raise ValueError("out must have the dtype of src, and its shape except along dim")
    if how in ("max", "min"):
        found, arg = reduced(src, index, dim, start, size, how)
        beats = found > out if how == "max" else found < out
        wins = beats.logical_or(found != found).logical_and(arg < src.size(dim))
        return out.copy_(found.where(wins, out)), arg.where(wins, src.size(dim))
    if how == "mul":
        if src.numel() > 0:
            out.copy_(out.clone() * reduced(src, index, dim, start, size, how)[0])
    elif src.numel() < 2 * out.numel():  # then a new result would cost more than it saves
        out.scatter_add_(dim, aligned(_long(index), src, start), src)
    else:
        out.add_(reduced(src, index, dim, start, size, "sum")[0])
    if how in ("mean", "floor"):
        out.copy_(divided(out, _counted(src, index, dim, start, size), how))
    return out, out


def _counted(src: Tensor, index: Tensor, dim: int, start: int, size: int) -> Tensor:
    """The number of items in each group, or 1 for none, shaped to broadcast against the groups."""
    shape = [1] * start + list(index.shape) + [1] * (src.dim() - start - index.dim())
    shape[dim] = src.size(dim)
    index = _long(index)
    ones = index.new_ones(shape)
    entries = aligned(index, ones, start)
    return index.new_zeros(_resized(ones, dim, size)).scatter_add_(dim, entries, ones).clamp_(min=1)
