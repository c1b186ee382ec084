"""Which methods, and which networks, tell which graphs apart."""

import copy
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnops._movable import map_tensors
from gnnops._progress import progress
from gnnops.data import Dataset, Loader, load
from gnnops.wl.labelled import Labelled
from gnnops.wl.methods import parse
from gnnops.wl.refinement import first_difference, states

METHODS = ("wl", "graphsnn", "s4", "id-gnn", "m1", "delta-2-lwl", "2-fwl")
_ROUNDING = 1e-10  # in float64, relative to the larger output


@dataclass
class Row:
    """What one method or network can do.

    For pairs, `rounds` has the first round in which each is told apart, or None; a network gets 0.
    For a whole data set, `classes` has each graph's, `rounds` the last round that split one, and
    `accuracy` the best that any classifier of those classes could reach.
    A network that was trained on each pair lists in `failed` those whose control it failed.
    """

    name: str
    exact: bool
    rounds: list[int | None] = field(default_factory=list)
    classes: list[int] | None = None
    accuracy: float | None = None
    failed: list[int] | None = None


@dataclass
class Comparison:
    """`str` gives a table. `groups` names sets of pairs that get a column of their own."""

    graphs: int
    pairs: list[tuple[int, int]] | None
    rows: list[Row]
    groups: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def separated(self, name: str) -> list[tuple[int, int]]:
        """The pairs that a method or network tells apart."""
        row = next((row for row in self.rows if row.name == name), None)
        if row is None:
            raise ValueError(f"{name!r} was not compared")
        if row.classes is not None:
            pairs = combinations(range(self.graphs), 2)
            return [(a, b) for a, b in pairs if row.classes[a] != row.classes[b]]
        found = zip(self.pairs or (), row.rounds, strict=True)
        return [pair for pair, round in found if round is not None]

    def __str__(self) -> str:
        table = [self._cells(row) for row in self.rows]
        names = list(dict.fromkeys(name for cells in table for name in cells))
        lines = [names, *([cells.get(name, "-") for name in names] for cells in table)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])
            for line in lines
        )

    def _cells(self, row: Row) -> dict[str, str]:
        cells, found = {"method": row.name}, [round for round in row.rounds if round is not None]
        if row.classes is not None:
            sizes = np.bincount(row.classes)
            cells[f"classes of {self.graphs:,}"] = f"{len(sizes):,}"
            cells["pairs not told apart"] = f"{(sizes * (sizes - 1) // 2).sum():,}"
        elif len(row.rounds) == 1:
            cells["told apart"] = "yes" if found else "no"
        else:
            for name, members in {**self.groups, "all": range(len(row.rounds))}.items():
                cells[f"{name} ({len(members)})"] = str(
                    sum(row.rounds[i] is not None for i in members)
                )
        cells["by round"] = str(max(found)) if found and row.exact else "-"
        if row.accuracy is not None:
            cells["best accuracy"] = f"{row.accuracy:.2%}"
        if row.failed is not None:
            cells["failed controls"] = str(len(row.failed))
        return cells


