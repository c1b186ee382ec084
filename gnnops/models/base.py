"""What all models share: encoders in front, a head behind, and preparing data."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn

from gnnops._limits import require_memory
from gnnops.data import Batch, Dataset, Schema
from gnnops.data.pyg import batch_from_pyg
from gnnops.nn import Encoder
from gnnops.nn.rescale import Rescale
from gnnops.ops.aggregate import edge_dot
from gnnops.ops.scatter import pool

_BATCH_BYTES = 2 << 30  # fixed, so that the batches are the same on every machine


class _FeatureEncoder(Encoder):
    """An encoder of the data's own features."""

    def __init__(self, schema: Schema, level: str, width: int) -> None:
        labels = list(map(len, getattr(schema, f"{level}_vocabularies")))
        super().__init__(getattr(schema, f"{level}_attributes"), labels, width)
        self.level, self.units = level, Rescale(self.attributes)

    def forward(self, attr: Tensor | None, label: Tensor | None, rows: int) -> Tensor:
        count = self.attributes
        if attr is not None and 0 < count <= attr.size(1):
            own = self.units(attr[:, :count])
            attr = own if count == attr.size(1) else torch.cat([own, attr[:, count:]], 1)
        return super().forward(attr, label, rows)

    def label_rows(self) -> Sequence[Tensor]:
        return self.weight.detach().split([self.attributes, *self.labels])[1:]

    def adapt_to(self, data: Dataset) -> None:
        if (attr := data.field(f"{self.level}_attr")) is not None:
            self.units.standardise(attr[:, : self.attributes])
        if (codes := data.field(f"{self.level}_label")) is not None:
            for rows, column in zip(self.label_rows(), codes.T, strict=False):
                rows[column.bincount(minlength=len(rows))[: len(rows)] == 0] = 0


