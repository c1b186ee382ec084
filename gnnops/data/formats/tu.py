"""The TU format (Morris et al., 2020): NAME_A.txt and its companions, in a folder or a zip."""

import re
from pathlib import PurePosixPath

import numpy as np

from gnnops.data.columns import Integers
from gnnops.data.dataset import Dataset
from gnnops.data.errors import DataError
from gnnops.data.files import Folder
from gnnops.data.formats.numbers import Numbers
from gnnops.data.pack import Features, encode, pack, undirected
from gnnops.data.request import Request
from gnnops.data.targets import with_array

_EDGES, _INDICATOR = "_A.txt", "_graph_indicator.txt"


class _Files:
    """The files of one data set, found whatever their letter case."""

    def __init__(self, folder: Folder, only: str | None) -> None:
        self.folder, root = folder, folder.root
        self.names = {name.lower(): name for name in folder.names}
        prefixes = {
            name[: -len(ending)].lower(): name[: -len(ending)]
            for ending in (_INDICATOR, _EDGES)
            for name in ([only] if only else self.names.values())
            if name.lower().endswith(ending.lower())
        }
        if not prefixes:
            raise DataError(f"{root}: no data set here; no file is named nodes.csv or NAME{_EDGES}")
        if len(prefixes) > 1:
            found = ", ".join(sorted(prefixes.values())[:5])
            raise DataError(f"{root}: it holds several data sets ({found}); name one")
        (self.prefix,) = prefixes.values()

    def optional(self, ending: str, rows: int | None = None, of: str = "") -> Numbers | None:
        name = self.names.get((self.prefix + ending).lower())
        if name is None:
            return None
        table = Numbers(*self.folder.read(name))
        if rows not in (None, len(table)):
            raise table.error(f"{len(table)} rows, but {of}; one of the two may be cut off")
        return table

    def required(self, ending: str) -> Numbers:
        table = self.optional(ending)
        if table is None:
            raise DataError(f"{self.folder.root}/{self.prefix}{ending}: the file is missing")
        return table

    def features(self, level: str, rows: int, of: str, order: Integers) -> Features:
        """The attributes and labels of nodes or edges, with their rows put in `order`."""
        attributes = self.optional(f"_{level}_attributes.txt", rows, of)
        labels = self.optional(f"_{level}_labels.txt", rows, of)
        found = attributes.floats()[order] if attributes else None
        return Features(found, encode(labels.labels(order)) if labels else None)


def read_tu(folder: Folder, request: Request, only: str | None = None) -> Dataset:
    """Reads the one data set in a folder or zip, or the one that the file `only` belongs to."""
    files, directed = _Files(folder, only), request.directed
    name = PurePosixPath(files.prefix).name
    indicator, edges = files.required(_INDICATOR), files.required(_EDGES)
    classes, values = (files.optional(f"_graph_{kind}.txt") for kind in ("labels", "attributes"))
    graph_of, sizes = _graphs(
        indicator, [table for table in (classes, values) if table is not None]
    )
    nodes = len(graph_of)
    if not edges and not directed and request.like is None:
        raise edges.error("it lists no edges")
    ends = edges.integers(2) - 1
    edges.require(
        (ends >= 0) & (ends < nodes),
        f"is not a node: {name}{_INDICATOR} lists nodes 1 to {nodes}",
    )
    edges.require(
        graph_of[ends] == graph_of[ends[:, :1]], "is in another graph than the edge's first node"
    )

    node_order = np.argsort(graph_of, kind="stable")
    ends = np.argsort(node_order)[ends]
    edge_index, edge_order = _distinct_edges(edges, ends, nodes, directed)
    if edges and not directed:
        _check_last_graphs(edges, graph_of[node_order][ends[:, 0]], sizes)

    of_nodes = files.features("node", nodes, f"{name}{_INDICATOR} has {nodes} nodes", node_order)
    of_edges = files.features("edge", len(edges), f"{name}{_EDGES} has {len(edges)}", edge_order)
    data = pack(name, sizes, edge_index, of_nodes, of_edges, request.like)
    data = data.with_reading(directed=directed)
    if not sizes.all():
        data = data.with_notes(f"{(sizes == 0).sum():,} graph(s) have no nodes")
    kind = request.like.target_kind if request.like else request.target_kind
    if values and (not classes or kind not in (None, "classes")):
        values.require(~np.isinf(values.values), "is not finite")
        return with_array(data, values.where, values.values, request, "regression")
    if not classes:
        return data
    if classes.values.shape[1] > 1:  # as in the multi-label sets of the collection
        return with_array(data, classes.where, classes.values, request)
    y = classes.values if kind == "regression" else classes.integers()
    return with_array(data, classes.where, y, request, "classes")


def _graphs(indicator: Numbers, targets: list[Numbers]) -> tuple[Integers, Integers]:
    """The graph of each node, and the size of each graph. A number that is skipped has no nodes."""
    if not indicator:
        raise indicator.error("it lists no nodes")
    ids, listed = indicator.integers(1), max(map(len, targets), default=0)
    most = max(listed, len(ids) + (1 << 20))
    indicator.require((ids >= 1) & (ids <= most), "is not a graph: they count from 1")
    sizes = np.bincount(ids[:, 0] - 1)
    # Where no graph is skipped, a further target is more likely a header than an empty graph's.
    sizes = sizes if sizes.all() else np.bincount(ids[:, 0] - 1, minlength=listed)
    for table in (table for table in targets if len(table) != len(sizes)):
        cause = f"{len(table)} rows, but {indicator.where} has {len(sizes)} graphs"
        raise table.error(f"{cause}; one of the two may be cut off")
    return ids[:, 0] - 1, sizes


def _require_no_lost_row(edges: Numbers) -> None:
    """A damaged first row would pass for a header, and be lost without a word."""
    above = "".join(edges.above[-1:]).split("#")[0].strip()
    if re.search(r'(?:^|[\s,;|"])\d+(?:$|[\s,;|"])', above):
        cause = f"{above[:40]!r} is not two nodes; if it is a header, start it with #"
        raise DataError(f"{edges.where}, line {len(edges.above)}: {cause}")


def _distinct_edges(
    edges: Numbers, ends: Integers, nodes: int, directed: bool
) -> tuple[Integers, Integers]:
    """Each directed edge once, sorted, and the row of the file that describes it."""
    keys, rows = np.unique(ends[:, 0] * nodes + ends[:, 1], return_index=True)
    if directed:
        _require_no_lost_row(edges)
    reverse = keys % nodes * nodes + keys // nodes
    if not directed and not np.array_equal(np.sort(reverse), keys):
        paired = np.isin(reverse, keys)
        if (paired & (reverse != keys)).any():
            raise edges.error(
                "this edge has no reverse, though others have; the file may be cut off "
                "(if the graphs are directed, load them as such)",
                rows[~paired].min(),
            )
        _require_no_lost_row(edges)
        return undirected(ends.T, nodes)
    return np.stack([keys // nodes, keys % nodes]), rows


def _check_last_graphs(edges: Numbers, graph_of_edge: Integers, sizes: Integers) -> None:
    """An edge file cut between two graphs shows only as edgeless graphs at the end."""
    bare = (np.bincount(graph_of_edge, minlength=len(sizes)) == 0) & (sizes > 1)
    end = graph_of_edge.max(initial=-1) + 1
    if bare[end:].sum() >= 3 + 3 * bare[:end].sum():
        raise edges.error(
            f"graphs {end + 1} to {len(sizes)} have no edges; the file may be cut off "
            "(if that is right, load the graphs as directed)"
        )
