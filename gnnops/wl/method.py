"""1-WL, and what the other refinement methods take from it."""

from typing import Any

import numpy as np

from gnnops._backends import native
from gnnops._limits import require_memory
from gnnops.wl.labelled import Colours, Labelled

_ITEM_BYTES = 64  # an item's old and new colours, and the engine's tables


def _mirrored(incoming: Any, outgoing: Any) -> bool:
    """Whether each node has the same edges in as out, so that one side says all."""
    (offsets, _, labels), nodes = incoming, len(incoming[0]) - 1
    kinds = int(labels.max(initial=0)) + 1
    fits = labels.min(initial=0) >= 0 and kinds * nodes**2 < 2**63
    if not (fits and np.array_equal(offsets, outgoing[0])):
        return False
    rows = np.repeat(np.arange(nodes) * (nodes * kinds), np.diff(offsets))
    keys = [
        rows + (ends if kinds == 1 else ends.astype(np.int64) * kinds + own)
        for _, ends, own in (incoming, outgoing)
    ]
    for one in keys:
        one.sort(kind="stable")  # they are nearly sorted
    return np.array_equal(*keys)


class Method:
    """1-WL, and the base of the others.

    Attributes:
        colours: the current colour of each item: a node, a tuple, or a node in a run.
        ptr: where each graph's units start: its nodes, tuples or runs, which `units` colours.
    """

    def __init__(self, graphs: Labelled, mode: Any) -> None:
        self.graphs, self.mode = graphs, mode
        self.ptr = self.starts = self.nodes = graphs.graph.ptr.numpy()
        self.colours = mode.by_columns([graphs.nodes])
        self.absent: Any = None
        plan = [part.numpy() for part in graphs.graph.plan]
        sides = [
            (offsets, ends, graphs.edges.take(edges))
            for offsets, ends, edges in (plan[:3], plan[3:])
        ]
        if mode.exact and _mirrored(*sides):
            del sides[1]
        self.sides = [
            native.Neighbours(offsets, ends, 2 * labels + side)
            for side, (offsets, ends, labels) in enumerate(sides)
        ]

    def refined(self) -> Colours:
        return self.mode.by_neighbours(
            self.colours, self.nodes, self.starts, self.sides, self.absent
        )

    def advance(self) -> bool:
        """Takes one round, and says whether any colour split. Hashes never say no."""
        old, self.colours = self.colours, self.refined()
        return not self.mode.exact or self.colours.max(initial=-1) > old.max(initial=-1)

    def units(self) -> Colours:
        return self.colours

    def node_colours(self) -> Colours:
        return self.colours

    def graph_colours(self) -> Colours:
        """One for each graph: that of its histogram."""
        return self._multisets(self.units(), self.ptr)

    def _multisets(self, colours: Colours, ptr: Colours) -> Colours:
        return self.mode.by_multisets(colours, ptr[:-1], np.ones_like(ptr), np.diff(ptr))

    def _require(self, items: list[int], what: str) -> None:
        if items:
            worst = items.index(max(items))
            nodes = self.nodes[worst + 1] - self.nodes[worst]
            whole = f"{sum(items):,} {what}, the most in graph {worst} with its {nodes} nodes,"
            require_memory(_ITEM_BYTES * sum(items), whole)
