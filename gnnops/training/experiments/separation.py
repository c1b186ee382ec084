"""Whether a network can be trained to tell two graphs apart, by BREC's protocol (Wang and Zhang,
2023)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops._progress import progress
from gnnops.data import Dataset, Loader
from gnnops.models import Network
from gnnops.nn.calibration import calibrating
from gnnops.plans.graph import Graph
from gnnops.training.adam import Adam
from gnnops.training.experiments.entries import parse_entries
from gnnops.training.randomness import seeded
from gnnops.wl.comparison import Row

_COPIES, _OUTPUTS, _BATCH_PAIRS = 32, 16, 8
_EPOCHS, _RATE, _ENOUGH = 20, 1e-4, 0.2
_THRESHOLD = 72.34
_RIDGE = 1e-7  # without it, a model that no renumbering moves would tell nothing apart


def train_apart(
    names: Any, data: Dataset, pairs: Sequence[tuple[int, int]], seed: int = 0
) -> list[Row]:
    """A row for `wl.Comparison` for each model, of which a new one is trained for each pair.

    `names` is as for `compare`. A pair whose control fails does not count as told apart.
    """
    data = data.with_schema(classes=tuple(range(_OUTPUTS)), outputs=_OUTPUTS, multilabel=False)
    rows = []
    for entry in parse_entries(names, "graph", {}, data, "accuracy"):
        if entry.record is None:
            raise ValueError(f"{entry.label} is no network, so it cannot be trained on a pair")
        rows.append(row := Row(f"{entry.label}, trained", False, failed=(failed := [])))
        with progress(len(pairs), entry.label, "pairs") as bar:
            for number, (first, second) in enumerate(pairs):
                with seeded(seed + number):
                    both, alone = (_renumbered(data, [first, other]) for other in (second, first))
                    model = entry.record.create(both, **entry.options)
                    _train(model, both)
                    apart, control = (_t_squared(model, one) > _THRESHOLD for one in (both, alone))
                row.rounds.append(0 if apart and not control else None)
                failed += [number] * control
                bar.update()
    return rows


def _renumbered(data: Dataset, pair: list[int]) -> Dataset:
    """Copies of the two graphs in turn, each with its nodes in a random order."""
    copies = data[pair * _COPIES].whole
    order = (copies.batch + torch.rand(copies.num_nodes, dtype=torch.float64)).argsort()
    graph = Graph(order.argsort()[copies.edge_index], copies.num_nodes, copies.ptr)
    found = Dataset(graph, data.schema, data.name)
    for level, rows in (("node", order), ("edge", slice(None))):
        for name in (f"{level}_attr", f"{level}_label"):
            if (values := getattr(copies, name)) is not None:
                found = found.with_field(name, values[rows], level)
    return found


def _train(model: Network, data: Dataset) -> None:
    model.adapt_to(data)
    prepared = model.prepare(data)
    # A costly pair gets smaller batches, but its two graphs stay together.
    fitting = (prepared.max_cost or 2**62) // max(int(prepared.costs[:2].sum()), 1)
    size = 2 * min(max(fitting, 1), _BATCH_PAIRS)
    batches = [prepared.batch(ids) for ids in torch.arange(len(data)).split(size)]
    optimizer = Adam([one for one in model.parameters() if one.requires_grad], _RATE, 1e-4, False)
    for _ in range(_EPOCHS):
        total = 0.0
        for batch in batches:
            optimizer.zero_grad()
            out = model.train()(batch)
            losses = F.cosine_similarity(out[::2], out[1::2]).relu()
            losses.mean().backward()
            optimizer.step()
            total += float(losses.detach().sum())
        if total / _COPIES < _ENOUGH:
            break
    with calibrating(model):
        model(batches[0])


@torch.no_grad()
def _t_squared(model: Network, data: Dataset) -> float:
    out: Tensor = torch.cat(list(map(model, Loader(model.prepare(data))))).double()
    differences = out[::2] - out[1::2]
    mean, spread = differences.mean(0), differences.T.cov() + _RIDGE * torch.eye(_OUTPUTS)
    return float(mean @ torch.linalg.solve(spread, mean))
