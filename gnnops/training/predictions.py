"""A table of predictions, with one row for each row of the input."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnops.data import Dataset, Schema
from gnnops.data.pairs import locate_pairs
from gnnops.data.records import listing
from gnnops.models import Network
from gnnops.training.fit import predict
from gnnops.training.links import predict_links
from gnnops.training.nodes import predict_nodes
from gnnops.training.randomness import seeded
from gnnops.training.tasks import LINKS, task_for

_FORMULA = re.compile(r"\s*[=+@-](?!\d+(\.\d+)?$)|[\t\r]")


@dataclass(frozen=True)
class Predictions:
    """A row that could not be read has None for its outputs, and its cause under "error"."""

    columns: list[str]
    rows: list[list[Any]]
    notes: list[str]

    def to_csv(self) -> str:
        """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
        file = io.StringIO()
        csv.writer(file, lineterminator="\n").writerows(
            [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
            for row in [self.columns, *self.rows]
        )
        return file.getvalue()


def predictions(
    models: Network | Sequence[Network],
    data: Dataset,
    pairs: Sequence[tuple[Any, Any]] | None = None,
    seed: int = 0,
) -> Predictions:
    """Probabilities or values for graphs, nodes or `pairs` of node ids, by the models' task.

    Several models, such as the folds of one, are averaged. `seed` is for those that sample.
    """
    runs = [models] if isinstance(models, Network) else list(models)
    task = runs[0].task
    if (task == "link") != (pairs is not None):
        need = "needs" if pairs is None else "takes no"
        raise ValueError(f"a model of {task}s {need} pairs of nodes (--pairs)")
    inputs = _own_rows(data, task) if pairs is None else _pair_rows(data, pairs)
    with seeded(seed, runs[0].device):
        values = torch.stack([_decoded(model, data, inputs.pairs) for model in runs]).mean(0)
    columns, cells = _cells(values, runs[0].schema, task)
    outputs = dict(zip(inputs.scored, cells, strict=True))
    rows = [
        [*(column[i] for column in inputs.ids.values()), *outputs.get(i, [None] * len(columns))]
        + [inputs.problems.get(i)] * bool(inputs.problems)
        for i in (sorted({*outputs, *inputs.problems}) if inputs.problems else outputs)
    ]
    header = [*inputs.ids, *columns] + ["error"] * bool(inputs.problems)
    return Predictions(header, rows, [*data.notes, *inputs.notes, *_unseen(runs, data)])


class _Inputs(NamedTuple):
    ids: Mapping[str, Sequence[Any]]  # the columns that name each row
    scored: Sequence[int]  # the row behind each output
    problems: Mapping[int, str]
    pairs: Tensor | None = None
    notes: Sequence[str] = ()


def _own_rows(data: Dataset, task: str) -> _Inputs:
    every = range(len(data) if task == "graph" else data.whole.num_nodes)
    if data.origin is None:
        return _Inputs({task: every}, every, {})
    rows, ids = data.field("row"), {**data.origin.further, data.origin.key: data.origin.names}
    return _Inputs(ids, every if rows is None else rows.tolist(), data.origin.problems)


def _pair_rows(data: Dataset, pairs: Sequence[tuple[Any, Any]]) -> _Inputs:
    ends = locate_pairs(pairs, data)
    known = (ends >= 0).all(0)
    problems = {
        row: f"{pairs[row][end]!r} is not a node of {data.name}"
        for end, row in (ends < 0).nonzero().tolist()
    }
    ids = {name: [pair[end] for pair in pairs] for end, name in enumerate(("source", "target"))}
    notes = [f"{len(problems)} pair(s) name an unknown node"] * bool(problems)
    return _Inputs(ids, known.nonzero().flatten().tolist(), problems, ends[:, known], notes)


def _decoded(model: Network, data: Dataset, pairs: Tensor | None) -> Tensor:
    if pairs is not None:
        return LINKS.decode(predict_links(model, data, pairs)[:, None].double())
    outputs = (predict if model.task == "graph" else predict_nodes)(model, data)
    return task_for(model.schema).decode(outputs.double())


def _cells(values: Tensor, schema: Schema, task: str) -> tuple[list[str], list[list[Any]]]:
    numbers = [[float(f"{value:.7g}") for value in row] for row in values.tolist()]
    if task == "link":
        return ["probability"], numbers
    if schema.classes is None:
        return list(schema.targets) or [f"y{i}" for i in range(values.size(1))], numbers
    likeliest = (schema.classes[code] for code in values.argmax(1).tolist())
    columns = ["prediction", *(f"p({name})" for name in schema.classes)]
    return columns, [[name, *row] for name, row in zip(likeliest, numbers, strict=True)]


def _unseen(runs: Sequence[Network], data: Dataset) -> Iterator[str]:
    for level in ("node", "edge"):
        if (codes := data.field(f"{level}_label")) is None:
            continue
        named = data.schema.columns(level)
        known = zip(*(model.known_labels(level) for model in runs), strict=True)
        columns = zip(getattr(data.schema, f"{level}_vocabularies"), known, strict=False)
        for number, (vocabulary, seen) in enumerate(columns):
            anywhere = set().union(*seen)
            found = (vocabulary[code] for code in codes[:, number].unique().tolist())
            if new := [repr(label) for label in found if label not in anywhere]:
                column = f"{level} {named[1][number] if named else 'label'}"
                yield f"{column}: {listing(new, 5)} never occurred in training, so had no effect"
