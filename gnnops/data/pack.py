"""Turns what a reader found into a `Dataset`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gnnops.data.columns import Column, positions, sorted_values
from gnnops.data.dataset import Dataset, Schema, Vocabulary
from gnnops.data.errors import DataError
from gnnops.plans.graph import Graph


class Codes(NamedTuple):
    """Categorical columns: codes [rows, K], and the values behind those of each column."""

    codes: Tensor
    vocabularies: tuple[Vocabulary, ...]


def encode_columns(table: NDArray[Any]) -> Codes:
    """Numbers the distinct values in each column of a numeric [rows, K] array, in rising order."""
    found = [np.unique(column, return_inverse=True) for column in table.T]
    codes = torch.from_numpy(np.stack([inverse for _, inverse in found], 1)).long()
    return Codes(codes, tuple(tuple(values.tolist()) for values, _ in found))


def encode_labels(columns: Sequence[Column]) -> Codes | None:
    """Numbers any hashable values, in an order that does not depend on the order of the rows."""
    if not columns:
        return None
    vocabularies = tuple(sorted_values(column.values) for column in columns)
    codes = np.stack(list(map(positions, columns, vocabularies)), 1)
    return Codes(torch.from_numpy(codes), vocabularies)


def undirected(ends: NDArray[np.int64], nodes: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Both directions of `ends` [2, E], each once and sorted, and the edge behind each."""
    both = np.concatenate([ends, ends[::-1]], 1)
    first = np.unique(both[0] * nodes + both[1], return_index=True)[1]
    return both[:, first], first % max(ends.shape[1], 1)


def pack(
    name: str,
    sizes: Tensor,
    edge_index: Tensor,
    *,
    node_attr: Tensor | None = None,
    node_label: Codes | None = None,
    edge_attr: Tensor | None = None,
    edge_label: Codes | None = None,
    node_columns: tuple[str, ...] = (),
    edge_columns: tuple[str, ...] = (),
) -> Dataset:
    """Packs graphs of `sizes` nodes, numbered one after another, with edges in the same order.

    Attributes are [rows, F]. The columns are the names of the attributes and labels.
    """
    if len(sizes) == 0:
        raise DataError(f"{name}: there are no graphs")
    ptr = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
    schema = Schema(
        node_attributes=0 if node_attr is None else node_attr.size(1),
        edge_attributes=0 if edge_attr is None else edge_attr.size(1),
        node_vocabularies=() if node_label is None else node_label.vocabularies,
        edge_vocabularies=() if edge_label is None else edge_label.vocabularies,
        node_columns=node_columns,
        edge_columns=edge_columns,
    )
    data = Dataset(Graph(edge_index, int(ptr[-1]), ptr), schema, name)
    for field, level, values in (
        ("node_attr", "node", node_attr),
        ("node_label", "node", node_label),
        ("edge_attr", "edge", edge_attr),
        ("edge_label", "edge", edge_label),
    ):
        if values is not None:
            data = data.with_field(
                field, values.codes if isinstance(values, Codes) else values, level
            )
    return data
