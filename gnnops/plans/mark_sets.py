"""`MarkSets`: a marking network's runs, with one row for all that a node cannot tell apart.

After l layers, a node's state depends only on the marks within l hops of it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops._library import define
from gnnops._movable import Movable, register_tuple
from gnnops.plans.balls import unknown_size
from gnnops.plans.graph import Graph, Plan, plan_groups
from gnnops.plans.triples import Part, Triples, plan_triples

Lists = tuple[Tensor, Tensor]
"""int32 offsets, and the rising items of each node. An item is a node to mark, or a run."""


def _fake_layer(offsets: Tensor, *_: Any) -> list[Tensor]:
    plain, marked = (offsets.new_empty(3, unknown_size()) for _ in range(2))
    firsts = offsets.new_empty(offsets.shape, dtype=torch.long)
    return [plain, marked, offsets.new_empty(unknown_size()), firsts]


_mark_layer = define("mark_layer(Plan plan, Tensor[] lists, int k) -> Tensor[]", _fake_layer)


class MarkLayer(NamedTuple):
    """The rows after one layer.

    Attributes:
        marked: the messages from marked nodes, into the few rows that get any.
        plain: all others, each row's own earlier one, and the rows of `marked`. Its second table
            has the edges' rows, if they have features, and then those of `marked`.
        weight: float64: how many runs each row stands for.
        by_node: an edge from each row to its node.
    """

    marked: Triples | None
    plain: Triples
    weight: Tensor
    by_node: Plan


register_tuple(MarkLayer)


class MarkSets(Movable):
    """A row for each node and each set of at most k of the items in its reach, after each layer.

    Args:
        reach: each node's items before the first layer, which mark it, and after each layer.
        runs: [N, k + 1] for each layer: how many runs a node's set of each size stands for.
        featured: whether messages read the edges.
        dropped: whether marked nodes send nothing.
    """

    def __init__(
        self,
        graph: Graph,
        reach: Sequence[Lists],
        runs: Sequence[Tensor],
        featured: bool,
        dropped: bool = False,
    ) -> None:
        plan, device = graph.to("cpu").plan, graph.device
        k, edges = runs[0].size(1) - 1, graph.num_edges * featured
        counts = reach[0][0].diff() + 1  # before the first layer, a set has one item or none
        self.nodes = torch.repeat_interleave(counts).to(device)
        self.marks = torch.ones(len(self.nodes), dtype=torch.bool, device=device)
        self.marks[counts.cumsum(0) - counts] = False
        layers, before = [], len(self.nodes)
        for depth, table in enumerate(runs):
            lists = [*reach[depth + 1], *reach[depth], *reach[0]]
            plain, marked, sizes, firsts = _mark_layer(*plan, lists, k)
            receivers, numbers = marked[0].unique_consecutive(return_inverse=True)
            second = edges + len(receivers) * (not dropped)
            plain[2].masked_fill_(plain[2] == edges, second) if featured else plain[2].fill_(second)
            parts: list[Part] = [(plain[0], plain[1], plain[2])]
            into_few = None
            if not dropped:
                parts.append((receivers, None, torch.arange(edges, second, dtype=torch.int32)))
                few = numbers, marked[1], marked[2] if featured else None
                into_few = plan_triples([few], (len(receivers), before, edges), device)
            nodes = torch.repeat_interleave(firsts.diff().int())
            weight = table.flatten()[nodes * (k + 1) + sizes].to(device)
            by_node = plan_groups(firsts.int().to(device), nodes.to(device))
            into_all = plan_triples(parts, (len(sizes), before, second), device)
            layers.append(MarkLayer(into_few, into_all, weight, by_node))
            before = len(sizes)
        self.layers = tuple(layers)


def lists_of(nodes: Tensor, items: Tensor, count: int) -> Lists:
    """From pairs (node, item) in rising order."""
    return F.pad(nodes.bincount(minlength=count).cumsum(0), (1, 0)).int(), items.int()
