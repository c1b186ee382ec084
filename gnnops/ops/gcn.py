"""GCN's normalised sum, with no edge list built for its weights or its self loops."""

import torch
from torch import Tensor

from gnnops._derivatives import Differentiable, Tensors
from gnnops._schema import Arguments
from gnnops.ops._dtypes import accumulator, as_weight
from gnnops.ops._edges import at_sources
from gnnops.ops.aggregate import aggregate, by_target, gather, reduce_over
from gnnops.plans.graph import Graph, as_graph


def gcn_aggregate(
    x: Tensor,
    graph: Graph | Tensor,
    *,
    edge_weight: Tensor | None = None,
    self_loops: bool = True,
    loop_weight: float = 1.0,
) -> Tensor:
    """D^-½ A D^-½ x (Kipf and Welling, 2017), where D holds the weighted in-degrees.

    Args:
        x: [N, ...].
        graph: a `Graph`, or a plain `edge_index`, which is then planned on every call.
        edge_weight: [E], in the caller's edge order.
        self_loops: each node has exactly one self loop in A. With `edge_weight`, it weighs what the
            node's last self loop does, or `loop_weight` if there is none.
    """
    graph = as_graph(graph, x.size(0))
    if edge_weight is None:
        return _gcn_aggregate(x=x, scale=None, plan=graph.plan, self_loops=self_loops)[0]
    return _weighted(x, graph, as_weight(edge_weight, x), loop_weight if self_loops else None)


def _weighted(x: Tensor, graph: Graph, weight: Tensor, loop_weight: float | None) -> Tensor:
    """Made of ops with gradients, since each weight reaches the result through two degrees."""
    plan, edges, wide = graph.plan, graph.num_edges, accumulator(x.dtype)
    if not x.is_floating_point() or not x.size(0) == graph.num_sources == graph.num_nodes:
        raise ValueError(f"x must hold real features for the sources and targets of {graph}")
    if weight.shape != (edges,) or weight.dtype != wide:
        raise ValueError(
            f"edge_weight must be {wide} of shape [{edges}], "
            f"not {weight.dtype} of shape {list(weight.shape)}"
        )
    groups, own = by_target(plan), None
    if loop_weight is not None:
        targets = groups.out_targets
        is_loop = plan.sources() == targets
        # Entry 0 of the padded weights stands for no loop.
        numbers = (groups.out_edges + 1) * is_loop
        last = numbers.new_zeros(x.size(0)).scatter_reduce(0, targets.long(), numbers, "amax")
        own = gather(torch.cat([weight.new_full((1,), loop_weight), weight]), last)
        # Shared with the listed loops, as a weight of 0 on those would turn infinity into NaN.
        own = own / (1 + reduce_over(is_loop.to(wide), groups))
        weight = torch.where(is_loop, reduce_over(own, groups.transposed()), weight)
    degree = reduce_over(weight, groups)
    degree = degree if own is None else degree + own
    scale = degree.masked_fill(degree == 0, 1).rsqrt().masked_fill(degree == 0, 0)
    at_ends = at_sources(scale, plan) * reduce_over(scale, groups.transposed())
    own = None if own is None else own * scale.square()
    return aggregate(x, graph, edge_weight=weight * at_ends, self_weight=own)


def _fake(a: Arguments) -> tuple[Tensor, Tensor]:
    nodes = a.x.size(0) if a.scale is None else 0
    return a.x.new_empty(a.x.shape), a.x.new_empty(nodes, dtype=accumulator(a.x.dtype))


def _gradients(a: Arguments, grad: Tensor) -> Tensors:
    plan = a.plan.transposed()
    return {"x": _gcn_aggregate(x=grad, scale=a.scale, plan=plan, self_loops=a.self_loops)[0]}


_gcn_aggregate = Differentiable(
    "gcn_aggregate(Tensor x, Tensor? scale, Plan plan, bool self_loops) -> (Tensor, Tensor)",
    _fake,
    inputs=("x",),
    keep=lambda a, output: {"scale": output[1] if a.scale is None else a.scale},
    gradients=_gradients,
    multilinear=True,
    channels=("x",),
)