class Network(nn.Module, ABC):
    """A subclass writes `embed_nodes`, and `add_structure` if it needs structure.

    Attributes:
        name, options: what `models.create` was given, with the defaults filled in.
        task, metric: what it was fitted to predict ("graph", "node" or "link"), and chosen by.
        reading: that of its data, which `gnnops predict` repeats.
    """

    name: str | None = None
    metric: str | None = None
    adapted: Tensor
    task = "graph"
    readout = "sum"
    edge_encoder: Encoder | None  # set by the models that call `encode_edges`

    def __init__(self, schema: Schema, hidden: int, layers: int, dropout: float) -> None:
        super().__init__()
        for name, value in (("hidden", hidden), ("layers", layers)):
            if value < 1:
                raise ValueError(f"{name} must be at least 1, not {value}")
        self.schema, self.hidden, self.coding = schema, hidden, schema.coding
        self.options: dict[str, Any] = {}
        self.reading: dict[str, Any] = {}
        self.register_buffer("adapted", torch.tensor(False))
        self.node_encoder = _FeatureEncoder(schema, "node", hidden)
        # Without targets, the output is a vector of `hidden` features for each graph.
        self.head = nn.Sequential(
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(hidden, schema.outputs or hidden),
        )
        if schema.outputs and schema.target_kind == "regression":
            self.head.append(Rescale(schema.outputs))

    @property
    def device(self) -> torch.device:
        return self.node_encoder.weight.device

    def adapt_to(self, data: Dataset) -> None:
        """Sets itself up for its first prepared training graphs; later calls do nothing.

        Attributes and regression targets get their units, and the labels that these graphs lack,
        whose vectors would stay random, count for nothing.
        """
        if self.adapted:
            return
        for encoder in self._encoders("node") + self._encoders("edge"):
            encoder.adapt_to(data)
        if isinstance(self.head[-1], Rescale) and data.y is not None:
            self.head[-1].imitate(data.y)
        self.adapted.fill_(True)

    @property
    def output_units(self) -> Tensor | None:
        """For regression, the deviation of each target in training."""
        return self.head[-1].scale if isinstance(self.head[-1], Rescale) else None

    def known_labels(self, level: str) -> list[set[Hashable]]:
        """For each label column that it reads of a "node" or "edge", the values with a vector."""
        vocabularies = getattr(self.schema, f"{level}_vocabularies")
        return [
            set(compress(vocabulary, rows.any(1).tolist()))
            for encoder in self._encoders(level)[:1]
            for vocabulary, rows in zip(vocabularies, encoder.label_rows(), strict=True)
        ]

    def _encoders(self, level: str) -> list[_FeatureEncoder]:
        return [m for m in self.modules() if isinstance(m, _FeatureEncoder) and m.level == level]

    def prepare(self, data: Dataset) -> Dataset:
        """`data` in this model's label codes, with whatever it computes once for each graph."""
        return self.add_structure(data.recoded(self.schema))

    def add_structure(self, data: Dataset) -> Dataset:
        return data

    @abstractmethod
    def embed_nodes(self, batch: Batch) -> Tensor:
        """One vector for each node of a prepared batch, [N, hidden]."""

    def embed(self, batch: Batch) -> Tensor:
        """One vector for each graph, [B, hidden]."""
        return pool(self.embed_nodes(batch), batch.graph, self.readout)

    def prepare_batch(self, batch: Batch) -> Batch:
        """What a loader over `prepare`d data would give, for a batch that came another way."""
        return batch

    def forward(self, batch: Any) -> Tensor:
        """Class scores or regression values, [B, outputs], for a gnnops or PyG batch."""
        return self.head(self.embed(self._prepared(batch)))

    def _prepared(self, batch: Any) -> Batch:
        return self.prepare_batch(batch if isinstance(batch, Batch) else batch_from_pyg(batch))

    def stack(self) -> list[nn.Module]:
        """The layers in order. Each is called with the state that the one before it left."""
        return list(self.get_submodule("convs" if hasattr(self, "convs") else "layers").children())

    def pool_state(self, batch: Batch, x: Tensor, *arguments: Any) -> Tensor:
        """One vector for each graph, from what a layer of the stack is called with."""
        return pool(x, batch.graph, self.readout)

    def forward_layers(self, batch: Any) -> tuple[Tensor, list[Tensor]]:
        """The output, and each graph's vector after each layer. The last is what the head reads."""
        batch, calls = self._prepared(batch), []
        # The hooks only take note: in a checkpointed layer, backward would miss what they computed.
        hooks = [
            layer.register_forward_pre_hook(
                lambda _, given, named: calls.append((*given, *named.values())), with_kwargs=True
            )
            for layer in self.stack()[1:]
        ]
        try:
            last = self.embed(batch)
        finally:
            for hook in hooks:
                hook.remove()
        return self.head(last), [*(self.pool_state(batch, *call) for call in calls), last]

    def classify_nodes(self, batch: Batch) -> Tensor:
        """Class scores for each node, [N, outputs]. Only the last step of the head is used."""
        return self.head[2:](self.embed_nodes(self.prepare_batch(batch)))

    def score_links(self, batch: Batch, pairs: Tensor) -> Tensor:
        """A logit for each pair of nodes, [2, P] → [P]: the dot product of the nodes' outputs."""
        vectors = self.classify_nodes(batch)
        return edge_dot(vectors, vectors, pairs) / vectors.size(1) ** 0.5

    def with_costs(
        self, data: Dataset, rows: Tensor, states: float, unit: str, advice: str = ""
    ) -> Dataset:
        """Batches `data` by `rows`, for each of which a step holds `states` hidden vectors.

        `rows` is float64, as it may be huge. A graph that cannot be held alone is refused.
        """
        weight = self.node_encoder.weight
        row_bytes = states * self.hidden * weight.element_size()
        if len(data):
            worst = int(rows.argmax())
            what = f"graph {worst}, with {data.sizes()[worst]} nodes and {rows[worst]:,.0f} {unit},"
            require_memory(float(rows[worst]) * row_bytes, what, weight.device, advice)
        return data.with_costs(rows.long(), max(int(_BATCH_BYTES / row_bytes), 1))

    def encode_nodes(self, batch: Batch) -> Tensor:
        if batch.coding not in (None, self.coding):
            raise ValueError(
                "the batch numbers its labels otherwise than the data that the model was made "
                "for; load it from model.prepare(data)"
            )
        return self.node_encoder(batch.node_attr, batch.node_label, batch.graph.num_nodes)

    def encode_edges(self, batch: Batch) -> list[Tensor]:
        """What each layer takes after the graph: the edges' vectors, or nothing."""
        if self.edge_encoder is None:
            return []
        return [self.edge_encoder(batch.edge_attr, batch.edge_label, batch.graph.num_edges)]

    def edge_embedding(self) -> Encoder:
        """A new encoder for the edges. Without edge features, it gives each the same vector."""
        return _FeatureEncoder(self.schema, "edge", self.hidden)

    def new_edge_encoder(self) -> Encoder | None:
        """The same, if the data has edge features."""
        featured = self.schema.edge_attributes or self.schema.edge_vocabularies
        return self.edge_embedding() if featured else None
