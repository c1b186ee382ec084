"""A table of predictions, with one row for each row of the input."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gnnops.data import Dataset, Schema
from gnnops.models import Network
from gnnops.training.fit import predict
from gnnops.training.links import predict_links
from gnnops.training.loop import seeded
from gnnops.training.nodes import predict_nodes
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
    models: Network | Sequence[Network], data: Dataset, pairs: Tensor | None = None, seed: int = 0
) -> Predictions:
    """Probabilities or values for the graphs, nodes or `pairs` of nodes, as the models' task is.

    Several models, such as the folds of one, are averaged. `seed` is for those that sample.
    """
    runs = [models] if isinstance(models, Network) else list(models)
    task, schema, origin = runs[0].task, runs[0].schema, data.origin
    if (task == "link") != (pairs is not None):
        raise ValueError(f"pairs go with link models and only with them; this one is for {task}s")
    with seeded(seed, runs[0].device):
        values = torch.stack([_decoded(model, data, pairs) for model in runs]).mean(0)
    columns, cells = _cells(values, schema, task)
    notes = [*data.notes, *_unseen(data.schema, schema)]

    if pairs is not None:
        names = origin.names if origin else range(data.whole.num_nodes)
        rows = [
            [names[u], names[v], *own] for (u, v), own in zip(pairs.T.tolist(), cells, strict=True)
        ]
        return Predictions(["source", "target", *columns], rows, notes)
    if origin is None:
        return Predictions([task, *columns], [[i, *own] for i, own in enumerate(cells)], notes)
    found = data.field("row") if task == "graph" else None
    by_row = dict(zip(range(len(cells)) if found is None else found.tolist(), cells, strict=True))
    if not origin.problems:
        return Predictions(
            [origin.key, *columns], [[origin.names[i], *own] for i, own in by_row.items()], notes
        )
    rows = [
        [origin.names[i], *by_row.get(i, [None] * len(columns)), origin.problems.get(i)]
        for i in sorted({*by_row, *origin.problems})
    ]
    return Predictions([origin.key, *columns, "error"], rows, notes)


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


def _unseen(found: Schema, known: Schema) -> list[str]:
    notes = []
    for level in ("node", "edge"):
        columns = zip(
            *(getattr(one, f"{level}_vocabularies") for one in (found, known)), strict=False
        )
        if new := [
            label for own, seen in columns for label in sorted(set(own) - set(seen), key=repr)
        ]:
            shown = ", ".join(map(repr, new[:5]))
            notes.append(
                f"{len(new)} {level} label(s) are new to the model, and add nothing: {shown}"
            )
    return notes
