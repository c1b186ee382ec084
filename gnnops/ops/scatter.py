"""Reductions over groups of rows: aggregation on a plan with one edge for each row."""

import torch
from torch import Tensor

from gnnops.ops._dtypes import per_row
from gnnops.ops._reductions import MAX, MEAN, reduction
from gnnops.ops.aggregate import reduce_over
from gnnops.plans.graph import Graph, Plan, plan_groups, plan_index, require_graph


def scatter(
    src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduces the slices of `src` along `dim` into the groups that `index` names.

    As `torch_geometric.utils.scatter`, for "sum" (or "add"), "mean", "max" and "min". An empty
    group gives 0. `dim_size` defaults to the largest index plus one. As in `torch.sum`, a sum of
    integers or booleans is int64.
    """
    if not -src.dim() <= dim < src.dim():
        raise IndexError(f"dim is {dim}, but src has {src.dim()} dimensions")
    if index.shape != (src.size(dim),):
        raise ValueError(
            f"index must have shape [{src.size(dim)}], the size of src along dim {dim}, "
            f"not {list(index.shape)}"
        )
    if index.device != src.device:
        raise ValueError(f"index is on {index.device}, but src is on {src.device}")
    if dim_size is None:
        dim_size = int(index.max().clamp(min=-1)) + 1 if index.numel() else 0
    plan = plan_index(index, dim_size)
    reducer = reduce_over if src.is_floating_point() else _reduce_integers
    if dim % src.dim() == 0:
        return reducer(src, plan, reduce)
    return reducer(src.movedim(dim, 0), plan, reduce).movedim(0, dim).contiguous()


def _reduce_integers(src: Tensor, plan: Plan, reduce: str) -> Tensor:
    """Integers are exact in any order and have no gradient, so ATen serves."""
    if src.is_complex():
        raise ValueError(f"src must be real, not {src.dtype}")
    code = reduction(reduce)
    if code < MAX:  # as in torch.sum, where narrow types would wrap around
        src = src.double() if code == MEAN else src.long()
    sizes = per_row(plan.in_degree(), src)
    index = per_row(plan.out_targets.long(), src).expand_as(src)
    how = ("sum", "sum", "amax", "amin")[code]
    out = src.new_zeros(sizes.size(0), *src.shape[1:])
    out = out.scatter_reduce(0, index, src, how, include_self=False)
    return (out / sizes.clamp(min=1)).to(torch.get_default_dtype()) if code == MEAN else out


def pool(x: Tensor, graph: Graph, reduce: str = "sum") -> Tensor:
    """Reduces the nodes of each graph in a batch: [N, ...] → [B, ...]."""
    return reduce_over(x, _membership(graph), reduce)


def unpool(x: Tensor, graph: Graph) -> Tensor:
    """Copies each graph's row to its nodes: [B, ...] → [N, ...]."""
    return reduce_over(x, _membership(graph).transposed())


def _membership(graph: Graph) -> Plan:
    require_graph(graph, "to pool by a batch vector, use scatter(x, batch)")
    return plan_groups(*graph.batching())
