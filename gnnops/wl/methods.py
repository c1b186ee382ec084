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
from gnnops.ops.tuple_space import TupleSpace
from gnnops.plans.pair_terms import FAMILIES, NAMES, Family, Terms
from gnnops.plans.simple import require_simple
from gnnops.structure.balls import ball_classes
from gnnops.structure.counts import overlap_counts, subgraph_counts
from gnnops.wl.labelled import Colours, Labelled
from gnnops.wl.listed import NearTuples, Pairs
from gnnops.wl.method import Method

_NAMES = (
    "wl, 3-wl, 2-fwl, delta-2-wl, delta-2-lwl, delta-2-lwl+, s3, n1, m1, m1-graph, drop1, "
    f"graphsnn or id-gnn, with other numbers too; {', '.join(FAMILIES)}; or terms, such as "
    "within+across. Methods on pairs and triples take a hop limit, as in delta-2-lwl:hops=2"
)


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

    def line_counts(self) -> Colours:
        return self.tuples.line_counts(self.colours)

    def refined(self) -> Colours:
        tuples, mode, colours = self.tuples, self.mode, self.colours
        if self.kind == "fwl":
            return tuples.folklore(mode, colours)
        # A line's multiset and that of its local part give the non-local part too.
        own = tuples.with_lines(mode, colours) if self.kind in ("wl", "delta-wl") else colours
        if self.kind == "wl":
            return own
        counts = self.line_counts() if self.kind == "delta-lwl+" else None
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


def on_tuples(
    kind: str, k: int, hops: int | None, graphs: Labelled, mode: Any
) -> Tuples | NearTuples:
    return NearTuples(kind, k, hops, graphs, mode) if hops else Tuples(kind, k, graphs, mode)


def parse(name: str, rounds: int = 0) -> Callable[[Labelled, Any], Method]:
    """What starts the method of this name. `rounds` bounds the inner runs of a hash."""
    text, *limit = "".join(name.lower().split()).replace("δ", "delta").replace("_", "").split(":")
    if limit and not re.fullmatch(r"hops=([1-9]\d{0,8}|none)", ":".join(limit)):
        raise ValueError(f"in {name!r}, expected hops=N after the colon, with N from 1")
    hops = None if limit in ([], ["hops=none"]) else int(limit[0].removeprefix("hops="))
    if text in ("wl", "1-wl", "1-fwl") and not limit:
        return Method
    k = int(number[0]) if (number := re.search(r"\d+", text)) else 0
    makers: dict[str, Callable[[Labelled, Any], Method]] = {}
    if text in FAMILIES or set(text.split("+")) <= set(NAMES):
        terms, default, root = FAMILIES.get(text, Family(tuple(text.split("+"))))
        makers[text] = partial(Pairs, Terms.of(terms), hops if limit else default, root)
    for kind in ("wl", "fwl", "delta-wl", "delta-lwl", "delta-lwl+") if k else ():
        *delta, last = kind.split("-")
        makers["-".join([*delta, str(k), last])] = partial(on_tuples, kind, k, hops)
    if limit and text not in makers:
        raise ValueError(f"{name!r}: only the methods on pairs and triples take hops")
    makers |= {"graphsnn": _with_overlaps, "id-gnn": partial(_with_own_run, rounds)}
    if k > 0:
        makers |= {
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
