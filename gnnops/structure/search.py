"""Where a template occurs in a batch of graphs."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnops._backends import native
from gnnops.ops._dtypes import integer_labels
from gnnops.plans.graph import Graph
from gnnops.plans.group import AutomorphismGroup
from gnnops.plans.simple import require_square, undirected_simple
from gnnops.plans.template import Template

_NO_SUCH_LABEL = 2**62


class Occurrences(NamedTuple):
    nodes: Tensor
    """[S, m] int32: for each occurrence, the images of the template's nodes under one embedding."""
    ptr: Tensor
    """[B + 1] int64: the first occurrence of each graph."""

    def embeddings(self, group: AutomorphismGroup) -> Tensor:
        """[S, |G|, m]: every embedding φ∘g."""
        return self.nodes[:, group.permutations.to(self.nodes.device)]


class Labels(NamedTuple):
    """An integer for each node or edge and, optionally, the template label that each stands for."""

    codes: Tensor
    vocabulary: Sequence[Hashable] | None = None


class Search:
    """A batch of undirected graphs, ready on the host for the search of any number of templates.

    Repeated edges and self loops are ignored. A template's node or edge with the attribute "label"
    matches that label only, and one without it any.
    """

    def __init__(
        self,
        graph: Graph,
        node_label: Tensor | Labels | None = None,
        edge_label: Tensor | Labels | None = None,
    ) -> None:
        require_square(graph)
        self.graph, host = graph, graph.to("cpu")
        self._ptr = host.batching()[0].numpy()
        self._simple = native.SimpleGraph(
            *(part.numpy() for part in (*host.plan[3:], host.batching()[0]))
        )
        if not self._simple.undirected:
            undirected_simple(host)  # says which edge is at fault
        self._node_label = _checked(node_label, "node_label", graph.num_nodes)
        self._edge_label = _checked(edge_label, "edge_label", graph.num_edges)

    def find(self, template: Any, induced: bool = False, limit: int | None = None) -> Occurrences:
        """Each occurrence once, graph after graph, on the host.

        Raises a MemoryError as soon as there are more than `limit`, by default as many as fill a
        quarter of the memory.
        """
        template = Template.of(template)
        query = self.query(template, induced)
        starts = _starts(
            query,
            template,
            native.host_memory() // (16 * len(template)) if limit is None else limit,
        )
        nodes = torch.empty(int(starts[-1]), len(template), dtype=torch.int32)
        query.list(starts, nodes.numpy())
        return Occurrences(nodes, torch.from_numpy(starts[self._ptr]))

    def count(self, template: Any, induced: bool = False, limit: int = 2**62) -> Tensor:
        """[B]: the number of occurrences in each graph, with none stored."""
        template = Template.of(template)
        return torch.from_numpy(
            _starts(self.query(template, induced), template, limit)[self._ptr]
        ).diff()

    def edges_between(self, sources: Tensor, targets: Tensor) -> Tensor:
        """The caller's numbers of the edges sources[i] → targets[i], which must exist."""
        return torch.from_numpy(self._simple.edges_between(sources.numpy(), targets.numpy()))

    def query(self, template: Template, induced: bool) -> Any:
        given = self._node_label, self._edge_label
        codes = [labels.codes.numpy() if labels and template.labelled else None for labels in given]
        return native.Query(
            self._simple, _steps(template, *given).numpy(), codes[0], codes[1], induced
        )


def _starts(query: Any, template: Template, most: int) -> Any:
    starts = query.starts(most)
    if starts is None:
        raise MemoryError(
            f"a template of {len(template)} nodes occurs more than {most:,} times, which is "
            "more than can be held; use a smaller template, induced occurrences or fewer graphs"
        )
    return starts


def occurrences(
    graph: Graph,
    template: Any,
    induced: bool = False,
    *,
    node_label: Tensor | Labels | None = None,
    edge_label: Tensor | Labels | None = None,
    limit: int | None = None,
) -> Occurrences:
    """`Search(graph, ...).find(template, ...)`, for one template."""
    return Search(graph, node_label, edge_label).find(template, induced, limit)


def _checked(labels: Tensor | Labels | None, name: str, count: int) -> Labels | None:
    if labels is None:
        return None
    codes, vocabulary = labels if isinstance(labels, Labels) else (labels, None)
    return Labels(integer_labels(codes, name, count, codes.device).cpu(), vocabulary)


def _code(label: Any, labels: Labels | None, name: str) -> int:
    if label is None:
        return -1
    if labels is None:
        raise ValueError(f"the template has the label {label!r}, but the graphs have no {name}")
    if labels.vocabulary is not None:
        return labels.vocabulary.index(label) if label in labels.vocabulary else _NO_SUCH_LABEL
    if not isinstance(label, int) or label < 0:
        raise ValueError(f"without a vocabulary, a template's labels are codes, not {label!r}")
    return label


def _steps(template: Template, nodes: Labels | None, edges: Labels | None) -> Tensor:
    """The table of `Step`s in csrc/occurrences/walker.h.

    Of an occurrence's embeddings, exactly one puts each node of the chain below the rest of its
    link (Grochow and Kellis, 2007).
    """
    rows = []
    for i, node in enumerate(template.order):
        near, earlier = template.neighbours[node], template.order[:i]
        adjacent = sum(1 << j for j, other in enumerate(earlier) if other in near)
        smaller = sum(1 << j for j in range(i) if node in template.chain[j])
        label = _code(template.labels[node], nodes, "node_label")
        edge_labels = [_code(near.get(other), edges, "edge_label") for other in template.order]
        rows.append([adjacent, smaller, len(near), node, label, *edge_labels])
    return torch.tensor(rows)
