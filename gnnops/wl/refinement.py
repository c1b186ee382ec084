"""Running a method: colours, classes and hashes."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnops._backends import native
from gnnops._progress import progress
from gnnops.wl.labelled import Labelled
from gnnops.wl.method import Method
from gnnops.wl.methods import parse


@dataclass
class Refinement:
    """The colours of all graphs' units in each round, from round 0.

    Units are nodes; for tuple methods, tuples in `TupleSpace`'s order; and for "m1-graph", runs.
    A round's colours count from 0, and mean the same in all graphs.
    """

    colours: list[Tensor]
    ptr: Tensor
    """[B + 1]: each graph's first unit."""

    def histogram(self, round: int = -1) -> Tensor:
        """[B, colours] int64, sparse COO: how many units of each graph have each colour."""
        colours, sizes = self.colours[round].numpy(), self.ptr.diff().numpy()
        kinds = int(colours.max(initial=0)) + 1
        keys, counts = np.unique(
            np.repeat(np.arange(len(sizes)) * kinds, sizes) + colours, return_counts=True
        )
        index = torch.from_numpy(np.stack(np.divmod(keys, kinds)))
        return torch.sparse_coo_tensor(
            index,
            torch.from_numpy(counts),
            (len(sizes), kinds),
            is_coalesced=True,
            check_invariants=False,
        )


def states(
    graphs: Labelled, method: str, rounds: int | None, shown: bool = True, exact: bool = True
) -> Iterator[Method]:
    """The method after each round from 0 to `rounds`, or else to the last that splits a colour."""
    if rounds is not None and not (isinstance(rounds, Integral) and rounds >= 0):
        raise ValueError(f"the number of rounds must be an integer from 0, not {rounds!r}")
    with progress(rounds, method, "rounds", shown=shown) as bar:
        state, done = parse(method, rounds or 0)(graphs, native.Mode(exact)), 0
        yield state
        while done != rounds and (state.advance() or rounds is not None):
            done += 1
            bar.update()
            yield state


def refine(graphs: Any, method: str = "wl", rounds: int | None = None) -> Refinement:
    """Refines all graphs together, for exactly `rounds` rounds, or else until nothing splits."""
    labelled = graphs if isinstance(graphs, Labelled) else Labelled.of(graphs)
    found = [
        (torch.from_numpy(state.units()), state.ptr) for state in states(labelled, method, rounds)
    ]
    return Refinement([colours for colours, _ in found], torch.from_numpy(found[0][1]))


def classes(graphs: Any, method: str = "wl", rounds: int | None = None) -> list[int]:
    """One integer for each graph, from 0: equal where the method cannot tell them apart."""
    *_, state = states(Labelled.of(graphs), method, rounds)
    return state.graph_colours().tolist()


def first_difference(pair: Labelled, method: str, shown: bool = True) -> int | None:
    """The first round in which the histograms of two graphs differ."""
    if pair.graph.num_graphs != 2:
        raise ValueError(f"expected two graphs, not {pair.graph.num_graphs}")
    apart = (state.graph_colours().any() for state in states(pair, method, None, shown))
    return next((round for round, differs in enumerate(apart) if differs), None)


def distinguishes(g: Any, h: Any, method: str = "wl") -> bool:
    """Whether the method tells two graphs apart."""
    return first_difference(Labelled.of(g, h), method) is not None


def graph_hashes(graphs: Any, method: str = "wl", rounds: int = 3) -> list[str]:
    """16 hexadecimal digits for each graph's histogram after `rounds` rounds.

    A hash depends on no other graph and on no process. Unlike colours, two can collide.
    """
    *_, state = states(Labelled.of(graphs, digests=True), method, rounds or 0, exact=False)
    return [f"{value:016x}" for value in state.graph_colours().view(np.uint64).tolist()]


def graph_hash(graph: Any, method: str = "wl", rounds: int = 3) -> str:
    (value,) = graph_hashes(graph, method, rounds)
    return value
