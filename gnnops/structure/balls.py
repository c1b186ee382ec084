"""The isomorphism class of each node's neighbourhood."""

import hashlib
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnops._extras import require
from gnnops._progress import progress
from gnnops.ops._dtypes import integer_labels
from gnnops.plans.graph import Graph
from gnnops.plans.simple import require_simple
from gnnops.structure.ego import EgoNets


def ball_classes(
    graph: Graph,
    hops: int,
    node_label: Tensor | None = None,
    edge_label: Tensor | None = None,
    *,
    hashed: bool = False,
) -> Tensor:
    """[N] int64: equal where the induced, rooted, labelled balls of `hops` are isomorphic.

    Classes count from 0. With `hashed` they are 64-bit digests instead, which agree between calls
    under one version of igraph, whose BLISS gives the canonical forms.
    """
    classes, forms = ball_forms(graph, hops, node_label, edge_label)
    if hashed:
        classes = form_digests(forms)[classes]
    return classes.to(graph.device)


def ball_forms(
    graph: Graph, hops: int, node_label: Tensor | None, edge_label: Tensor | None
) -> tuple[Tensor, list[bytes]]:
    """Each node's class, on the host, and each class's canonical form."""
    igraph, host = require("igraph", "isomorphism"), torch.device("cpu")
    require_simple(graph)
    nets = EgoNets(graph.to(host), hops)
    labels = (
        integer_labels(node_label, "node_label", graph.num_nodes, host).cpu()[nets.nodes].numpy()
    )
    bonds = integer_labels(edge_label, "edge_label", graph.num_edges, host).cpu()[nets.edges]
    ptr, index = nets.graph.ptr, nets.graph.edge_index
    rows = torch.cat([index - ptr[nets.graph.batch[index[0]]], bonds[None]]).T.contiguous().numpy()
    spans = zip(
        pairwise(ptr.tolist()), pairwise(nets.graph.plan.in_offsets[ptr].tolist()), strict=True
    )

    number: dict[bytes, int] = {}
    known: dict[tuple[bytes, bytes], int] = {}  # most balls repeat in the order that they are found
    classes = []
    with progress(graph.num_nodes, "classifying balls", "nodes") as bar:
        for (first, end), (first_edge, end_edge) in spans:
            own, edges = labels[first:end], rows[first_edge:end_edge]
            key = own.tobytes(), edges.tobytes()
            if key not in known:
                form = _canonical(igraph, own.tolist(), edges.tolist())
                known[key] = number.setdefault(form, len(number))
            classes.append(known[key])
            bar.update()
    return torch.tensor(classes, dtype=torch.long), list(number)


def form_digests(forms: list[bytes]) -> Tensor:
    return torch.tensor(list(map(digest, forms)), dtype=torch.long)


def renewed(form: bytes) -> bytes:
    """The form that this version of igraph gives the ball, whichever version gave `form`."""
    (size, plain), *rows = map(tuple, np.frombuffer(form, "<i8").reshape(-1, 2).tolist())
    return _form(require("igraph", "isomorphism"), rows[:size], rows[size:], plain)


def digest(content: bytes) -> int:
    """A signed 64-bit hash that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little", signed=True)


def _canonical(igraph: Any, labels: list[int], edges: list[list[int]]) -> bytes:
    """BLISS colours nodes only, so an edge without the ball's least label becomes a node."""
    colours = [(int(node > 0), label) for node, label in enumerate(labels)]
    plain, ends = min((label for _, _, label in edges), default=0), []
    for u, v, label in edges:
        if u < v and label == plain:
            ends.append((u, v))
        elif u < v:
            ends += (u, len(colours)), (v, len(colours))
            colours.append((2, label))
    return _form(igraph, colours, ends, plain)


def _form(igraph: Any, colours: list[Any], ends: list[Any], plain: int) -> bytes:
    """Pairs of int64: the node count and `plain`, each node's colour, and the edges."""
    rank = {colour: i for i, colour in enumerate(sorted(set(colours)))}
    ball = igraph.Graph(len(colours), ends, vertex_attrs={"colour": colours})
    ball = ball.permute_vertices(ball.canonical_permutation(color=[rank[c] for c in colours]))
    form = [(len(colours), plain), *ball.vs["colour"], *sorted(ball.get_edgelist())]
    return np.array(form, "<i8").tobytes()
