"""PyG's data sets and batches, read by their attributes so that PyG need not be imported."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gnnops.data.batch import Batch
from gnnops.data.columns import Column
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError
from gnnops.data.pack import Codes, Features, pack, with_origin
from gnnops.data.request import Request
from gnnops.data.schema import Schema
from gnnops.data.targets import make_targets, named_columns, with_array, with_targets
from gnnops.plans.graph import Graph

_MOST_CODES = 1 << 20
_MASKS = ("train_mask", "val_mask", "test_mask")
OGB_PARTS = ("train", "valid", "test")


def is_pyg(item: Any) -> bool:
    return hasattr(type(item), "edge_index") and hasattr(item, "stores")


def from_pyg(items: Sequence[Any], request: Request, name: str, kind: str | None = None) -> Dataset:
    """Reads `x`, `edge_index`, `edge_attr` and `y`. Integer features are labels."""
    data = _pack(items, name, request)
    try:
        y = _joined_targets(items)
    except DataError:
        if request.like is None:
            raise
        return data
    return data if y is None else with_array(data, name, y.numpy(), request, kind)


def set_from_pyg(items: Sequence[Any], source: Any, request: Request) -> Dataset:
    """As `from_pyg`, with the task and the split of `source` if that is one of OGB's data sets."""
    name, task = getattr(source, "name", "graphs"), str(getattr(source, "task_type", ""))
    kind = {"regression": "regression", "multiclass classification": "classes"}.get(task)
    data = from_pyg(items, request, name, kind)
    if not hasattr(source, "get_idx_split"):
        return data
    metrics = {"rocauc": "roc-auc", "acc": "accuracy", "ap": "ap", "rmse": "rmse", "mae": "mae"}
    data = data.replaced(metric=metrics.get(getattr(source, "eval_metric", "")))
    split = split_of(name, source.get_idx_split(), source.len())
    return data.with_field("split", split[torch.as_tensor(source.indices())], "graph")


def graph_from_pyg(item: Any, source: Any, request: Request) -> Dataset:
    """One graph, with its nodes' classes, and the split in its masks or in OGB's `source`."""
    name, nodes = getattr(source, "name", "graph"), item.num_nodes or 0
    data = with_node_classes(_pack([item], name, request), item.y, request)
    masks = [getattr(item, mask, None) for mask in _MASKS]
    if hasattr(source, "get_idx_split"):
        parts = source.get_idx_split()
    elif all(isinstance(mask, Tensor) for mask in masks):
        # Some data sets have a column for each of several splits.
        chosen = (mask.reshape(nodes, -1)[:, 0].nonzero() for mask in masks)  # type: ignore[union-attr]
        parts = dict(zip(OGB_PARTS, chosen, strict=True))
    else:
        return data
    return data.with_field("node_split", split_of(name, parts, nodes), "node")


def with_node_classes(data: Dataset, y: Any, request: Request) -> Dataset:
    """Nodes named by their numbers, with the classes in an integer `y`; a negative one is none."""
    nodes = int(data.sizes())
    if isinstance(y, Tensor) and y.shape in ((nodes,), (nodes, 1)) and not y.is_floating_point():
        column = Column.of_array("y", y.flatten().cpu().numpy()).map(
            lambda v: v if v >= 0 else None
        )
        columns = (
            []
            if request.targets == [] or (request.targets and named_columns(data.name, (), request))
            else [column]
        )
        found = make_targets(data.name, columns, replace(request, target_kind="classes"))
        data = with_targets(data, found and found._replace(named=False), request, "node")
    return with_origin(data, "node", range(nodes))


def split_of(where: str, parts: Mapping[str, Any], count: int) -> Tensor:
    """0 to 2, or -1, for each of `count` rows, from the positions in each of `OGB_PARTS`."""
    split = torch.full((count,), -1)
    for number, part in enumerate(OGB_PARTS):
        rows = torch.as_tensor(parts.get(part, ()), dtype=torch.long).flatten().cpu()
        if ((rows < 0) | (rows >= count)).any():
            raise DataError(f"{where}: the {part} part of its split goes beyond its {count} rows")
        if (split[rows] >= 0).any():
            raise DataError(f"{where}: the parts of its split overlap")
        split[rows] = number
    return split


def features_of(features: Tensor | None, key: str) -> Features:
    """Floats are attributes, and integers labels."""
    attributes, labels = _split(features)
    return Features(attributes, _as_codes(labels, key))


