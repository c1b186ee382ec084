"""What accelerated modules call in place of PyG's functions. Each leaves unusual input to PyG."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch_geometric import nn as pyg
from torch_geometric import utils
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from gnnops._compat import needs_dispatcher
from gnnops.ops import groups
from gnnops.ops.aggregate import reduce_over
from gnnops.plans.graph import Plan, plan_index
from gnnops.pyg.aggregations import BASIC, reductions
from gnnops.pyg.edges import TARGET, Edges, as_constant, once
from gnnops.pyg.fusion.deferred import Deferred, settled
from gnnops.pyg.fusion.forms import LINEAR, Along, reduced
from gnnops.pyg.fusion.rules import is_dense
from gnnops.pyg.fusion.vetting import TRUSTED

_NARROW = 8  # ATen adds up rows below this width in less time than planning takes


class Call(NamedTuple):
    edges: Edges
    targets: Tensor  # the `index` that `message` was given


CALL: ContextVar[Call | None] = ContextVar("propagate", default=None)


def is_traced() -> bool:
    """Whether a compiler, an exporter or a transform is at work, which gets PyG's own code."""
    return is_compiling() or needs_dispatcher()


def is_features(x: Any) -> bool:
    return is_dense(x) and x.is_floating_point() and (x.is_cpu or x.is_cuda)


def is_index(index: Any, dims: int) -> bool:
    is_integer = is_dense(index) and index.dtype in (torch.int64, torch.int32)
    return is_integer and index.dim() == dims and (index.is_cpu or index.is_cuda)


def _call_with(index: Any, size: Any) -> Edges | None:
    """The edges of the running `propagate`, if `index` and `size` are its targets."""
    call = CALL.get()
    if call is None or index is not call.targets or size != call.edges.counts[TARGET]:
        return None
    return call.edges


def _fits(src: Any, index: Any, dim: int) -> bool:
    """Whether the kernels can reduce `src` by `index`."""
    if is_traced() or not (is_features(src) and is_index(index, 1) and src.numel() and src.dim()):
        return False
    return dim in (0, -src.dim()) and (len(src), src.device) == (len(index), index.device)


def _size(index: Tensor, size: Any) -> int:
    return int(index.max()) + 1 if size is None else int(size)


def _plan(index: Tensor, size: Any) -> Plan:
    edges = _call_with(index, size)
    return plan_index(index, _size(index, size)) if edges is None else edges.groups(TARGET)


def _reduced(src: Any, index: Any, dim: int, size: Any, how: str) -> Tensor | None:
    """None where PyG's own function should run."""
    if not _fits(src, index, dim) or (how in LINEAR and src.numel() < _NARROW * len(src)):
        return None
    if (edges := _call_with(index, size)) is not None:
        return reduced(Along(edges), src, 0, how, None)
    return reduce_over(src, _plan(index, size), how)


def scatter(
    src: Any, index: Tensor, dim: int = 0, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    how = reductions(reduce)
    if isinstance(src, Deferred) and how in BASIC:
        form = src.form
        is_along = dim in (form.axis, form.axis - src.ndim)
        if is_along and _call_with(index, dim_size) is form.along.edges:
            return form.total(how[0])
    src = settled(src, "scatter")
    out = _reduced(src, index, dim, dim_size, how[0]) if how in BASIC else None
    return utils.scatter(src, index, dim, dim_size, reduce) if out is None else out


class _Softmax(torch.autograd.Function):
    """`of_group(x, how)` gives each row the reduction of its group. Only the result is kept."""

    @staticmethod
    def forward(ctx: Any, src: Tensor, of_group: Callable[[Tensor, str], Tensor]) -> Tensor:
        out = (src - of_group(src, "max")).exp_()
        ctx.save_for_backward(out.div_(of_group(out, "sum")))
        ctx.of_group = of_group
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (out,) = ctx.saved_tensors
        weighted = grad * out
        return weighted.addcmul(out, ctx.of_group(weighted, "sum"), value=-1), None


def softmax(
    src: Any,
    index: Tensor | None = None,
    ptr: Tensor | None = None,
    num_nodes: int | None = None,
    dim: int = 0,
) -> Tensor:
    src = settled(src, "softmax")
    if index is None or not _fits(src, index, dim):
        return utils.softmax(src, index, ptr, num_nodes, dim)
    # The result is a copy, since callers of PyG's softmax may write to theirs.
    if src.is_cpu:  # whose kernel for an index is faster on the few columns of scores
        rows, size = index.long(), _size(index, num_nodes)

        def of_group(x: Tensor, how: str) -> Tensor:
            combine = groups.MAX if how == "max" else groups.SUM
            return groups.take_rows(groups.reduce_rows(x, rows, size, combine), rows)

        return _Softmax.apply(src, of_group).clone()
    plan = _plan(index, num_nodes)
    back = plan.transposed()
    return _Softmax.apply(src, lambda x, how: reduce_over(reduce_over(x, plan, how), back)).clone()


def _pool(original: Any, reduce: str, x: Tensor, batch: Tensor | None, size: int | None) -> Tensor:
    out = _reduced(x, batch, -2, size, reduce)
    return original(x, batch, size) if out is None else out


def global_add_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    return _pool(pyg.global_add_pool, "sum", x, batch, size)


def global_mean_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    return _pool(pyg.global_mean_pool, "mean", x, batch, size)


def global_max_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    return _pool(pyg.global_max_pool, "max", x, batch, size)


def normalised_once(
    function: Callable[..., Any],
    shares: bool,
    edge_index: Any,
    edge_weight: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """A function from edges and weights to new ones, which runs once in a pass for all layers.

    With `shares`, the callers are PyG's own layers, which never write to the new edges.
    """
    options = (*args, *kwargs.values())
    constant = edge_weight is None or (is_features(edge_weight) and not edge_weight.requires_grad)
    if not (is_index(edge_index, 2) and constant) or any(isinstance(o, Tensor) for o in options):
        return function(edge_index, edge_weight, *args, **kwargs)

    def compute(index: Tensor, weight: Tensor | None = None) -> tuple[Tensor, Tensor]:
        index, weight = function(index, weight, *args, **kwargs)
        return as_constant(index.clone() if index is edge_index else index), weight

    given = [edge_index] if edge_weight is None else [edge_index, edge_weight]
    index, weight = once((function, args, *kwargs.items()), given, compute)
    return index if shares else index.clone(), weight.clone()


POOLS = {
    pyg.global_add_pool: global_add_pool,
    pyg.global_mean_pool: global_mean_pool,
    pyg.global_max_pool: global_max_pool,
}
TRUSTED.update((scatter, softmax))


def stand_ins(cls: type) -> dict[Any, Any]:
    """PyG's functions, and what the methods of `cls` call in their place."""
    shares = cls.__module__.startswith("torch_geometric.") and issubclass(cls, pyg.MessagePassing)
    normalising = {f: partial(normalised_once, f, shares) for f in (gcn_norm, utils.get_laplacian)}
    return {utils.scatter: scatter, utils.softmax: softmax} | POOLS | normalising
