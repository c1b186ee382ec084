"""Softmax, log-sum-exp and the standard deviation over groups, which `scatter` describes."""

from torch import Tensor

from gnnops.torch_scatter._reducing import positive, reduced, spread
from gnnops.torch_scatter.scatter import first_axis, group_count, scatter_sum


def _at_items(rows: Tensor, src: Tensor, index: Tensor, dim: int) -> Tensor:
    return spread(rows, index, dim, first_axis(index, dim), src.size(dim))


def _centred(src: Tensor, index: Tensor, dim: int, size: int) -> tuple[Tensor, Tensor]:
    """`src` less the greatest of its group, so that no power overflows, and those greatest."""
    if not src.is_floating_point():
        raise ValueError("a softmax or a log-sum-exp needs floating point numbers in src")
    top = reduced(src.detach(), index, dim, first_axis(index, dim), size, "max")[0]
    return src - _at_items(top, src, index, dim), top


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax within each group, in the shape of `src`."""
    dim, size = positive(dim, src), group_count(index, dim_size)
    powers = _centred(src, index, dim, size)[0].exp_()
    return powers / _at_items(scatter_sum(powers, index, dim, None, size), src, index, dim)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`. `eps` is added to each sum of powers."""
    dim, size = positive(dim, src), group_count(index, dim_size)
    centred = _centred(src, index, dim, size)[0]
    sums = scatter_sum(centred.exp(), index, dim, None, size)
    return centred.sub_(_at_items((sums + eps).log(), src, index, dim))


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """The logarithm of each group's sum of powers, or 0 if it has none. `out` is one more item."""
    dim = positive(dim, src)
    size = group_count(index, dim_size) if out is None else out.size(dim)
    centred, top = _centred(src, index, dim, size)
    sums = scatter_sum(centred.exp_(), index, dim, None, size)
    empty = sums == 0
    found = (sums.masked_fill(empty, 1) + eps).log() + top
    if out is None:
        return found.masked_fill(empty, 0)
    before = out.clone()
    return out.copy_(before.where(empty, before.logaddexp(found)))


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """The standard deviation of each group. As in the package, 1e-6 is added to the divisor, and
    the sums of squares are added to `out`, which is not the result."""
    dim = positive(dim, src)
    size = group_count(index, dim_size) if out is None else out.size(dim)
    src = src if src.is_floating_point() else src * 1.0
    mean, counts = reduced(src, index, dim, first_axis(index, dim), size, "floor")
    centred = src - _at_items(mean, src, index, dim)
    squares = scatter_sum(centred * centred, index, dim, out, size)
    divisor = counts.to(squares.dtype)
    divisor = (divisor - (1 - 1e-6)).clamp_(min=1 + 1e-6) if unbiased else divisor + 1e-6
    return (squares / divisor).sqrt_()