def _pack(items: Sequence[Any], name: str, request: Request) -> Dataset:
    sizes = torch.tensor([item.num_nodes or 0 for item in items], dtype=torch.long)
    none = torch.empty(2, 0, dtype=torch.long)
    lists = [none if item.edge_index is None else item.edge_index.cpu() for item in items]
    for position, edges in enumerate(lists):
        if edges.dim() != 2 or len(edges) != 2:
            raise DataError(f"graph {position}: edge_index has shape {list(edges.shape)}")
    counts = torch.tensor([edges.size(1) for edges in lists])
    graph_of, edge_index = torch.repeat_interleave(counts), torch.cat(lists, 1)
    outside = ((edge_index < 0) | (edge_index >= sizes[graph_of])).any(0)
    if outside.any():
        position = int(graph_of[outside][0])
        raise DataError(f"graph {position}: edge_index goes beyond its {sizes[position]} nodes")

    of_nodes = features_of(_joined(items, "x", sizes), "x")
    of_edges = features_of(_joined(items, "edge_attr", counts), "edge_attr")
    index = edge_index + (sizes.cumsum(0) - sizes)[graph_of]
    return pack(name, sizes, index, of_nodes, of_edges, request.like)


def batch_from_pyg(batch: Any, like: Schema | None = None) -> Batch:
    """A PyG `Batch`, or a single `Data`, planned on its own device."""
    node_attr, node_label = _split(batch.x)
    edge_attr, edge_label = _split(batch.edge_attr)
    if like is not None and node_attr is not None and like.reading.get("normalize"):
        node_attr = torch.nn.functional.normalize(node_attr, p=1)
    node_attr, edge_attr = (
        attr
        if attr is None or like is None or name not in like.offsets
        else attr - attr.new_tensor(like.offsets[name])
        for name, attr in (("node_attr", node_attr), ("edge_attr", edge_attr))
    )
    edge_index = batch.edge_index
    if edge_index is None:
        edge_index = torch.empty(2, 0, dtype=torch.long, device=getattr(batch.x, "device", None))
    return Batch.of(
        graph=Graph(edge_index, batch.num_nodes, getattr(batch, "ptr", None)),
        node_attr=node_attr,
        node_label=node_label,
        edge_attr=edge_attr,
        edge_label=edge_label,
        y=batch.y,
    )


def _split(features: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """(attributes, None) or (None, labels), as a matrix."""
    if features is None:
        return None, None
    matrix = features[:, None] if features.dim() == 1 else features.flatten(1)
    if matrix.size(1) == 0:
        return None, None
    return (matrix, None) if matrix.is_floating_point() else (None, matrix.long())


def _joined(items: Sequence[Any], key: str, rows: Tensor) -> Tensor | None:
    parts = [getattr(item, key) for item in items]
    if all(part is None for part in parts):
        return None
    for position, (part, count) in enumerate(zip(parts, rows.tolist(), strict=True)):
        found = 0 if part is None else len(part)
        if found != count:
            raise DataError(f"graph {position}: {key} has {found} rows, not {count}")
    present = [part for part in parts if part is not None]
    return _concatenate([part for part in present if len(part)] or present[:1], key)


def _concatenate(parts: list[Tensor], key: str) -> Tensor:
    if len({part.shape[1:] for part in parts}) > 1:
        raise DataError(f"the graphs' {key} differ in width")
    return torch.cat(parts).detach().cpu()


def _as_codes(labels: Tensor | None, key: str) -> Codes | None:
    """The values are their own codes, so that a model takes PyG's batches unchanged."""
    if labels is None or not labels.numel():
        return None
    if labels.min() < 0 or labels.amax(0).double().sum() >= _MOST_CODES:
        raise DataError(
            f"an integer {key} holds labels, which count from 0 to at most {_MOST_CODES:,} in all; "
            "convert it to float if it holds quantities"
        )
    return Codes(labels, tuple(range(top + 1) for top in labels.amax(0).tolist()))


def _joined_targets(items: Sequence[Any]) -> Tensor | None:
    missing = [position for position, item in enumerate(items) if item.y is None]
    if len(missing) == len(items):
        return None
    if missing:
        raise DataError(f"graph {missing[0]} has no y, though others have")
    if (
        all(torch.as_tensor(item.y).shape == (item.num_nodes,) for item in items)
        and items[0].num_nodes > 1
        and not torch.as_tensor(items[0].y).is_floating_point()
    ):
        raise DataError(
            "y has a class for each node, not for each graph; see gnnops.data.load_graph"
        )
    y = _concatenate([torch.as_tensor(item.y).reshape(1, -1) for item in items], "y")
    return y.double() if y.is_floating_point() else y.long()
