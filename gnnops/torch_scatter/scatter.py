"""Reductions of the items that share an entry of `index`, along `dim`.

`index` is broadcast to `src`. There are `dim_size` groups, by default the largest entry plus one.
With `out`, its values take part, and the result is written to it.
"""

from torch import Tensor

from gnnops.torch_scatter._reducing import positive, reduced, reduced_into


def group_count(index: Tensor, dim_size: int | None) -> int:
    if dim_size is not None:
        return dim_size
    return int(index.max()) + 1 if index.numel() > 0 else 0


def first_axis(index: Tensor, dim: int) -> int:
    """The axis of `src` for which the first of `index` stands."""
    return dim if index.dim() == 1 else 0


def _scatter(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, how: str
) -> tuple[Tensor, Tensor]:
    dim = positive(dim, src)
    if out is not None:
        return reduced_into(out, src, index, dim, first_axis(index, dim), how)
    return reduced(src, index, dim, first_axis(index, dim), group_count(index, dim_size), how)


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The sum of each group."""
    return _scatter(src, index, dim, out, dim_size, "sum")[0]


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The product of each group, which is 1 for an empty one."""
    return _scatter(src, index, dim, out, dim_size, "mul")[0]


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The mean of each group, which is 0 for an empty one. That of integers is rounded down."""
    return _scatter(src, index, dim, out, dim_size, "floor")[0]


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The least of each group and its position. An empty group gives 0 and `src.size(dim)`."""
    return _scatter(src, index, dim, out, dim_size, "min")


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The greatest of each group and its position, as `scatter_min`."""
    return _scatter(src, index, dim, out, dim_size, "max")


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """The values for `reduce`, which is "sum" (or "add"), "mul", "mean", "min" or "max"."""
    if reduce not in ("sum", "add", "mul", "mean", "min", "max"):
        raise ValueError(f"reduce must be sum, add, mul, mean, min or max, not {reduce}")
    how = "sum" if reduce == "add" else "floor" if reduce == "mean" else reduce
    return _scatter(src, index, dim, out, dim_size, how)[0]


scatter_add = scatter_sum
