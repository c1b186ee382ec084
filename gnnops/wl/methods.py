"""The refinement methods: what each one colours, where it starts, and its step."""

import math
import re
from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import torch

from gnnops._backends import native
from gnnops._limits import require_memory
from gnnops.ops.tuple_space import TupleSpace
from gnnops.plans.simple import require_simple
from gnnops.structure.balls import ball_classes
from gnnops.structure.counts import overlap_counts, subgraph_counts
from gnnops.wl.labelled import Colours, Labelled

_ITEM_BYTES = 64  # an item's old and new colours, and the engine's tables
_NAMES = (
    "wl, 3-wl, 2-fwl, delta-2-wl, delta-2-lwl, delta-2-lwl+, s3, n1, m1, m1-graph, drop1, "
    "graphsnn or id-gnn, with other numbers too"
)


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
        self.sides = [
            native.Neighbours(offsets, ends, 2 * graphs.edges[edges] + side)
            for side, (offsets, ends, edges) in enumerate((plan[:3], plan[3:]))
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


class Tuples(Method):
    def __init__(self, kind: str, k: int, graphs: Labelled, mode: Any) -> None:
        super().__init__(graphs, mode)
        if not 2 <= k <= 8:
            raise ValueError(f"tuple methods take k from 2 to 8, not {k}")
        self._require([n**k for n in np.diff(self.nodes).tolist()], f"{k}-tuples")
        graph, space = graphs.graph, TupleSpace(graphs.graph, k)
        self.kind, self.ptr = kind, space.ptr.numpy()
        self.tuples = native.Tuples(
            *(part.numpy() for part in (*space.layout()[:2], *graph.plan[:2]))
        )
        kinds, labels = np.zeros((2, space.lower(2).num_tuples), np.int64)
        diagonal, edges = (
            space.rows_of(*[torch.arange(graph.num_nodes)] * 2),
            space.rows_of(*graph.edge_index),
        )
        kinds[diagonal.numpy()], labels[diagonal.numpy()] = 1, graphs.nodes
        kinds[edges.numpy()], labels[edges.numpy()] = 2, graphs.edges
        self.colours = self.tuples.atomic(mode, mode.by_columns([kinds, labels]))
        self.diagonal = space.rows_of(*[torch.arange(graph.num_nodes)] * k).numpy()

    def node_colours(self) -> Colours:
        return self.colours[self.diagonal]

    def refined(self) -> Colours:
        tuples, mode, colours = self.tuples, self.mode, self.colours
        if self.kind == "fwl":
            return tuples.folklore(mode, colours)
        # A line's multiset and that of its local part give the non-local part too.
        own = tuples.with_lines(mode, colours) if self.kind in ("wl", "delta-wl") else colours
        if self.kind == "wl":
            return own
        counts = tuples.line_counts(colours) if self.kind == "delta-lwl+" else None
        return tuples.with_neighbours(mode, own, colours, counts)


class Runs(Method):
    """One run for each set of `least` to k nodes, which are marked or dropped."""

    def __init__(
        self,
        k: int,
        graphs: Labelled,
        mode: Any,
        drop: bool = False,
        by_run: bool = False,
        least: int = 0,
    ) -> None:
        super().__init__(graphs, mode)
        self.sizes, self.by_run = np.diff(self.nodes), by_run
        counts = [
            sum(math.comb(n, size) for size in range(least, min(k, n) + 1))
            for n in self.sizes.tolist()
        ]
        self._require(
            [runs * n for runs, n in zip(counts, self.sizes.tolist(), strict=True)], "nodes in runs"
        )
        self.runs = np.array(counts, np.int64)
        self.starts = np.concatenate([[0], np.cumsum(self.runs * self.sizes)])
        of_size = {n: _marks(n, range(least, min(k, n) + 1)) for n in set(self.sizes.tolist())}
        self.marks = np.concatenate([np.empty(0, bool), *(of_size[n] for n in self.sizes.tolist())])
        labels = np.split(graphs.nodes, self.nodes[1:-1])
        start = np.concatenate([np.empty(0, np.int64), *map(np.tile, labels, counts)])
        self.colours = mode.by_columns([start * ~(self.marks & drop), self.marks])
        self.absent = self.marks if drop else None
        if by_run:
            self.ptr = np.concatenate([[0], np.cumsum(self.runs)])

    def units(self) -> Colours:
        """The multiset of each node's colours over the runs, or of each run's over the nodes."""
        if self.by_run:
            return self._multisets(
                self.colours, np.concatenate([[0], np.cumsum(np.repeat(self.sizes, self.runs))])
            )
        return self.node_colours()

    def node_colours(self) -> Colours:
        each = partial(np.repeat, repeats=self.sizes)
        firsts = np.arange(self.nodes[-1]) + each(self.starts[:-1] - self.nodes[:-1])
        return self.mode.by_multisets(self.colours, firsts, each(self.sizes), each(self.runs))


def _marks(n: int, sizes: range) -> Any:
    blocks = [np.empty(0, bool)]
    for size in sizes:
        chosen = np.array(list(combinations(range(n), size)), np.int64)
        block = np.zeros((len(chosen), n), bool)
        np.put_along_axis(block, chosen, True, 1)
        blocks.append(block.ravel())
    return np.concatenate(blocks)


def _with_subgraph_counts(k: int, graphs: Labelled, mode: Any) -> Method:
    counts = subgraph_counts(graphs.graph, k).T.numpy()
    return Method(graphs._replace(nodes=mode.by_columns([graphs.nodes, *counts])), mode)


def _with_balls(hops: int, graphs: Labelled, mode: Any) -> Method:
    labels = map(torch.from_numpy, graphs[1:])
    return Method(
        graphs._replace(
            nodes=ball_classes(graphs.graph, hops, *labels, hashed=not mode.exact).numpy()
        ),
        mode,
    )


def _with_overlaps(graphs: Labelled, mode: Any) -> Method:
    counts = overlap_counts(graphs.graph).T.numpy()
    return Method(graphs._replace(edges=mode.by_columns([graphs.edges, *counts])), mode)


def _with_own_run(rounds: int, graphs: Labelled, mode: Any) -> Method:
    runs, done = Runs(1, graphs, mode, least=1), 0
    while (mode.exact or done < rounds) and runs.advance():
        done += 1
    return Method(graphs._replace(nodes=runs.colours[runs.marks]), mode)


def parse(name: str, rounds: int = 0) -> Callable[[Labelled, Any], Method]:
    """What starts the method of this name. `rounds` bounds the inner runs of a hash."""
    text = name.strip().lower().replace("δ", "delta").replace("_", "")
    if text in ("wl", "1-wl", "1-fwl"):
        return Method
    k = int(number[0]) if (number := re.search(r"\d+", text)) else 0
    makers: dict[str, Callable[[Labelled, Any], Method]] = {
        "graphsnn": _with_overlaps,
        "id-gnn": partial(_with_own_run, rounds),
    }
    if k > 0:
        makers |= {
            **{f"{k}-{kind}": partial(Tuples, kind, k) for kind in ("wl", "fwl")},
            **{
                f"delta-{k}-{kind}": partial(Tuples, f"delta-{kind}", k)
                for kind in ("wl", "lwl", "lwl+")
            },
            f"s{k}": partial(_with_subgraph_counts, k),
            f"n{k}": partial(_with_balls, k),
            f"m{k}": partial(Runs, k),
            f"m{k}-graph": partial(Runs, k, by_run=True),
            f"drop{k}": partial(Runs, k, drop=True),
        }
    if text not in makers:
        raise ValueError(f"unknown method {name!r}; give {_NAMES}")

    def start(graphs: Labelled, mode: Any) -> Method:
        require_simple(graphs.graph)
        return makers[text](graphs, mode)

    return start
