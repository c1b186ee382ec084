"""`load_graph`: one graph whose nodes or links are to be predicted."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from gnnops.data.conform import conform
from gnnops.data.dataset import Dataset, Schema
from gnnops.data.downloads import KNOWN_GRAPHS, fetch, known_name
from gnnops.data.errors import DataError, require_one_graph
from gnnops.data.files import Folder, PathLike
from gnnops.data.graph_tables import node_ids, table_names
from gnnops.data.networkx import graph_from_networkx, is_networkx
from gnnops.data.ogb import is_ogb, read_ogb_graph
from gnnops.data.pyg import graph_from_pyg, is_pyg
from gnnops.data.request import Request
from gnnops.data.table_graph import read_edge_list, read_one_graph


def load_graph(
    source: Any,
    *,
    labels: PathLike | None = None,
    features: PathLike | None = None,
    directed: bool = False,
    normalize: bool = False,
    targets: str | Sequence[str] | None = None,
    like: Schema | None = None,
) -> Dataset:
    """A data set of one graph, for node classification or link prediction.

    Its field "node_y" holds each node's class, or -1; "node_split" holds 0 to 2 for the parts of
    a given split, or -1. `origin.names` are the node ids. Nodes without features are labelled
    with their own ids, so each learns a vector.

    Args:
        source: a folder with nodes.csv and edges.csv, an edge list, a name in `KNOWN_GRAPHS`, a
            NetworkX graph, a PyG `Data`, or a PyG or OGB data set of one graph.
        labels: for an edge list, a file with an id and a class on each line.
        features: for an edge list, a file with an id and its features on each line.
        directed: take a file's edges as they are listed, not as undirected.
        normalize: scale each node's continuous features so that their magnitudes sum to 1.
        targets: the column, or NetworkX's node attribute, that holds the classes.
        like: the `Schema` of a trained model, whose feature columns are to be read.
    """
    request = Request(directed, targets, None, None, like)
    files = [None if file is None else Path(file).expanduser() for file in (labels, features)]
    path = Path(source).expanduser() if isinstance(source, (str, os.PathLike)) else None
    if path and path.is_file() and path.suffix.lower() != ".zip":
        data = read_edge_list(path, files[0], files[1], request)
    else:
        name = known_name(path, KNOWN_GRAPHS) if path and not path.exists() else None
        if any(files):
            raise DataError("labels and features go with an edge list; this source has its own")
        if path is None:
            data = _from_object(source, request)
        else:
            data = fetch(name, request) if name else _from_folder(Folder(path), request)
    if like is None or not (like.node_attributes or like.node_columns):
        data = _with_identities(data)
    data = conform(data, like).with_reading(directed=directed, normalize=normalize)
    if not normalize:
        return data
    if (x := data.field("node_attr")) is None:
        raise DataError(f"{data.name}: the nodes have no continuous features to normalize")
    return data.with_field("node_attr", torch.nn.functional.normalize(x, p=1), "node")


def _from_folder(folder: Folder, request: Request) -> Dataset:
    if is_ogb(folder):
        return read_ogb_graph(folder, request)
    if not folder.find(*table_names("nodes")):
        raise DataError(
            f"{folder.root}: node and link tasks take an edge list, or a folder with nodes.csv "
            "and edges.csv, not a set of graphs"
        )
    return read_one_graph(folder, request)


def _from_object(source: Any, request: Request) -> Dataset:
    if request.directed:
        raise DataError("directed goes with files; a PyG or NetworkX graph has its own directions")
    if is_networkx(source):
        return graph_from_networkx(source, request)
    if is_pyg(source):
        return graph_from_pyg(source, source, request)
    if not hasattr(source, "__len__") or not len(source) or not is_pyg(source[0]):
        kind = type(source).__name__
        raise TypeError(f"source must be a path, a name, or a NetworkX or PyG graph, not {kind}")
    require_one_graph(getattr(source, "name", "graphs"), len(source))
    return graph_from_pyg(source[0], source, request)


def _with_identities(data: Dataset) -> Dataset:
    if data.schema.node_attributes or data.schema.node_vocabularies or data.origin is None:
        return data
    ids = tuple(node_ids(data))
    if len(set(ids)) < len(ids):
        raise DataError(f"{data.name}: two nodes have ids that read alike, such as 1 and '1'")
    data = data.with_field("node_label", torch.arange(len(ids))[:, None], "node")
    return data.with_schema(replace(data.schema, node_vocabularies=(ids,)))
