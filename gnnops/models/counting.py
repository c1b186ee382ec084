"""GINs that are given counts and classes of subgraphs, computed once for each graph."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gnnops import structure
from gnnops.data import Batch, Schema
from gnnops.models.base import Stack
from gnnops.models.gin import GINLayers
from gnnops.models.options import require_at_least, require_one_of
from gnnops.models.parts.encoders import beside_features
from gnnops.models.structure import Structure
from gnnops.nn import Encoder, Linear
from gnnops.nn.graphsnn import GraphSNNConv
from gnnops.plans.template import as_templates
from gnnops.structure.balls import ball_forms, form_digests, renewed
from gnnops.structure.counts import connected_patterns, orbit_columns
from gnnops.structure.labels import label_digests


def _of_graph(function: str, *settings: Any) -> Any:
    """Computes the function of `gnnops.structure` that has this name."""
    return partial(_apply, function, settings)


def _apply(function: str, settings: Sequence[Any], batch: Batch) -> Tensor:
    return getattr(structure, function)(batch.graph, *settings)


class _Templates(list[Any]):
    def __repr__(self) -> str:
        return repr([template.neighbours for template in self])


def _orbit_counts(batch: Batch, templates: _Templates, induced: bool, edges: bool) -> Tensor:
    return structure.orbit_counts(batch.graph, templates, induced, edges=edges)


class _WithCounts(GINLayers):
    """Adds a linear map of log(1 + count), since counts span many orders of magnitude."""

    from_counts: Linear
    level = "node"

    def counted(self, batch: Batch) -> Tensor:
        return self.from_counts(batch.counts.to(self.from_counts.weight.dtype).log1p())

    def encode_nodes(self, batch: Batch) -> Tensor:
        x = super().encode_nodes(batch)
        return x + self.counted(batch) if self.level == "node" else x

    def encode_edges(self, batch: Batch) -> list[Tensor]:
        edges = super().encode_edges(batch)
        return edges if self.level == "node" else [sum(edges, self.counted(batch))]


class GSN(_WithCounts):
    """The graph substructure network (Bouritsas et al., 2022), with orbit counts.

    Args:
        level: whether the counts are of each node or of each edge.
        templates: the small graphs that are searched for, between commas, such as cycle6, path4,
            star3, clique4 or "0-1 1-2 2-0 2-3". In Python, a list may hold NetworkX graphs.
        induced: take only occurrences with no further edges among their nodes.
    """

    def __init__(
        self,
        schema: Schema,
        *arguments: Any,
        level: str = "node",
        templates: str | Sequence[Any] = "cycle3,cycle4,cycle5,cycle6",
        induced: bool = False,
        **shared: Any,
    ) -> None:
        require_one_of(("node", "edge"), level=level)
        self.level, edges, found = level, level == "edge", _Templates(as_templates(templates))
        super().__init__(schema, *arguments, **shared)
        self.from_counts = beside_features(schema, Linear(orbit_columns(found, edges), self.hidden))
        counts = partial(_orbit_counts, templates=found, induced=induced, edges=edges)
        self.structure = [Structure("counts", counts, level)]

    def new_conv(self, with_edges: bool) -> nn.Module:
        return super().new_conv(with_edges or self.level == "edge")


class SubgraphGNN(_WithCounts):
    """S_k (Papp and Wattenhofer, 2022): nodes know their induced subgraphs of up to k nodes.

    Args:
        k: the number in the model's name.
    """

    def __init__(self, schema: Schema, *arguments: Any, k: int = 3, **shared: Any) -> None:
        super().__init__(schema, *arguments, **shared)
        require_at_least(2, k=k)
        columns = sum(len(connected_patterns(size)) for size in range(2, k + 1))
        self.from_counts = beside_features(schema, Linear(columns, self.hidden))
        self.structure = [Structure("counts", _of_graph("subgraph_counts", k), "node")]


def _balls(batch: Batch, hops: int, schema: Schema) -> tuple[Tensor, list[bytes]]:
    return ball_forms(batch.graph, hops, *label_digests(batch, schema))


def _ball_digests(batch: Batch, hops: int, schema: Schema) -> Tensor:
    classes, forms = _balls(batch, hops, schema)
    return form_digests(forms)[classes].to(batch.graph.device)


class BallGNN(GINLayers):
    """N_k (Papp and Wattenhofer, 2022): nodes know the isomorphism class of their k-hop ball.

    Args:
        k: the number in the model's name.
        classes: how many classes of balls get an embedding of their own, the most common first.
            The others share one, and so do those that training never saw.
    """

    known: Tensor
    seen: Tensor

    def __init__(
        self, schema: Schema, *arguments: Any, k: int = 1, classes: int = 4096, **shared: Any
    ) -> None:
        super().__init__(schema, *arguments, **shared)
        require_at_least(1, k=k, classes=classes)
        self.from_class = beside_features(schema, Encoder(0, [classes], self.hidden))
        self.k, self.has_met = k, False
        self.forms: list[bytes] = []  # the class of each embedding; `known` has their digests
        self.register_buffer("known", torch.zeros(classes, dtype=torch.long), persistent=False)
        self.register_buffer("seen", torch.zeros(classes, dtype=torch.bool))
        self.structure = [Structure("ball", partial(_ball_digests, hops=k, schema=schema), "node")]

    def meet(self, graphs: Batch) -> None:
        self._learn(graphs, self.forms if self.seen.any() else [])
        self.has_met = True

    def prepare_batch(self, batch: Any) -> Batch:
        batch = super().prepare_batch(batch)
        if not self.has_met and not torch.compiler.is_compiling():  # it was made from a schema
            self._learn(batch, self.forms)
        return batch

    def _learn(self, graphs: Batch, kept: list[bytes]) -> None:
        classes, forms = _balls(graphs, self.k, self.schema)
        # Equally common ones go by their forms, and not by which node comes first.
        ranked = sorted(zip((-classes.bincount()).tolist(), forms, strict=True))
        self._know(list(dict.fromkeys([*kept, *(form for _, form in ranked)])))

    def _know(self, forms: list[bytes]) -> None:
        self.forms = forms[: len(self.known)]
        self.known.zero_()[: len(self.forms)] = form_digests(self.forms)

    def get_extra_state(self) -> Tensor:
        """The number of forms, their lengths, and the forms: digests change with igraph."""
        sizes = np.array([len(self.forms), *(len(form) // 8 for form in self.forms)], "<i8")
        return torch.from_numpy(
            np.frombuffer(b"".join([sizes.tobytes(), *self.forms]), "<i8").copy()
        )

    def set_extra_state(self, state: Tensor) -> None:
        start = 1 + int(state[0])
        parts = state[start:].cpu().split(state[1:start].tolist())
        self._know([renewed(part.numpy().tobytes()) for part in parts])
        self.has_met = bool(self.forms)

    def encode_nodes(self, batch: Batch) -> Tensor:
        found, (kinds, slots) = batch.ball, self.known.sort()
        slot = slots[torch.searchsorted(kinds, found).clamp(max=kinds.size(0) - 1)]
        own = self.known[slot] == found
        if self.training:  # CUDA has no scatter_reduce for bool
            hits = torch.zeros_like(self.known).index_add_(0, slot, own.long())
            self.seen.logical_or_(hits > 0)
        else:
            own = own & (self.seen[slot] | ~self.seen.any())
        codes = torch.where(own, slot, -1)[:, None]
        return super().encode_nodes(batch) + self.from_class(None, codes, found.size(0))


class GraphSNN(Stack):
    """GraphSNN (Wijesinghe and Wang, 2022). Its layers read no edge features.

    Args:
        form: the kind of `GraphSNNConv`: gin, gcn, gat or sage.
        exponent: λ of the overlap weights; the paper takes 2 for graphs and 1 for nodes.
        joined: the head reads the states after all layers, and not only those after the last.
        plain: no normalisation, which suits two layers on one large graph with few labels.
    """

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 4,
        *,
        form: str = "gin",
        exponent: float = 2.0,
        joined: bool = True,
        plain: bool = False,
        virtual_node: bool = False,
        **shared: Any,
    ) -> None:
        super().__init__(schema, hidden, layers, **shared)
        self.plain = plain
        self.convs = nn.ModuleList(GraphSNNConv(hidden, form, plain) for _ in range(layers))
        if plain and form == "gcn":  # the encoder and the head are the weights of these two layers
            self.convs[0].update = self.convs[-1].update = nn.Identity()
        self.join = Linear(layers * hidden, hidden) if joined else None
        self.add_virtual_node(virtual_node, layers)
        self.structure = [Structure("overlap", _of_graph("overlap_weights", exponent), "edge")]

    def embed_nodes(self, batch: Batch) -> Tensor:
        x, between = self.encode_nodes(batch), self.between_layers(batch)
        states: list[Tensor] = []
        for conv in self.convs:
            x = between(x.relu() if self.plain and states else x)
            states.append(x := conv(x, batch.graph, batch.overlap))
        return x if self.join is None else self.join(torch.cat(states, 1))
