"""NetworkX graphs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnops._backends import native
from gnnops.data.columns import Column
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError, describe
from gnnops.data.pack import WEIGHT, Codes, Features, encode, pack, with_origin
from gnnops.data.request import Request
from gnnops.data.targets import (
    Targets,
    make_targets,
    named_columns,
    part_fault,
    part_numbers,
    with_targets,
)


def is_networkx(item: Any) -> bool:
    return hasattr(item, "is_multigraph")


def from_networkx(
    graphs: Sequence[Any], name: str = "graphs", request: Request | None = None
) -> Dataset:
    """Reads "label" and "x" of nodes, "label" and "edge_attr" of edges, and graph["y"].

    An undirected edge becomes two directed ones, a self loop one. Nodes keep their order.
    """
    request = request or Request()
    holders = [graph.graph for graph in graphs]
    keys = _target_keys(name, holders, request)
    for key in keys if request.targets_like is None else ():
        _all_or_none([own for own in holders if key in own], len(graphs), "graphs", key)
    return with_targets(
        _pack(graphs, name, request), _targets(name, holders, keys, request), request
    )


def graph_from_networkx(graph: Any, request: Request) -> Dataset:
    """One graph, with the classes and the split in its nodes' attributes "y" and "split"."""
    name, holders = "graph", list(graph.nodes.values())
    keys = _target_keys(name, holders, request)
    if request.targets is None and any(isinstance(_plain(own.get("y")), float) for own in holders):
        keys = []  # a coordinate, perhaps, and no class
    data = _pack([graph], name, request, hidden=keys)
    classes = _targets(name, holders, keys, replace(request, target_kind="classes"))
    data = with_targets(data, classes, request, "node")
    split = Column.of("split", (_plain(own.get("split")) for own in holders))
    if wrong := [value for value in split.values if part_fault(value) and request.like is None]:
        raise DataError(f"{name}: a node's {describe('split', wrong[0], part_fault(wrong[0]))}")
    if split.present():
        data = data.with_field("node_split", torch.from_numpy(part_numbers(split)), "node")
    if (group := Column.of("group", (_plain(own.get("group")) for own in holders))).present():
        alone = group.array(lambda value: value is None, bool) * (1 + np.arange(len(holders)))
        data = data.with_field(
            "node_group", torch.from_numpy(np.where(alone, -alone, group.codes)), "node"
        )
    return with_origin(data, "node", list(graph))


def _pack(graphs: Sequence[Any], name: str, request: Request, hidden: Any = ()) -> Dataset:
    try:
        ends, nodes, edges = native.read_networkx(list(graphs), _plain)
    except TypeError as error:
        raise DataError(f"{name}: a label must be hashable ({error})") from None
    x = None if "x" in hidden else _all_or_none(nodes[2], len(nodes[0]), "nodes", "x")
    edge_attr = _all_or_none(edges[2], len(edges[0]), "edges", "edge_attr")
    weights = None if edge_attr else _weights(edges[3], len(edges[0]), request)
    labels = None if "label" in hidden else _labels(*nodes[:2])
    of_edges = Features(_numbers(edge_attr, "the edges' edge_attr"), _labels(*edges[:2]))
    if weights is not None:
        of_edges = of_edges._replace(attributes=weights, columns=WEIGHT)
    sizes, of_nodes = list(map(len, graphs)), Features(_numbers(x, "the nodes' x"), labels)
    return pack(name, sizes, ends.reshape(-1, 2).T, of_nodes, of_edges, request.like)


def _weights(given: dict[int, Any], edges: int, request: Request) -> Any:
    """As in NetworkX, an edge without a weight has 1, so that weights of 1 say nothing."""
    needed = request.like is not None and request.like.edge_columns == WEIGHT
    if not needed and not given:
        return None
    weights = _numbers([given.get(edge, 1) for edge in range(edges)] or None, "the edges' weight")
    return weights if weights is not None and (needed or (weights != 1).any()) else None


def _all_or_none(values: list[Any], count: int, kind: str, key: Any) -> list[Any] | None:
    if 0 < len(values) < count:
        raise DataError(f"only {len(values)} of {count} {kind} have the attribute {key!r}")
    return values or None


def _plain(value: Any) -> Any:
    """Tensors hash by identity, and arrays not at all."""
    if isinstance(value, (Tensor, np.ndarray, np.generic)):
        value = value.item() if value.reshape(-1).shape == (1,) else value.tolist()
    return tuple(map(_plain, value)) if isinstance(value, list) else value


def _labels(codes: Any, labels: list[Any]) -> Codes | None:
    """Having no label is a label of its own."""
    if all(label is None for label in labels):
        return None
    return encode([Column("label", labels, codes)])


def _numbers(values: list[Any] | None, what: str) -> Any:
    if values is None:
        return None
    try:
        found = np.array(values, dtype=np.float64).reshape(len(values), -1)
        with np.errstate(over="raise"):
            found.astype(np.float32)
    except (TypeError, ValueError, ArithmeticError):
        raise DataError(f"{what} must be float32 numbers, equally many each time") from None
    return found


def _target_keys(where: str, holders: list[Any], request: Request) -> list[str | None]:
    if request.targets is None and not (request.like and request.like.targets):
        return ["y"]
    keys = [key for key in dict.fromkeys(chain.from_iterable(holders)) if isinstance(key, str)]
    return named_columns(where, keys, request) or []


def _targets(where: str, holders: list[Any], keys: list[Any], request: Request) -> Targets | None:
    """A vector is several columns. None and NaN are missing values."""
    columns = []
    for key in keys:
        cells = [_plain(own.get(key)) for own in holders]
        rows = [_flat(cell) for cell in cells]
        widths = {len(row) for row, cell in zip(rows, cells, strict=True) if cell is not None}
        width = max(widths, default=1)
        try:
            if len(widths) > 1:
                raise TypeError("their lengths differ")
            full = (row if len(row) == width else [None] * width for row in rows)
            columns += [Column.of(str(key), map(_scalar, own)) for own in zip(*full, strict=True)]
        except TypeError as error:
            if request.targets_like is None:
                cause = f"{key} must be classes or numbers, equally many each time ({error})"
                raise DataError(f"{where}: {cause}") from None
            return None
    found = make_targets(where, columns, request)
    return found and found._replace(named=keys != ["y"] and len(columns) == len(keys))


def _flat(value: Any) -> list[Any]:
    if not isinstance(value, tuple):
        return [value]
    return [item for part in value for item in _flat(_plain(part))]


def _scalar(value: Any) -> Any:
    if isinstance(value, Real) and not isinstance(value, Integral):
        return float(value) if value == value else None
    return value
