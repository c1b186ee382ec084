"""What all models share: encoders in front, a head behind, and preparing data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn

from gnnops._limits import require_memory
from gnnops.data import Batch, Dataset, Schema
from gnnops.data.conform import recoded
from gnnops.data.formats.pyg import batch_from_pyg
from gnnops.models.options import given_options, require_at_least, require_one_of
from gnnops.models.parts.blend import Blend
from gnnops.models.parts.coverage import Coverage
from gnnops.models.parts.encoders import FeatureEncoder, adapt_encoders
from gnnops.models.parts.encodings import Encodings
from gnnops.models.parts.head import Skipping, new_head
from gnnops.models.structure import Cost, Structure
from gnnops.nn import MLP, Encoder
from gnnops.nn.rescale import Rescale
from gnnops.ops.aggregate import edge_dot
from gnnops.ops.scatter import pool, unpool
from gnnops.plans.graph import Graph

_BATCH_BYTES = 2 << 30  # fixed, so that the batches are the same on every machine


class Network(nn.Module, ABC):
    """A subclass writes `embed_nodes`, and lists in `structure` what it needs computed.

    Args:
        hidden: the width of the states.
        layers: the number of layers.
        dropout: the dropout rate in the final classifier.
        readout: how a graph's nodes are pooled: sum, mean, max or min.
        cycles: nodes and edges also get their counts of the cycles of up to this many nodes, as far
            as a budget allows.
        walks: nodes also get the chances that a random walk is back after up to this many steps.
        head_skip: the head divides a sum of nodes by the mean graph size, and has a linear path
            beside its MLP. That suits regression.
        blend: after training, mix in a kernel model on WL colours, by a share that is chosen on
            validation.

    Attributes:
        schema: its vocabulary, and how its data is read.
        name: its name in the register, if it came from there.
        options, chosen: its options, with the defaults filled in; the names of the others.
        task, metric, positive: what it was fitted to predict ("graph", "node" or "link"), what
            chose its epoch, and the code of the class that AP counts as positive.
        coverage: the graphs that it was last fitted to, as far as `predictions` compares with them.
        notes: what `predictions` should say of it.
    """

    name: str | None = None
    metric: str | None = None
    positive: int | None = None
    task = "graph"
    coverage: Coverage | None = None
    notes: Sequence[str] = ()
    structure: Sequence[Structure] = ()
    options: dict[str, Any]
    chosen: frozenset[str]
    adapted: Tensor
    edge_encoder: Encoder | None  # set by the models that call `encode_edges`

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        self = super().__new__(cls)
        vars(self)["options"], vars(self)["chosen"] = given_options(cls, arguments, options)
        return self

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 4,
        dropout: float = 0.0,
        readout: str = "sum",
        *,
        cycles: int = 0,
        walks: int = 0,
        head_skip: bool = False,
        blend: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(schema, Schema):
            raise TypeError(f"a model takes data.schema first, not a {type(schema).__name__}")
        require_at_least(1, hidden=hidden, layers=layers)
        require_at_least(0, walks=walks)
        require_one_of(("sum", "add", "mean", "max", "min"), readout=readout)
        self.schema, self.hidden, self.coding, self.readout = schema, hidden, schema.coding, readout
        self.register_buffer("adapted", torch.tensor(False))
        self.node_encoder = FeatureEncoder(schema, "node", hidden)
        self.encodings = Encodings(cycles, walks, hidden) if cycles or walks else None
        self.blend = Blend(schema) if blend else None
        self.head = new_head(schema, hidden, dropout, head_skip)

    def add_module(self, name: str, module: nn.Module | None) -> None:
        """Refuses `convert_sync_batchnorm` where that has dropped a fused ReLU."""
        inner = module.modules() if module is not None else ()
        if type(self).__module__.startswith("gnnops.") and nn.SyncBatchNorm in map(type, inner):
            raise ValueError(
                "convert_sync_batchnorm would change this model; make it anew, and set "
                "synchronised = True on each gnnops.nn.BatchNorm instead, as fit does"
            )
        super().add_module(name, module)

    @abstractmethod
    def embed_nodes(self, batch: Batch) -> Tensor:
        """One vector for each node of a prepared batch, [N, hidden]."""

    def embed(self, batch: Batch) -> Tensor:
        """One vector for each graph, [B, hidden]."""
        return pool(self.embed_nodes(batch), batch.graph, self.readout)

    def forward(self, batch: Any) -> Tensor:
        """Class scores or regression values, [B, outputs], for a gnnops or PyG batch."""
        batch = self.prepare_batch(batch)
        return self.blended(self.head(self.embed(batch)), batch)

    def blended(self, outputs: Tensor, batch: Batch) -> Tensor:
        return outputs if self.blend is None else self.blend(outputs, batch)

    def forward_layers(self, batch: Any) -> tuple[Tensor, list[Tensor]]:
        """The output, and each graph's vector after each layer. The last is what the head reads."""
        batch = self.prepare_batch(batch).extended(layer_vectors=[])
        last = self.embed(batch)
        return self.blended(self.head(last), batch), [*batch.layer_vectors, last]

    def own_loss(self) -> Callable[[Batch, Tensor, Tensor], Tensor] | None:
        """What `fit` minimises on graphs in place of the task's loss, unless it is given a loss: a
        function from a batch, the outputs and what the head read to each graph's loss, [B]."""
        return None

    def hand_over(self, batch: Batch, x: Tensor, graph: Graph | None = None) -> None:
        """Call it with the state between each two layers, for `forward_layers`.

        `graph` is that of the rows of `x`, if `pool_state` would not know them.
        """
        if hasattr(batch, "layer_vectors"):
            pooled = self.pool_state(batch, x) if graph is None else pool(x, graph, self.readout)
            batch.layer_vectors.append(pooled)

    def pool_state(self, batch: Batch, x: Tensor) -> Tensor:
        """One vector for each graph, from a state that is handed over."""
        return pool(x, batch.graph, self.readout)

    def classify_nodes(self, batch: Batch) -> Tensor:
        """Class scores for each node, [N, outputs]. Only the last step of the head is used."""
        return self.head[2:](self.embed_nodes(self.prepare_batch(batch)))

    def score_links(self, batch: Batch, pairs: Tensor) -> Tensor:
        """A logit for each pair of nodes, [2, P] → [P]: the dot product of the nodes' outputs."""
        vectors = self.classify_nodes(batch)
        return edge_dot(vectors, vectors, pairs) / vectors.size(1) ** 0.5

    def encode_nodes(self, batch: Batch) -> Tensor:
        if batch.coding not in (None, self.coding):
            raise ValueError(
                "the batch numbers its labels otherwise than the data that the model was made "
                "for; load it from model.prepare(data)"
            )
        x = self.node_encoder(batch.node_attr, batch.node_label, batch.graph.num_nodes)
        return x if self.encodings is None else x + self.encodings.of_nodes(batch)

    def encode_edges(self, batch: Batch) -> list[Tensor]:
        """What each layer takes after the graph: the edges' vectors, or nothing."""
        return [] if self.edge_encoder is None else [self.embed_edges(batch, self.edge_encoder)]

    def embed_edges(self, batch: Batch, encoder: nn.Module) -> Tensor:
        """The edges' vectors under an encoder from `edge_embedding`."""
        x = encoder(batch.edge_attr, batch.edge_label, batch.graph.num_edges)
        return x if self.encodings is None else self.encodings.with_edges(batch, x)

    def edge_embedding(self, edge_features: bool = True) -> Encoder:
        """A new encoder for the edges. Without edge features, it gives each the same vector."""
        if self.encodings is not None:
            self.encodings.read_edges()
        return FeatureEncoder(self.schema, "edge", self.hidden, edge_features)

    def new_edge_encoder(self, edge_features: bool = True) -> Encoder | None:
        """The same, if they are wanted and the edges have features or cycle counts."""
        featured = self.schema.edge_attributes or self.schema.edge_vocabularies
        counted = self.encodings is not None and self.encodings.wanted[0]
        return self.edge_embedding() if edge_features and (featured or counted) else None

    @property
    def all_structure(self) -> list[Structure]:
        """Its own, after that of `cycles` and `walks`."""
        return [*(self.encodings.structure if self.encodings is not None else ()), *self.structure]

    def afford(self, graphs: Batch) -> None:
        """Until it is first trained, shortens `cycles` and `walks` to what the budget allows on
        `graphs`."""
        if self.encodings is not None and not self.adapted:
            self.encodings.afford(graphs.graph)

    @property
    def shortened(self) -> list[str]:
        """A sentence on each of `cycles` and `walks` that the budget has shortened."""
        return [] if self.encodings is None else self.encodings.notes()

    def prepare(self, data: Dataset) -> Dataset:
        """`data` as this model reads it, with its structure. It changes nothing in the model.

        A graph that cannot be held alone is refused.
        """
        data = recoded(data, self.schema)
        for part in self.all_structure:
            key = part.cost and f"{part.key} {self._row_bytes(part.cost)} {self.device}"
            if part.cost is not None and data.built.get("cost") != key:
                data = self._with_costs(data, part.cost)
                data.built["cost"] = str(key)
            data = data if data.built.get(part.name) == part.key else part.add_to(data)
        return data

    def prepare_batch(self, batch: Any) -> Batch:
        """What a loader over `prepare`d data would give, for a batch that came another way."""
        if not isinstance(batch, Batch):
            batch = batch_from_pyg(batch, self.schema)
        for part in self.all_structure:
            if batch.built is None or batch.built.get(part.name) != part.key:
                if part.cost is not None and not torch.compiler.is_compiling():
                    rows = float(part.cost.rows(batch).sum())
                    self._require_memory(rows, part.cost, "the batch, with")
                batch = part.extend(batch)
        return batch

    def adapt_to(self, data: Dataset, train: Tensor | None = None) -> None:
        """Sets itself up for its first training graphs: all of `data`, or those at the positions
        `train`. Later calls do nothing.

        Attributes and regression targets get their units, and the labels that these graphs lack,
        whose vectors would stay random, count for nothing.
        """
        if self.adapted:
            return
        sample = recoded(data.sample(train), self.schema)
        self.introduce(sample.whole)
        if self.encodings is not None:
            self.encodings.adapt_to(sample[:: 1 + len(sample) // 2000].whole)
        pieces = (
            (recoded(one, self.schema) for one in data.pieces(train)) if data.mapped else [sample]
        )
        adapt_encoders(self._encoders("node") + self._encoders("edge"), sample, pieces)
        if isinstance(self.head[-1], Rescale) and sample.y is not None:
            self.head[-1].imitate(sample.y)
        self.adapted.fill_(True)

    def introduce(self, graphs: Batch) -> None:
        """`meet`, and the same for what all models share."""
        self.meet(graphs)
        self.afford(graphs)
        if isinstance(self.head[0], Skipping) and self.readout in ("sum", "add"):
            self.head[0].size.fill_(max(graphs.num_nodes / max(graphs.num_graphs, 1), 1))

    def meet(self, graphs: Batch) -> None:
        """Takes from `graphs` what the model's form depends on, such as their mean size.

        `create` calls it with its data, and `adapt_to` again with the training graphs.
        """

    @property
    def device(self) -> torch.device:
        return self.node_encoder.weight.device

    @property
    def reading(self) -> Mapping[str, Any]:
        return self.schema.reading

    @property
    def output_units(self) -> Tensor | None:
        """For regression, the deviation of each target in training."""
        return self.head[-1].scale if isinstance(self.head[-1], Rescale) else None

    def known_labels(self, level: str) -> list[set[Hashable]]:
        """For each label column that it reads of a "node" or "edge", the values with a vector."""
        return [
            set(compress(vocabulary, rows.any(1).tolist()))
            for encoder in self._encoders(level)[:1]
            for vocabulary, rows in zip(
                self.schema.features(level)[1], encoder.label_rows(), strict=True
            )
        ]

    def reads(self, level: str) -> bool:
        """Whether it has an encoder for the features of a "node" or "edge"."""
        return bool(self._encoders(level))

    def _encoders(self, level: str) -> list[FeatureEncoder]:
        encoders = (one for one in self.modules() if isinstance(one, FeatureEncoder))
        return [one for one in encoders if one.level == level and one.used]

    def _row_bytes(self, cost: Cost) -> float:
        return cost.vectors * self.hidden * self.node_encoder.weight.element_size()

    def _require_memory(self, rows: float, cost: Cost, what: str) -> None:
        what = f"{what} {rows:,.0f} {cost.unit},"
        require_memory(rows * self._row_bytes(cost), what, self.device, cost.advice)

    def _with_costs(self, data: Dataset, cost: Cost) -> Dataset:
        rows = torch.cat([cost.rows(one.whole) for one in data.manageable()]).double()
        if len(data):
            worst = int(rows.argmax())
            what = f"graph {worst}, with {data.sizes()[worst]} nodes and"
            self._require_memory(float(rows[worst]), cost, what)
        return data.with_costs(rows.long(), max(int(_BATCH_BYTES / self._row_bytes(cost)), 1))


def require_network(model: object) -> None:
    if not isinstance(model, Network):
        raise TypeError(
            f"this takes one model, as from training.load, not a {type(model).__name__}"
        )


class Stack(Network):
    """A network whose layers follow one another, each reading `between_layers`' result.

    Args:
        node_dropout: the dropout rate of the states between layers.
        virtual_node: between layers, add a state pooled over the graph to each of its nodes.
        edge_features: whether the layers read the edges' features, if the data has any.
        checkpoint: recompute each layer in backward, for less memory and more time.
    """

    virtual: nn.ModuleList

    def __init__(
        self, schema: Schema, *arguments: Any, node_dropout: float = 0.0, **shared: Any
    ) -> None:
        super().__init__(schema, *arguments, **shared)
        self.drop = nn.Dropout(node_dropout)
        self.has_virtual_node = False

    def add_virtual_node(self, wanted: bool, layers: int) -> None:
        """For a model whose states have a row for each node."""
        updates = range(layers - 1 if wanted else 0)
        self.virtual = nn.ModuleList(MLP(self.hidden, self.hidden, self.hidden) for _ in updates)
        self.has_virtual_node = wanted

    def nothing_between(self, batch: Batch) -> bool:
        """Whether `between_layers` would leave every state as it is, and take note of none."""
        return not (self.has_virtual_node or self.drop.p or hasattr(batch, "layer_vectors"))

    def pool_virtual(self, x: Tensor, graph: Graph) -> Tensor:
        """What the virtual node reads."""
        return pool(x, graph)

    def between_layers(self, batch: Batch, dropout: bool = True) -> Callable[..., Tensor]:
        """A function for one pass, to be applied to the input of every layer, the first included.

        From the second on, it adds the virtual node, hands the state over and applies the dropout.
        """
        pooled: list[Any] = []

        def between(x: Tensor, graph: Graph | None = None) -> Tensor:
            if not pooled:
                pooled.append(0)
                return x
            if self.has_virtual_node:
                state = self.pool_virtual(x, batch.graph) + pooled[-1]
                pooled.append(self.virtual[len(pooled) - 1](state))
                x = x + unpool(pooled[-1], batch.graph)
            self.hand_over(batch, x, graph)
            return self.drop(x) if dropout and self.drop.p else x

        return between
