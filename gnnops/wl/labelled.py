"""Graphs with one label for each node and edge, as exact methods see them."""

from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from gnnops._backends import native
from gnnops.data import Dataset, join, load
from gnnops.data.pack import WEIGHT
from gnnops.plans.graph import Graph
from gnnops.structure.balls import digest
from gnnops.structure.labels import one_hot_part

Colours = NDArray[np.int64]


class Labelled(NamedTuple):
    graph: Graph
    nodes: Colours
    edges: Colours

    @staticmethod
    def of(*sources: Any, digests: bool = False) -> "Labelled":
        """The graphs of all sources in one batch, in which equal labels get equal numbers.

        Those are small codes, or with `digests` hashes of the labels' values.
        """
        data = join(*map(load, sources))
        return Labelled(
            data.whole.graph, *(_numbered(data, level, digests) for level in ("node", "edge"))
        )


def _numbered(data: Dataset, level: str, digests: bool) -> Colours:
    rows, values = labels_of(data, level, apart=digests)
    return (
        np.array([digest(_text(v).encode()) for v in values], np.int64)[rows] if digests else rows
    )


def labels_of(data: Dataset, level: str, apart: bool = False) -> tuple[Colours, Sequence[Hashable]]:
    """Without label columns, the attributes that are only ever 0 or 1 are a one-hot label."""
    if (codes := data.field(f"{level}_label")) is not None:
        vocabularies = getattr(data.schema, f"{level}_vocabularies")
        if len(vocabularies) == 1:
            return codes[:, 0].numpy(), vocabularies[0]
        rows, examples = _distinct_rows(codes)
        return rows, [
            tuple(v[c] for v, c in zip(vocabularies, row, strict=True)) for row in examples
        ]
    attr = one_hot_part(data.whole, level, apart)
    if attr is None or data.schema.features(level)[2] == WEIGHT:
        return np.zeros(int(data.sizes(level).sum()), np.int64), [None]
    rows, examples = _distinct_rows(attr == 1)
    return rows, [tuple(np.flatnonzero(row).tolist()) or None for row in examples]


def _distinct_rows(table: Tensor) -> tuple[Colours, list[list[int]]]:
    rows = native.Mode(True).by_columns(list(table.T.numpy()))
    return rows, table[np.unique(rows, return_index=True)[1]].tolist()


def _text(label: Any) -> str:
    """The same for labels that are equal, and in every process."""
    if isinstance(label, Real):
        return str(int(label)) if label % 1 == 0 else repr(float(label))  # type: ignore[call-overload]
    if isinstance(label, tuple):
        return f"({', '.join(map(_text, label))})"
    if isinstance(label, frozenset):
        return f"{{{', '.join(sorted(map(_text, label)))}}}"
    if " at 0x" in repr(label) and not isinstance(label, str):
        raise ValueError(f"the label {label!r} has no lasting text, so it cannot be hashed")
    return repr(label)
