"""Reductions and gathers over runs of items, along the last axis of `index` or `indptr`.

`index` is sorted, and gives each item's run. `indptr` gives the offset at which each run begins,
and the end of the last. With `out`, the `_coo` reductions include its values, and the other
functions write over them. The mean of integers is rounded towards 0.
"""

from torch import Tensor

from gnnops.torch_scatter._reducing import reduced, reduced_into, spread
from gnnops.torch_scatter.scatter import group_count


def _axis(src: Tensor, index: Tensor) -> int:
    if not 1 <= index.dim() <= src.dim():
        raise ValueError(f"the index has {index.dim()} dimensions, but src has {src.dim()}")
    return index.dim() - 1


def _reduction(reduce: str) -> str:
    if reduce not in ("sum", "add", "mean", "min", "max"):
        raise ValueError(f"reduce must be sum, add, mean, min or max, not {reduce}")
    return "sum" if reduce == "add" else reduce


def _written(found: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return found
    if out.shape != found.shape or out.dtype != found.dtype:
        raise ValueError("out must have the shape and dtype of the result")
    return out.copy_(found)


def _coo(
    src: Tensor, index: Tensor, out: Tensor | None, dim_size: int | None, how: str
) -> tuple[Tensor, Tensor]:
    dim = _axis(src, index)
    if out is not None:
        return reduced_into(out, src, index, dim, 0, how)
    if dim_size is None:
        dim_size = group_count(index[..., -1:], None)
    return reduced(src, index, dim, 0, dim_size, how)


def _csr(src: Tensor, indptr: Tensor, out: Tensor | None, how: str) -> tuple[Tensor, Tensor]:
    size = max(indptr.size(-1) - 1, 0)
    found, arg = reduced(src, indptr, _axis(src, indptr), 0, size, how, True)
    return _written(found, out), arg


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return _coo(src, index, out, dim_size, "sum")[0]


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return _coo(src, index, out, dim_size, "mean")[0]


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    return _coo(src, index, out, dim_size, "min")


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    return _coo(src, index, out, dim_size, "max")


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """The values for `reduce`, which is "sum" (or "add"), "mean", "min" or "max"."""
    return _coo(src, index, out, dim_size, _reduction(reduce))[0]


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return _csr(src, indptr, out, "sum")[0]


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return _csr(src, indptr, out, "mean")[0]


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return _csr(src, indptr, out, "min")


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return _csr(src, indptr, out, "max")


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """The values for `reduce`, which is "sum" (or "add"), "mean", "min" or "max"."""
    return _csr(src, indptr, out, _reduction(reduce))[0]


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """The row of `src` for each entry of `index`."""
    return _written(spread(src, index, _axis(src, index), 0, index.size(-1)), out)


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each row of `src`, as often as its run is long. Items in no run are 0, or as in `out`."""
    dim = _axis(src, indptr)
    if src.size(dim) != max(indptr.size(-1) - 1, 0):
        raise ValueError(f"src has {src.size(dim)} rows, but indptr has {indptr.size(-1)} offsets")
    if out is None:
        items = int(indptr[..., -1].max()) if src.numel() > 0 else 0
        return spread(src, indptr, dim, 0, items, True)
    items = out.size(dim)
    found = spread(src, indptr, dim, 0, items, True)
    if src.numel() == 0 or int(indptr[..., 0].max()) > 0 or int(indptr[..., -1].min()) < items:
        held = spread(src.new_ones(src.shape), indptr, dim, 0, items, True)
        found = found.where(held > 0, out)
    return _written(found, out)


segment_add_coo = segment_sum_coo
segment_add_csr = segment_sum_csr
