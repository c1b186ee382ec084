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
from gnnops.ops.aggregate import reduce_over
from gnnops.plans.graph import Plan, plan_index
from gnnops.pyg.aggregations import BASIC, reductions
from gnnops.pyg.edges import TARGET, Edges, as_constant, once
from gnnops.pyg.fusion.deferred import Deferred, settled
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
    if call is None or index is not call.targets or size != call.edges.graph.num_nodes:
        return None
    return call.edges


def _groups(src: Any, index: Any, dim: int, size: Any, sums: bool = False) -> Plan | None:
    """The plan of `index`, where the kernels can and should reduce `src` by it."""
    if is_traced() or not (is_features(src) and is_index(index, 1) and src.numel()):
        return None
    if not -src.dim() <= dim < src.dim() or dim % src.dim() or src.size(0) != index.size(0):
        return None
    if (edges := _call_with(index, size)) is not None:
        return edges.groups(TARGET)
    if sums and src.numel() < _NARROW * src.size(0):
        return None
    return plan_index(index, int(index.max()) + 1 if size is None else int(size))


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
    plan = _groups(src, index, dim, dim_size, how in BASIC[:2]) if how in BASIC else None
    if plan is None:
        return utils.scatter(src, index, dim, dim_size, reduce)
    return reduce_over(src, plan, how[0])


def softmax(
    src: Any,
    index: Tensor | None = None,
    ptr: Tensor | None = None,
    num_nodes: int | None = None,
    dim: int = 0,
) -> Tensor:
    src = settled(src, "softmax")
    plan = _groups(src, index, dim, num_nodes)
    if plan is None:
        return utils.softmax(src, index, ptr, num_nodes, dim)
    back = plan.transposed()
    powers = (src - reduce_over(reduce_over(src.detach(), plan, "max"), back)).exp()
    return powers / reduce_over(reduce_over(powers, plan), back)


def _pool(original: Any, reduce: str, x: Tensor, batch: Tensor | None, size: int | None) -> Tensor:
    plan = _groups(x, batch, -2, size, sums=reduce != "max")
    return original(x, batch, size) if plan is None else reduce_over(x, plan, reduce)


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