def compare(
    graphs: Any,
    methods: Sequence[str] = METHODS,
    *,
    pairs: Sequence[tuple[int, int]] | bool = False,
    networks: Mapping[str, Callable[[Any], Tensor]] | None = None,
    groups: Mapping[str, Sequence[int]] | None = None,
) -> Comparison:
    """Compares exact methods and networks on a data set, or on pairs of its graphs.

    Args:
        pairs: positions of graphs, or True for (0, 1), (2, 3), ... Two graphs are always a pair.
        networks: functions from a `Batch` to a row for each graph. A module runs as a float64 copy
            in eval mode, and outputs that agree to within rounding count as equal.
        groups: positions among the pairs, by name.
    """
    data, methods = load(graphs), [methods] if isinstance(methods, str) else methods
    for method in methods:
        parse(method)
    if not methods and not networks:
        raise ValueError("there is no method or network to compare")
    chosen = _pairs(len(data), pairs)
    if any(not 0 <= i < len(chosen or ()) for members in (groups or {}).values() for i in members):
        raise ValueError(f"a group goes beyond the {len(chosen or ())} pairs")

    rows, each = [], [Labelled.of(data[list(pair)]) for pair in chosen or ()]
    for method in methods:
        if chosen is None:
            rows.append(_by_classes(data, method))
        else:
            rounds = []
            with progress(len(each), method, "pairs") as bar:
                for pair in each:
                    rounds.append(first_difference(pair, method, len(each) == 1))
                    bar.update()
            rows.append(Row(method, True, rounds))
    for name, network in (networks or {}).items():
        outputs = _outputs(network, data)
        if not _close(outputs, _outputs(network, data)):
            raise ValueError(f"{name} draws at random, so it would tell even equal graphs apart")
        if chosen is None:
            found = _clusters(outputs)
            rows.append(Row(name, False, [], found, _best_accuracy(data, found)))
        else:
            rows.append(
                Row(name, False, [None if _close(outputs[a], outputs[b]) else 0 for a, b in chosen])
            )
    return Comparison(len(data), chosen, rows, groups or {})


def _pairs(count: int, pairs: Sequence[tuple[int, int]] | bool) -> list[tuple[int, int]] | None:
    if not isinstance(pairs, bool):
        if np.shape(pairs)[1:] != (2,):
            raise ValueError(f"pairs must be True or a list such as [(0, 1)], not {pairs!r}")
        return [(a, b) for a, b in pairs]
    if pairs and count % 2:
        raise ValueError(f"{count} graphs do not make pairs")
    return [(i, i + 1) for i in range(0, count, 2)] if pairs or count == 2 else None


def _by_classes(data: Dataset, method: str) -> Row:
    found, last = np.empty(0, np.int64), 0
    for round, state in enumerate(states(Labelled.of(data), method, None)):
        colours = state.graph_colours()
        if colours.max() > found.max(initial=-1):
            found, last = colours, round
        if found.max() == len(data) - 1:
            break
    return Row(method, True, [last], found.tolist(), _best_accuracy(data, found.tolist()))


def _best_accuracy(data: Dataset, classes: list[int]) -> float | None:
    if data.y is None or data.schema.classes is None:
        return None
    cells, counts = np.unique(np.stack([classes, data.y.numpy()]), axis=1, return_counts=True)
    best = np.zeros(max(classes) + 1, np.int64)
    np.maximum.at(best, cells[0], counts)
    return float(best.sum() / len(classes))


@torch.no_grad()
def _outputs(network: Any, data: Dataset) -> Tensor:
    if isinstance(network, torch.nn.Module):
        network = copy.deepcopy(network).to("cpu", torch.float64).eval()
    prepared = network.prepare(data) if hasattr(network, "prepare") else data
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        batches = (
            map_tensors(lambda t: t.double() if t.is_floating_point() else t, batch)
            for batch in Loader(prepared)
        )
        outputs = torch.cat([network(batch) for batch in batches])
    finally:
        torch.set_default_dtype(default)
    if len(outputs) != len(data) or outputs.dtype != torch.float64 or not outputs.isfinite().all():
        raise ValueError("a network must give one finite float64 row for each graph")
    return outputs.reshape(len(data), -1)


def _close(a: Tensor, b: Tensor) -> bool:
    return bool((a - b).abs().max() <= _ROUNDING * torch.maximum(a.abs(), b.abs()).max())


def _clusters(outputs: Tensor) -> list[int]:
    """Close rows have close sums, so each is compared with the few that precede it by sum."""
    sums, order = outputs.sum(1).sort()
    margin = _ROUNDING * float(outputs.abs().max()) * outputs.size(1)
    leaders: list[tuple[float, int]] = []
    classes = [0] * len(outputs)
    for total, row in zip(sums.tolist(), order.tolist(), strict=True):
        near = range(bisect_left(leaders, (total - margin, 0)), len(leaders))
        classes[row] = next(
            (i for i in near if _close(outputs[leaders[i][1]], outputs[row])), len(leaders)
        )
        if classes[row] == len(leaders):
            leaders.append((total, row))
    return classes
