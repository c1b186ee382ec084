"""The nodes within a few hops of each node, and how many tuples they make. Runs on the host."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops._library import define
from gnnops._limits import memory_of, require_memory
from gnnops._movable import register_tuple
from gnnops.plans.graph import Graph, Plan

_TERM_BYTES = 64  # while its plan is made
_SAMPLED_FROM, _SAMPLE = 4096, 64  # nodes in a graph, and roots in its sample


class Balls(NamedTuple):
    """Pairs (root, node) in rising order with their distances, and each root's first. All int32."""

    starts: Tensor
    roots: Tensor
    nodes: Tensor
    distances: Tensor


register_tuple(Balls)


def unknown_size() -> Any:
    return torch.library.get_ctx().new_dynamic_size()


def _fake_balls(*arguments: Any) -> list[Tensor]:
    size = unknown_size()
    return [arguments[0].new_empty(size) for _ in range(3)]


_sizes = define(
    "ball_sizes(Plan plan, Tensor roots, int hops) -> Tensor",
    lambda *arguments: arguments[-2].new_empty(arguments[-2].shape, dtype=torch.long),
)
_balls = define("balls(Plan plan, Tensor offsets, int hops) -> Tensor[]", _fake_balls)


def balls(plan: Plan, hops: int, sizes: Tensor) -> Balls:
    """Follows the outgoing edges. `sizes` are those of the balls, from `ball_sizes`."""
    hops = min(hops, plan.num_targets)
    starts = F.pad(sizes.long().cumsum(0), (1, 0))
    return Balls(starts.int(), *_balls(*plan, starts, hops))


def ball_sizes(plan: Plan, ptr: Tensor, hops: int, most: float) -> tuple[Tensor, bool]:
    """[N] float64, and whether they are exact.

    To count takes as long as to list. So if a sample shows that a graph has far more than `most`
    pairs, its nodes get the sample's mean instead.
    """
    hops, nodes = min(hops, plan.num_targets), ptr.diff()
    sizes, generator = torch.zeros(plan.num_targets, dtype=torch.float64), torch.Generator()
    for large in (nodes >= max(_SAMPLED_FROM, most**0.5)).nonzero()[:, 0].tolist():
        first, end = ptr[large : large + 2].tolist()
        roots = torch.randint(first, end, (_SAMPLE,), generator=generator)
        sample = _sizes(*plan, roots, hops).double()
        # A hub that chance put in the sample must not stand for many.
        mean = float(sample.clamp(max=sample.topk(4).values[-1]).mean())
        if mean * (end - first) > 2 * most:
            sizes[first:end] = round(mean)
    roots = (sizes == 0).nonzero()[:, 0]
    sizes[roots] = _sizes(*plan, roots, hops).double()
    return sizes, len(roots) == len(sizes)


def count_tuples(
    graph: Graph,
    k: int,
    hops: int,
    root: str,
    tuple_bytes: float,
    together: bool = False,
    lines: bool = False,
) -> tuple[Tensor, Tensor]:
    """The number of tuples in each graph, and the size of each ball, in float64 on the host.

    Refuses a graph whose tuples cannot be held, or with `together` the whole batch. With `lines`,
    an op lists a term for each node of a tuple's ball, and their bytes count as further tuples.
    """
    host, most = graph.to("cpu"), min(memory_of(graph.device)[1] / tuple_bytes, 2**31 - 2)

    def count(hops: int) -> tuple[Tensor, Tensor, bool]:
        rows, exact = sizes, _ = ball_sizes(host.plan, host.ptr, hops, most)
        if k == 3:
            seconds = ball_sizes(host.plan, host.ptr, 1, most)[0] - 1 if root == "edge" else sizes
            rows = sizes * seconds
        if lines:
            rows = (rows * (1 + sizes * _TERM_BYTES / tuple_bytes)).ceil()
        return rows.new_zeros(host.num_graphs).index_add_(0, host.batch, rows), sizes, exact

    def load(counts: Tensor) -> float:
        return float(counts.sum() if together or not len(counts) else counts.max())

    counts, sizes, exact = count(hops)
    if load(counts) > most:
        worst, about = int(counts.argmax()), "" if exact else "about "
        what = f"graph {worst}, with {int(host.ptr.diff()[worst]):,} nodes, has {about}"
        what += f"{float(counts[worst]):,.0f} {k}-tuples at hops={hops}"
        what += " if the terms of their sums are counted in" * lines
        if together and len(counts) > 1:
            what += f", and the batch {about}{load(counts):,.0f}"
        fitting = _largest(lambda fewer: load(count(fewer)[0]) <= most, hops)
        advice = f"the largest hops that fits is {fitting}" if fitting else "not even hops=1 fits"
        require_memory(load(counts) * tuple_bytes, f"{what}, which", graph.device, advice)
        raise MemoryError(f"{what}, but the limit is {most:,.0f}; {advice}")
    return counts, sizes


def _largest(fits: Callable[[int], bool], failing: int) -> int:
    """It doubles from below, where counting is quick."""
    fitting = 0
    while fitting + 1 < failing:
        tried = min(max(2 * fitting, 1), (fitting + failing) // 2)
        fitting, failing = (tried, failing) if fits(tried) else (fitting, tried)
    return fitting
