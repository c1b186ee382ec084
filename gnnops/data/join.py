"""Several data sets as one."""

from typing import Any

import torch
from torch import Tensor

from gnnops.data.columns import Column, positions, sorted_values
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError
from gnnops.data.networkx import WEIGHT
from gnnops.data.pack import Codes, pack


def join(*sets: Dataset) -> Dataset:
    """The graphs of all sets, in order, with their features but no targets.

    Labels are matched by value, and a set that lacks them counts as labelled None.
    """
    if len(sets) == 1:
        return sets[0]
    graphs, first = [data.whole.graph for data in sets], 0
    parts = []
    for graph in graphs:
        parts.append(graph.edge_index + first)
        first += graph.num_nodes
    features: dict[str, Any] = {}
    for level in ("node", "edge"):
        features |= {
            f"{level}_attr": _attributes(sets, level),
            f"{level}_label": _labels(sets, level),
        }
    return pack(
        sets[0].name, torch.cat([data.sizes() for data in sets]), torch.cat(parts, 1), **features
    )


def _attributes(sets: tuple[Dataset, ...], level: str) -> Tensor | None:
    filled = [data for data in sets if data.sizes(level).any()]
    parts = [data.field(f"{level}_attr") for data in filled]
    if level == "edge" and any(data.schema.edge_columns == WEIGHT for data in sets):
        ones = (torch.ones(int(data.sizes(level).sum()), 1) for data in filled)
        parts = [one if part is None else part for part, one in zip(parts, ones, strict=True)]
    if len({None if part is None else part.size(1) for part in parts}) > 1:
        raise DataError(f"the graphs differ in their number of {level} attributes")
    present = [part for part in parts if part is not None]
    return torch.cat(present) if present else None


def _labels(sets: tuple[Dataset, ...], level: str) -> Codes | None:
    known = [getattr(data.schema, f"{level}_vocabularies") for data in sets]
    columns, vocabularies = [], []
    for column in range(max(map(len, known))):
        names = [own[column] if column < len(own) else [None] for own in known]
        joint = Column.of("", (value for own in names for value in own))
        vocabularies.append(sorted_values(joint.values))
        renamings = torch.from_numpy(positions(joint, vocabularies[-1]))
        parts = []
        for data, own, renamed in zip(
            sets, known, renamings.split(list(map(len, names))), strict=True
        ):
            codes = data.field(f"{level}_label")
            if codes is None or column >= len(own):
                parts.append(renamed.expand(int(data.sizes(level).sum())))
            else:
                parts.append(renamed[codes[:, column]])
        columns.append(torch.cat(parts))
    return Codes(torch.stack(columns, 1), tuple(vocabularies)) if columns else None
