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
from gnnops.data.conform import recoded
from gnnops.data.errors import listing
from gnnops.data.sources import node_ids
from gnnops.data.tables.cells import parse_id
from gnnops.models import Network
from gnnops.training.graphs import predict
from gnnops.training.links import predict_links
from gnnops.training.nodes import predict_nodes
from gnnops.training.randomness import seeded
from gnnops.training.tasks import LINKS, task_for

FAULTS = ValueError, MemoryError, RuntimeError, IndexError, ArithmeticError
"""What a model raises for a graph that it cannot take. PyTorch's lack of memory is among them."""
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
    problems = dict(inputs.problems)

    def score(part: Dataset) -> list[list[Any]]:
        with seeded(seed, runs[0].device):
            values = torch.stack([_decoded(model, part, inputs.pairs) for model in runs]).mean(0)
        return _cells(values, runs[0].schema, task)

    def score_apart(first: int, end: int) -> Iterator[tuple[int, list[Any]]]:
        """Halves the graphs until the one that the model cannot take is alone."""
        try:
            yield from zip(inputs.scored[first:end], score(data[first:end]), strict=True)
            return
        except FAULTS as error:
            cause = " ".join(str(error).replace("graph 0", "the graph").split()) or repr(error)
        if end - first == 1:
            problems[inputs.scored[first]] = cause
        for half in ((first, (first + end) // 2), ((first + end) // 2, end)) * (end - first > 1):
            yield from score_apart(*half)

    if task == "graph" and len(data):
        score(data[:0])  # what is wrong with all rows is an error
        outputs = dict(score_apart(0, len(data)))
    else:
        outputs = dict(zip(inputs.scored, score(data) if len(data) else [], strict=True))
    columns = _columns(runs[0].schema, task, runs[0].hidden)
    rows = [
        [*(column[i] for column in inputs.ids.values()), *outputs.get(i, [None] * len(columns))]
        + [problems.get(i)] * bool(problems)
        for i in (sorted({*outputs, *problems}) if problems else outputs)
    ]
    header = [*inputs.ids, *columns] + ["error"] * bool(problems)
    notes = [*data.notes, *runs[0].notes, *_unseen(runs, recoded(data, runs[0].schema))]
    if failed := len(problems) - len(inputs.problems) * (task != "link"):
        notes.append(f"{failed:,} row(s) could not be scored; the column error says why")
    return Predictions(header, rows, notes + [f"the mean of {len(runs)} runs"] * (len(runs) > 1))


class _Inputs(NamedTuple):
    ids: Mapping[str, Sequence[Any]]  # the columns that name each row
    scored: Sequence[int]  # the row behind each output
    problems: Mapping[int, str]
    pairs: Tensor | None = None


def _own_rows(data: Dataset, task: str) -> _Inputs:
    every = range(len(data) if task == "graph" else data.whole.num_nodes)
    if data.origin is None:
        return _Inputs({task: every}, every, {})
    rows, ids = data.field("row"), {**data.origin.further, data.origin.key: data.origin.names}
    return _Inputs(ids, every if rows is None else rows.tolist(), data.origin.problems)


def _pair_rows(data: Dataset, pairs: Sequence[tuple[Any, Any]]) -> _Inputs:
    position = {name: number for number, name in enumerate(node_ids(data))}
    found = [position.get(parse_id(str(name)), -1) for pair in pairs for name in pair]
    ends = torch.tensor(found, dtype=torch.long).view(-1, 2).T
    known = (ends >= 0).all(0)
    problems = {
        row: f"{pairs[row][end]!r} is not a node of {data.name}"
        for end, row in (ends < 0).nonzero().tolist()
    }
    ids = {name: [pair[end] for pair in pairs] for end, name in enumerate(("source", "target"))}
    return _Inputs(ids, known.nonzero().flatten().tolist(), problems, ends[:, known])


def _decoded(model: Network, data: Dataset, pairs: Tensor | None) -> Tensor:
    if pairs is not None:
        return LINKS.decode(predict_links(model, data, pairs)[:, None].double())
    outputs = (predict if model.task == "graph" else predict_nodes)(model, data)
    return task_for(model.schema).decode(outputs.double())


def _columns(schema: Schema, task: str, hidden: int) -> list[str]:
    if schema.classes is not None and task != "link":
        return ["prediction", *(f"p({name})" for name in schema.classes)]
    names = schema.targets or [f"y{number}" for number in range(schema.outputs or hidden)]
    return ["probability"] if task == "link" else list(names)


def _cells(values: Tensor, schema: Schema, task: str) -> list[list[Any]]:
    digits = 15 if "y" in schema.offsets else 7
    numbers = [[float(f"{value:.{digits}g}") for value in row] for row in values.tolist()]
    if task == "link" or schema.classes is None:
        return numbers
    likeliest = (schema.classes[code] for code in values.argmax(1).tolist())
    return [[name, *row] for name, row in zip(likeliest, numbers, strict=True)]


def _unseen(runs: Sequence[Network], data: Dataset) -> Iterator[str]:
    for level in ("node", "edge"):
        if (codes := data.field(f"{level}_label")) is None:
            continue
        named = data.schema.columns(level)
        known = zip(*(model.known_labels(level) for model in runs), strict=True)
        columns = zip(data.schema.features(level)[1], known, strict=False)
        for number, (vocabulary, seen) in enumerate(columns):
            anywhere = set().union(*seen)
            found = (vocabulary[code] for code in codes[:, number].unique().tolist())
            if new := [repr(label) for label in found if label not in anywhere]:
                column = f"{level} {named[1][number] if named else 'label'}"
                yield f"{column}: {listing(new, 5)} never occurred in training, so had no effect"
