"""δ-2-LGNN's first round, with its first linear map taken on nodes and edges.

A pair starts as x[u, v] = a[u] + b[v] + s[u, v], where s is zero except on edges and the diagonal.
With A the adjacency and d the degrees, its local sums are

    at position 0:  (A a)[u] + d[u] b[v] + Σ over w → u of s[w, v]
    at position 1:  d[v] a[u] + (A b)[v] + Σ over w → v of s[u, w]

So the product is a weighted sum of a few mapped rows of nodes and edges, and x is never formed.
"""

from typing import Any

import torch
from torch import Tensor

from gnnops._compat import needs_dispatcher
from gnnops.nn.dense import blocks_of, is_plain, run_blocks
from gnnops.nn.tuples import TupleConv, TupleEncoder
from gnnops.ops.aggregate import aggregate
from gnnops.ops.linear import linear
from gnnops.ops.tuple_space import TupleSpace
from gnnops.plans.graph import Graph

_FEWEST_PAIRS = 4096  # below this, the extra calls cost more than the products save


def first_round(
    encoder: TupleEncoder, conv: Any, x: Tensor, edge_attr: Tensor, space: TupleSpace
) -> Tensor | None:
    """conv(encoder(x, edge_attr, space), space), or None where this form does not apply or pay.

    Its plan depends on the data, which neither a compiler nor a GPU should wait for.
    """
    if torch.compiler.is_compiling() or needs_dispatcher() or not (x.is_cpu and space.is_dense):
        return None
    if not (is_plain(encoder, TupleEncoder) and is_plain(conv, TupleConv) and conv.is_local()):
        return None
    graph, blocks = space.graph, blocks_of(conv.mlp)
    paths = int(graph.in_degree().square().sum())
    if not blocks or space.k != 2 or space.num_tuples < max(paths, _FEWEST_PAIRS):
        return None

    first, second, on_edges, equal = encoder.terms(0, x, edge_attr)
    weight = conv.mlp.get_parameter("0.weight")
    stacked = torch.cat(weight.split(x.size(1), 1))

    def mapped(rows: Tensor) -> Tensor:
        return linear(rows, stacked).unflatten(1, (3, -1))

    (a_own, a_zero, a_one), (b_own, b_zero, b_one) = (
        mapped(first).unbind(1),
        mapped(second).unbind(1),
    )
    of_nodes = a_own + aggregate(a_zero, graph), b_own + aggregate(b_one, graph), b_zero, a_one
    sparse = mapped(torch.cat([on_edges, equal.expand_as(first)]))
    table = torch.cat([torch.stack(of_nodes, 1).flatten(0, 1), sparse.flatten(0, 1)])
    terms, weights = _terms(space, torch.promote_types(table.dtype, torch.float32))
    product = aggregate(table, terms, edge_weight=weights)
    return run_blocks([(None, blocks[0][1]), *blocks[1:]], product)


def _terms(space: TupleSpace, dtype: torch.dtype) -> tuple[Graph, Tensor]:
    """The edges from the table's rows to the pairs, and their weights.

    The table has four rows for each node, and then three for each edge and diagonal entry.
    """
    graph, nodes = space.graph, torch.arange(space.graph.num_nodes, dtype=torch.int32)
    ptr, batch = graph.batching()
    first, size = ptr[batch], ptr.diff()[batch]
    origin = size.cumsum(0, dtype=torch.int32) - size - first  # the row of (u, v) is origin[u] + v
    pairs = torch.arange(space.num_tuples, dtype=torch.int32)
    u = torch.repeat_interleave(size, output_size=space.num_tuples)
    v = pairs - origin.index_select(0, u)

    plan = graph.plan
    left, right = (torch.cat([side.sources(), nodes]) for side in (plan, plan.transposed()))
    slots = 4 * len(nodes) + 3 * torch.arange(len(left), dtype=torch.int32)
    (from_left, new_left), (from_right, new_right) = (
        (entry, plan.out_targets[position]) for entry, position in map(plan.leaving, (left, right))
    )
    sources = (
        4 * u,
        4 * v + 1,
        4 * v + 2,
        4 * u + 3,
        slots,
        slots[from_left] + 1,
        slots[from_right] + 2,
    )
    targets = (
        *[pairs] * 4,
        origin[left] + right,
        origin[new_left] + right[from_left],
        origin[left[from_right]] + new_right,
    )
    index = torch.cat([*sources, *targets]).view(2, -1)
    weights, degree = torch.ones(index.size(1), dtype=dtype), plan.in_degree().to(dtype)
    weights[2 * len(pairs) : 4 * len(pairs)] = degree.index_select(0, torch.cat([u, v]))
    return Graph(index, (4 * len(nodes) + 3 * len(left), len(pairs))), weights
