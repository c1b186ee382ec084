"""Turns what a reader found into a `Dataset`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnops.data.columns import Column, Integers, sorted_values
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError, listing
from gnnops.data.schema import Origin, Schema, Vocabulary
from gnnops.plans.graph import Graph

WEIGHT = ("weight",)
"""The `edge_columns` of graphs whose edge attribute is NetworkX's weight."""
_MOST_SPREADS = 8192  # further from 0 than this, float32 keeps under three digits of the spread


class Codes(NamedTuple):
    """Categorical columns: codes [rows, K], and the values behind those of each column."""

    codes: Tensor
    vocabularies: tuple[Vocabulary, ...]


class Features(NamedTuple):
    """Those of the nodes or the edges. `columns` names the attributes and then the labels."""

    attributes: Any = None  # [rows, F]: an array, which becomes float32, or a tensor
    labels: Codes | None = None
    columns: tuple[str, ...] = ()


def encode(columns: Sequence[Column]) -> Codes | None:
    """Numbers any hashable values, in an order that does not depend on the order of the rows."""
    if not columns:
        return None
    vocabularies = tuple(sorted_values(column.values) for column in columns)
    codes = np.stack(list(map(Column.positions, columns, vocabularies)), 1)
    return Codes(torch.from_numpy(codes), vocabularies)


def undirected(ends: Integers, nodes: int) -> tuple[Integers, Integers]:
    """Both directions of `ends` [2, E], each once and sorted, and the edge behind each."""
    keys = np.concatenate([ends[0] * nodes + ends[1], ends[1] * nodes + ends[0]])
    keys, first = np.unique(keys, return_index=True)
    return np.stack(np.divmod(keys, max(nodes, 1))), first % max(ends.shape[1], 1)


def pack(
    name: str, sizes: Any, edge_index: Any, nodes: Features, edges: Features, like: Schema | None
) -> Dataset:
    """Packs graphs of `sizes` nodes, numbered one after another, with edges in the same order."""
    ptr = torch.nn.functional.pad(torch.as_tensor(sizes, dtype=torch.long).cumsum(0), (1, 0))
    data = Dataset(Graph(torch.as_tensor(edge_index), int(ptr[-1]), ptr), Schema(), name)
    for level, (attributes, labels, columns) in (("node", nodes), ("edge", edges)):
        schema: dict[str, Any] = {f"{level}_columns": columns}
        if attributes is not None:
            data = with_numbers(data, f"{level}_attr", attributes, level, like)
            schema[f"{level}_attributes"] = attributes.shape[1]
        if labels is not None:
            data = data.with_field(f"{level}_label", labels.codes, level)
            schema[f"{level}_vocabularies"] = labels.vocabularies
        data = data.with_schema(**schema)
    return data


def with_numbers(data: Dataset, name: str, values: Any, level: str, like: Schema | None) -> Dataset:
    """Stores a column that lies far from 0, such as a timestamp, less its least value."""
    dtype = values.dtype if isinstance(values, Tensor) else torch.float32
    values = torch.as_tensor(values)
    offsets = () if like is None else like.offsets.get(name, ())
    if like is None and values.dtype == torch.float64 and values.numel():
        low, high = np.fmin.reduce(values.numpy()), np.fmax.reduce(values.numpy())
        far = (high > low) & (abs(low) > _MOST_SPREADS * (high - low))
        offsets = tuple(np.where(far, low, 0).tolist()) if far.any() else ()
    if not offsets or len(offsets) != values.size(1):
        return data.with_field(name, values.to(dtype), level)
    data = data.with_field(name, (values - torch.tensor(offsets, dtype=float)).to(dtype), level)  # type: ignore[arg-type]
    note = f"{name} is stored less {listing(offsets)}, as float32 could not hold its digits"
    return data.with_schema(offsets={**data.schema.offsets, name: offsets}).with_notes(note)


def numbers_of(data: Dataset, name: str) -> Tensor | None:
    """A field as it was read, with its offsets added again."""
    values, offsets = data.field(name), data.schema.offsets.get(name)
    if values is None or offsets is None:
        return values
    return values + torch.tensor(offsets, dtype=torch.float64)


def with_origin(data: Dataset, key: str, names: Any, problems: Any = None, **more: Any) -> Dataset:
    """With `problems`, the names are of graphs, and those without one are the graphs of `data`."""
    if problems is not None:
        rows = np.delete(np.arange(len(names)), list(problems))
        data = data.with_field("row", torch.from_numpy(rows), "graph")
    origin = Origin(key, tuple(map(str, names)), dict(sorted((problems or {}).items())))
    return data.replaced(origin=replace(origin, **more))


def join(*sets: Dataset) -> Dataset:
    """The graphs of all sets, in order, with their features but no targets.

    Labels are matched by value, and a set that lacks them counts as labelled None.
    """
    if len(sets) == 1:
        return sets[0]
    firsts = np.cumsum([0, *(data.whole.num_nodes for data in sets)]).tolist()
    index = torch.cat([data.whole.edge_index + n for data, n in zip(sets, firsts, strict=False)], 1)
    nodes, edges = (Features(_attributes(sets, at), _labels(sets, at)) for at in ("node", "edge"))
    if all(data.schema.edge_columns in (WEIGHT, ()) for data in sets):
        edges = edges._replace(columns=max(data.schema.edge_columns for data in sets))
    return pack(sets[0].name, torch.cat([data.sizes() for data in sets]), index, nodes, edges, None)


def _attributes(sets: Sequence[Dataset], level: str) -> Tensor | None:
    filled = [data for data in sets if data.sizes(level).any()]
    parts: list[Any] = [numbers_of(data, f"{level}_attr") for data in filled]
    if level == "edge" and any(data.schema.edge_columns == WEIGHT for data in sets):
        ones = (torch.ones(int(data.sizes(level).sum()), 1) for data in filled)
        parts = [one if part is None else part for part, one in zip(parts, ones, strict=True)]
    if len({None if part is None else part.size(1) for part in parts}) > 1:
        raise DataError(f"the graphs differ in their number of {level} attributes")
    return torch.cat(parts) if parts and parts[0] is not None else None


def _labels(sets: Sequence[Dataset], level: str) -> Codes | None:
    known, columns = [data.schema.features(level)[1] for data in sets], []
    for number in range(max(map(len, known))):
        values: list[Any] = []
        codes = []
        for data, own in zip(sets, known, strict=True):
            rows = np.full(int(data.sizes(level).sum()), len(values))
            values += own[number] if number < len(own) else [None]
            found: Any = data.field(f"{level}_label")
            codes.append(rows + found[:, number].numpy() if number < len(own) else rows)
        columns.append(Column("", values, np.concatenate(codes)).map(lambda value: value))
    return encode(columns)
