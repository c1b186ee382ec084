"""Closed walks."""

import torch
from torch import Tensor

from gnnops._library import define
from gnnops.plans.graph import PLAN_SCHEMA, Graph
from gnnops.structure._host import host_plan


def closed_walks(graph: Graph, length: int) -> Tensor:
    """[N, length] float64: column j - 1 is the diagonal of A^j, exact up to 2^53.

    Walks follow the edges' direction, and duplicate edges count each time. The work for a node is
    that of its neighbourhood of length / 2 hops, however large the graph is.
    """
    return _closed_walks(*host_plan(graph), length, False).to(graph.device)


def random_walks(graph: Graph, length: int) -> Tensor:
    """[N, length] float64: the chance that a random walk is back after 1 … `length` steps."""
    return _closed_walks(*host_plan(graph), length, True).to(graph.device)


_closed_walks = define(
    f"closed_walks({PLAN_SCHEMA}, int length, bool random) -> Tensor",
    lambda offsets, *args: offsets.new_empty(offsets.size(0) - 1, args[-2], dtype=torch.float64),
)
