"""What a run leaves beside its scores: each row's part and test prediction, and points to plot."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gnnops._writing import writing
from gnnops.data import Dataset
from gnnops.data.sources import node_ids
from gnnops.training.experiments.protocol import Protocol
from gnnops.training.inference.predictions import output_cells, output_names, own_rows
from gnnops.training.inference.table import Predictions, csv_texts
from gnnops.training.splits import Split
from gnnops.training.tasks import targets_of

FILE = "predictions.csv"
_MOST_POINTS, _CHUNK = 5000, 20_000


def points(protocol: Protocol, outputs: Tensor, y: Tensor) -> list[list[float]]:
    """The true and the predicted values of evenly spaced test items.

    Of quantities they are the first target's. Otherwise the truth is 0 or 1, for the positive class
    or else for every class or column.
    """
    task, schema = protocol.task, protocol.data.schema
    values = task.decode(outputs.double())
    if task.sign < 0:
        offset = schema.offsets.get("y", [0])[0]
        y, values = y[:, 0].double() + offset, values[:, 0] + offset
    elif not y.is_floating_point():
        chosen = (
            torch.arange(values.size(1)) if task.positive is None else torch.tensor([task.positive])
        )
        y, values = y[:, None] == chosen, values[:, chosen]
    both = torch.stack([y.double().flatten(), values.flatten()])[:, ~y.isnan().flatten()]
    kept = torch.randperm(both.size(1), generator=torch.Generator().manual_seed(0))[:_MOST_POINTS]
    return both[:, kept].tolist()


def write_rows(folder: Path, protocol: Protocol, split: Any, outputs: Tensor) -> None:
    values = protocol.task.decode(outputs.double())
    if protocol.level == "link":
        chunks = _pair_chunks(split, values)
    else:
        chunks = _row_chunks(protocol.data, protocol.level, split, values)
    with writing(folder / FILE) as file:
        file.writelines(text.encode() for text in csv_texts(chunks))


def _row_chunks(data: Dataset, level: str, split: Split, values: Tensor) -> Iterator[Predictions]:
    schema, y, inputs = data.schema, targets_of(data), own_rows(data, level)
    count = len(next(iter(inputs.ids.values())))
    # For each row of the input: its graph or node, and for each of those its part and its output.
    items, parts, places = (torch.full((n,), -1) for n in (count, len(y) + 1, len(y) + 1))
    items[torch.as_tensor(inputs.scored)] = torch.arange(len(y))
    for number, ids in enumerate(split):
        parts[ids] = number
    places[split.test] = torch.arange(len(split.test))
    offsets = torch.tensor(schema.offsets.get("y", 0), dtype=torch.float64)
    names = output_names(schema, level, 0)
    truths = ["class"] if schema.classes else names
    header = [*inputs.ids, "part", *(f"true {name}" for name in truths), *names]
    for first in range(0, count, _CHUNK):
        own = items[first : first + _CHUNK]
        keys = zip(*(column[first : first + _CHUNK] for column in inputs.ids.values()), strict=True)
        if schema.classes:
            true = [[(*schema.classes, None)[code]] for code in y[own].where(own >= 0, -1).tolist()]
        else:
            true = output_cells(
                (y[own] + offsets).where(own[:, None] >= 0, torch.nan), schema, level
            )
        tested = iter(output_cells(values[places[own][places[own] >= 0]] + offsets, schema, level))
        rows = [
            [*key, (*Split._fields, None)[part], *(one if one == one else None for one in known)]
            + (next(tested) if part == 2 else [None] * len(names))
            for key, part, known in zip(keys, parts[own].tolist(), true, strict=True)
        ]
        yield Predictions(header, rows, [])


def _pair_chunks(split: Any, values: Tensor) -> Iterator[Predictions]:
    names, header = node_ids(split.messages), ["source", "target", "part", "linked", "probability"]
    tested = iter(values.flatten().float().numpy())  # the links, and then the other pairs
    for field in split._fields[1:]:
        part, _, unlinked = field.partition("_")
        for pairs in getattr(split, field).T.split(_CHUNK):
            rows = [
                [
                    names[u],
                    names[v],
                    part,
                    int(not unlinked),
                    next(tested) if part == "test" else None,
                ]
                for u, v in pairs.tolist()
            ]
            yield Predictions(header, rows, [])
