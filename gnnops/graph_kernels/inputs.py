"""What kernels read from a data set: tables of features, and stacks of adjacency matrices."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gnnops._limits import require_memory
from gnnops.data import DataError, Dataset
from gnnops.data.pack import numbers_of
from gnnops.graph_kernels.base import watched
from gnnops.plans.graph import Graph

MOST_DENSE_NODES = 6000
"""One factorisation of a larger matrix takes minutes, and cannot be interrupted."""
_STACK = 1 << 19  # entries


def attributes(data: Dataset, level: str = "node") -> Tensor:
    """[rows, F] float64, where F may be 0."""
    values = numbers_of(data, f"{level}_attr")
    if values is None:
        return torch.empty(int(data.sizes(level).sum()), 0, dtype=torch.float64)
    if not values.isfinite().all():
        raise DataError(f"{data.name}: a kernel needs finite {level} attributes")
    return values.double()


def codes(data: Dataset, level: str = "node") -> Tensor:
    """[rows, K] int64: the label columns, where K may be 0."""
    found = data.field(f"{level}_label")
    return (
        torch.empty(int(data.sizes(level).sum()), 0, dtype=torch.long) if found is None else found
    )


def ranges(data: Dataset, rows: slice, columns: slice) -> list[int]:
    """The first row and the number of rows, and the same for the columns."""
    parts = range(len(data))[rows], range(len(data))[columns]
    return [number for part in parts for number in (part.start, len(part))]


def require_dense(graph: Graph) -> None:
    sizes = graph.ptr.diff()
    if (sizes > MOST_DENSE_NODES).any():
        raise ValueError(
            f"graph {int(sizes.argmax())} has {int(sizes.max()):,} nodes, but this kernel works on "
            f"dense matrices and takes at most {MOST_DENSE_NODES:,}"
        )


def stacks(graph: Graph, what: str) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """The graphs that have nodes, a few of one size at a time and the largest first: their
    positions [B], their nodes [B, n], and their adjacency matrices [B, n, n] in float64."""
    require_dense(graph)
    ptr, plan, sizes = graph.ptr, graph.plan, graph.ptr.diff()
    distinct, counts = sizes.unique(return_counts=True)
    groups = zip(distinct.tolist(), sizes.argsort(stable=True).split(counts.tolist()), strict=True)
    steps = sizes.double().square() * (sizes + 300)  # small matrices run far below the peak rate
    with watched(what, float(steps.sum())) as advance:
        for n, group in reversed([pair for pair in groups if pair[0]]):
            require_memory(40 * n * n, f"the matrices of a graph of {n:,} nodes")
            for ids in group.split(max(_STACK // n**2, 1)):
                nodes = ptr[ids, None] + torch.arange(n)
                row, position = plan.leaving(nodes.flatten())
                adjacency = torch.zeros(nodes.numel(), n, dtype=torch.float64)
                adjacency[row, plan.out_targets[position] - nodes[:, 0][row // n]] = 1
                yield ids, nodes, adjacency.view(-1, n, n)
                advance(float(steps[ids].sum()))
