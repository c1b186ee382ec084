"""GINs that are given structural features, computed once for each graph."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gnnops import structure
from gnnops.data import Batch, Dataset, Schema
from gnnops.models.gin import GIN
from gnnops.nn import Encoder, Linear
from gnnops.nn.graphsnn import GraphSNNConv
from gnnops.plans.template import as_templates
from gnnops.structure.balls import ball_forms, digest, form_digests, renewed
from gnnops.structure.counts import connected_patterns, orbit_columns
from gnnops.structure.labels import label_digests


class _WithFeature(GIN):
    """Stores `compute`'s rows in the data set, under a name that holds the settings behind them."""

    level = "node"

    @abstractmethod
    def compute(self, batch: Batch) -> Tensor: ...

    def name_feature(self, *settings: Any) -> None:
        self.field = f"feature_{digest(repr([type(self).__name__, settings]).encode()) % 2**64:x}"

    def add_structure(self, data: Dataset) -> Dataset:
        return data.with_field(self.field, self.compute(data.whole), self.level)

    def prepare_batch(self, batch: Batch) -> Batch:
        if hasattr(batch, self.field):
            return batch
        return batch.extended(**{self.field: self.compute(batch)})


class _WithCounts(_WithFeature):
    """Adds a linear map of log(1 + count), since counts span many orders of magnitude."""

    from_counts: Linear

    def counted(self, batch: Batch) -> Tensor:
        return self.from_counts(
            getattr(batch, self.field).to(self.from_counts.weight.dtype).log1p()
        )

    def encode_nodes(self, batch: Batch) -> Tensor:
        x = super().encode_nodes(batch)
        return x + self.counted(batch) if self.level == "node" else x

    def encode_edges(self, batch: Batch) -> list[Tensor]:
        edges = super().encode_edges(batch)
        return edges if self.level == "node" else [sum(edges, self.counted(batch))]


class GSN(_WithCounts):
    """The graph substructure network (Bouritsas et al., 2022), with orbit counts on nodes or edges.

    Args:
        patterns: templates, as for `autobahn`, without labels.
    """

    def __init__(
        self,
        level: str,
        schema: Schema,
        hidden: int = 64,
        layers: int = 5,
        dropout: float = 0.0,
        readout: str = "sum",
        virtual_node: bool = False,
        patterns: Any = "cycle3,cycle4,cycle5,cycle6",
        induced: bool = False,
    ) -> None:
        self.level = level
        super().__init__(schema, hidden, layers, dropout, readout, virtual_node)
        self.patterns, self.induced = as_templates(patterns), induced
        self.from_counts = Linear(orbit_columns(self.patterns, level == "edge"), hidden)
        self.name_feature(level, induced, [pattern.neighbours for pattern in self.patterns])

    def new_conv(self, with_edges: bool) -> nn.Module:
        return super().new_conv(with_edges or self.level == "edge")

    def compute(self, batch: Batch) -> Tensor:
        return structure.orbit_counts(
            batch.graph, self.patterns, self.induced, edges=self.level == "edge"
        )


class SubgraphGNN(_WithCounts):
    """S_k (Papp and Wattenhofer, 2022): nodes know their induced subgraphs of up to k nodes."""

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 5,
        dropout: float = 0.0,
        readout: str = "sum",
        virtual_node: bool = False,
        k: int = 3,
    ) -> None:
        super().__init__(schema, hidden, layers, dropout, readout, virtual_node)
        if k < 2:
            raise ValueError(f"k must be at least 2, not {k}")
        self.k = k
        self.from_counts = Linear(
            sum(len(connected_patterns(size)) for size in range(2, k + 1)), hidden
        )
        self.name_feature(k)

    def compute(self, batch: Batch) -> Tensor:
        return structure.subgraph_counts(batch.graph, self.k)


class BallGNN(_WithFeature):
    """N_k (Papp and Wattenhofer, 2022): nodes know the isomorphism class of their k-hop ball.

    Args:
        classes: how many get an embedding of their own, the commonest first. The others share one,
            and so, once the model has trained, do those that training never saw.
    """

    known: Tensor
    seen: Tensor

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 5,
        dropout: float = 0.0,
        readout: str = "sum",
        virtual_node: bool = False,
        k: int = 1,
        classes: int = 4096,
    ) -> None:
        super().__init__(schema, hidden, layers, dropout, readout, virtual_node)
        if k < 1 or classes < 1:
            raise ValueError(f"k and classes must be at least 1, not {k} and {classes}")
        self.k, self.from_class = k, Encoder(0, [classes], hidden)
        self.forms: list[bytes] = []  # the class of each embedding; `known` has their digests
        self.register_buffer("known", torch.zeros(classes, dtype=torch.long), persistent=False)
        self.register_buffer("seen", torch.zeros(classes, dtype=torch.bool))
        self.name_feature(k)

    def compute(self, batch: Batch) -> Tensor:
        classes, forms = ball_forms(batch.graph, self.k, *label_digests(batch, self.schema))
        if len(self.forms) < len(self.known):
            # Equally common ones go by their forms, and not by which node comes first.
            commonest = sorted(zip((-classes.bincount()).tolist(), forms, strict=True))
            self._know(list(dict.fromkeys([*self.forms, *(form for _, form in commonest)])))
        return form_digests(forms)[classes].to(batch.graph.device)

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

    def encode_nodes(self, batch: Batch) -> Tensor:
        found, (kinds, slots) = getattr(batch, self.field), self.known.sort()
        slot = slots[torch.searchsorted(kinds, found).clamp(max=kinds.size(0) - 1)]
        own = self.known[slot] == found
        if self.training:
            self.seen.scatter_reduce_(0, slot, own, "amax")
        else:
            own = own & (self.seen[slot] | ~self.seen.any())
        codes = torch.where(own, slot, -1)[:, None]
        return super().encode_nodes(batch) + self.from_class(None, codes, found.size(0))


class GraphSNN(_WithFeature):
    """GraphSNN (Wijesinghe and Wang, 2022) in one `form` of `GraphSNNConv`.

    It ignores edge features.

    Args:
        exponent: λ of the overlap weights; the paper takes 2 for graphs and 1 for nodes.
    """

    level = "edge"

    def __init__(
        self,
        form: str,
        schema: Schema,
        hidden: int = 64,
        layers: int = 4,
        dropout: float = 0.0,
        readout: str = "sum",
        virtual_node: bool = False,
        exponent: float = 2.0,
    ) -> None:
        self.form, self.exponent = form, exponent
        super().__init__(
            schema, hidden, layers, dropout, readout, virtual_node, edge_features=False
        )
        self.name_feature(exponent)

    def new_conv(self, with_edges: bool) -> nn.Module:
        return GraphSNNConv(self.hidden, self.form)

    def compute(self, batch: Batch) -> Tensor:
        return structure.overlap_weights(batch.graph, self.exponent)

    def encode_edges(self, batch: Batch) -> list[Tensor]:
        return [getattr(batch, self.field)]
