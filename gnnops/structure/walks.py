"""Closed walks."""

import torch
from torch import Tensor

from gnnops._library import define_named
from gnnops.plans.graph import Graph
from gnnops.structure._host import host_plan


def closed_walks(graph: Graph, length: int) -> Tensor:
    """[N, length] float64: column j - 1 is the diagonal of A^j, exact up to 2^53.

    Walks follow the edges' direction, and duplicate edges count each time. The work for a node is
    that of its neighbourhood of length / 2 hops, however large the graph is.
    """
    return _closed_walks(plan=host_plan(graph), length=length, random=False).to(graph.device)


def random_walks(graph: Graph, length: int) -> Tensor:
    """[N, length] float64: the chance that a random walk is back after 1 … `length` steps."""
    return _closed_walks(plan=host_plan(graph), length=length, random=True).to(graph.device)


_closed_walks = define_named(
    "closed_walks(Plan plan, int length, bool random) -> Tensor",
    lambda a: a.plan.in_offsets.new_empty(a.plan.num_targets, a.length, dtype=torch.float64),
)
