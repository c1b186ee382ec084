"""Choosing between all runs in full and their `MarkSets`, which give the same results."""

import torch
from torch import Tensor

from gnnops._limits import memory_of
from gnnops.ops._dtypes import accumulator
from gnnops.ops.aggregate import reduce_over
from gnnops.ops.marked import dropped_aggregate
from gnnops.ops.runs import RunSpace, count_subsets
from gnnops.plans.balls import ball_sizes, balls
from gnnops.plans.graph import Graph
from gnnops.plans.mark_sets import MarkLayer, MarkSets, lists_of

# A row of a set costs this many of a run, since its neighbours are listed and its plan is made.
_ROW_COST = 1.3


def _reach_sizes(graph: Graph, layers: int) -> list[Tensor]:
    """For each layer, the number of nodes whose marks reach each node."""
    host, most = graph.to("cpu"), memory_of(graph.device)[1] / 64
    backwards = host.plan.transposed()
    return [ball_sizes(backwards, host.ptr, hops, most)[0] for hops in range(1, layers + 1)]


def count_set_rows(graph: Graph, k: int, layers: int) -> Tensor:
    """[B] float64: the rows of each graph's sets of at most k marks, on average over the layers."""
    rows = torch.stack([count_subsets(sizes, k) for sizes in _reach_sizes(graph, layers)]).mean(0)
    return rows.new_zeros(graph.num_graphs).index_add_(0, graph.batch.cpu(), rows).ceil()


def sets_of_all(graph: Graph, k: int, layers: int, featured: bool) -> MarkSets | None:
    """For the runs of `all_subsets`, unless the balls cover so much that the runs cost less."""
    host, sizes = graph.to("cpu"), _reach_sizes(graph, layers)
    nodes = host.ptr.diff()[host.batch]
    rows = sum(float(count_subsets(one, k).sum()) for one in sizes)
    if _ROW_COST * rows >= layers * float(count_subsets(nodes, k).sum()):
        return None
    backwards, reach = host.plan.transposed(), []
    for hops, known in enumerate([torch.ones_like(nodes), *sizes]):
        found = balls(backwards, hops, known)
        reach.append((found.starts, found.nodes))
    # The marks that a set leaves over may fall anywhere outside the ball.
    k = min(k, int(nodes.max()))
    runs = [
        torch.stack([count_subsets(nodes - one.long(), k - size) for size in range(k + 1)], 1)
        for one in sizes
    ]
    return MarkSets(graph, reach, runs, featured)


def sets_of_drawn(
    runs: RunSpace, marks: Tensor, layers: int, featured: bool, dropped: bool
) -> tuple[MarkSets, Tensor] | None:
    """For drawn runs: a node has a row for each run with a mark in its reach, and one for the rest.

    Also says which of the last rows are marked. None if the runs cost less, as they do on a GPU,
    which would have to wait for the plan.
    """
    if torch.compiler.is_compiling() or not marks.is_cpu:
        return None
    reached, nobody = [marks], torch.zeros_like(marks)
    for _ in range(layers):
        seen = dropped_aggregate(reached[-1][:, None].float(), runs, nobody, add_self=True)
        reached.append(seen[:, 0] > 0)
    graph, (starts, nodes) = runs.graph, runs.layout()
    rows = sum(int(one.count_nonzero()) + graph.num_nodes for one in reached[1:])
    if _ROW_COST * rows >= layers * runs.num_rows:
        return None
    reach = []
    for one in reached:
        found = one.nonzero()[:, 0]
        owners = nodes[found]
        reach.append(lists_of(owners, found - starts[owners], graph.num_nodes))
    rests = [(starts.diff() - offsets.diff()).double() for offsets, _ in reach[1:]]
    tables = [torch.stack([rest, torch.ones_like(rest)], 1) for rest in rests]
    last = marks.new_zeros(len(found) + graph.num_nodes)
    last[torch.arange(len(found)) + owners + 1] = marks[found]
    return MarkSets(graph, reach, tables, featured, dropped), last


def mean_over_runs(x: Tensor, layer: MarkLayer, kept: Tensor | None = None) -> Tensor:
    """`RunSpace.pool_nodes` for the rows after `layer`."""
    totals = reduce_over(layer.weight[:, None], layer.by_node)[layer.by_node.out_targets, 0]
    share = layer.weight / totals if kept is None else layer.weight / totals * kept
    return reduce_over(x, layer.by_node, weight=share.to(accumulator(x.dtype)))
