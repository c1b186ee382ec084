"""CapsGNN, which pools by routing between capsules (Xinyi and Chen, 2019)."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnnops.data import Batch, Schema
from gnnops.models.base import Stack
from gnnops.models.options import require_at_least, require_own_head
from gnnops.nn import GCNConv, Linear
from gnnops.ops.scatter import pool, unpool
from gnnops.plans.graph import Graph

_CHANNELS = 2  # a node's capsules from each layer


def _squares(capsules: Tensor) -> Tensor:
    return capsules.square().sum(-1) + 1e-12


def squash(capsules: Tensor) -> Tensor:
    """The same direction, at the length ‖s‖² / (1 + ‖s‖²)."""
    squares = _squares(capsules)[..., None]
    return capsules * (squares.sqrt() / (1 + squares))


class Routing(nn.Module):
    """Routing by agreement (Sabour et al., 2017): [rows, inputs, size] → [rows, outputs, size],
    not yet squashed. With a graph, the rows are its nodes, and all of a graph's vote together."""

    def __init__(self, inputs: int, outputs: int, size: int, rounds: int) -> None:
        super().__init__()
        self.rounds = rounds
        self.weight = nn.Parameter(torch.randn(inputs, size, size * outputs))
        self.weight.data *= outputs / (inputs * size) ** 0.5  # so the first sums are of length 1

    def forward(self, capsules: Tensor, graph: Graph | None = None) -> Tensor:
        with torch.autocast(capsules.device.type, enabled=False):  # squares leave float16's range
            capsules = capsules.to(self.weight.dtype).transpose(0, 1)
            votes = (capsules @ self.weight).unflatten(2, (capsules.size(2), -1))
            logits = torch.zeros_like(votes[:, :, :1])
            for round in range(self.rounds):
                sums = (votes * logits.softmax(3)).sum(0) if round else votes.sum(0) / votes.size(3)
                sums = (sums if graph is None else pool(sums, graph)).mT
                if round + 1 < self.rounds:
                    agreed = squash(sums).mT
                    agreed = agreed if graph is None else unpool(agreed, graph)
                    logits = logits + (votes * agreed).sum(2, keepdim=True)
        return sums


class _Logits(nn.Module):
    """log ‖s‖² of each class's capsule, whose sigmoid is its length once it is squashed."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        return _squares(x.unflatten(1, (-1, self.size))).log()


class CapsGNN(Stack):
    """Each GCN layer gives a node two capsules of hidden / 2, which attention over the nodes
    rescales. Routing leads from those to the graph's capsules, and again to one for each class.

    For one class a graph, `fit` minimises the margin loss and the error of reconstructing the
    graph's shares of the labels. For regression, the usual head reads two last capsules.

    Args:
        capsules: the number of a graph's capsules.
        routing: the rounds of routing by agreement.
        reconstruction: the weight of the loss for reconstructing the labels.
    """

    def __init__(
        self,
        schema: Schema,
        hidden: int = 16,
        layers: int = 5,
        *,
        capsules: int = 16,
        routing: int = 3,
        reconstruction: float = 0.1,
        virtual_node: bool = False,
        **shared: Any,
    ) -> None:
        super().__init__(schema, hidden, layers, **shared)
        require_own_head("CapsGNN", shared)
        require_at_least(1, capsules=capsules, routing=routing)
        require_at_least(0, reconstruction=reconstruction)
        if hidden % _CHANNELS:
            raise ValueError(f"hidden must be even, as it holds two capsules, but is {hidden}")
        self.size, self.reconstruction = hidden // _CHANNELS, reconstruction
        self.convs = nn.ModuleList(GCNConv(hidden, hidden) for _ in range(layers))
        self.add_virtual_node(virtual_node, layers)
        width, inputs, last = layers * hidden, layers * _CHANNELS, _CHANNELS
        self.attention = nn.Sequential(
            Linear(width, hidden), nn.Tanh(), Linear(hidden, inputs, bias=False)
        )
        if schema.outputs and schema.target_kind != "regression":
            last = schema.outputs
            self.head[0], self.head[1] = nn.Identity(), nn.Identity()
            self.head[3] = _Logits(self.size)
        self.to_graph = Routing(inputs, capsules, self.size, routing)
        self.to_classes = Routing(capsules, last, self.size, routing)
        self.decoder: nn.Module | None = None
        if schema.classes and schema.node_vocabularies and reconstruction:
            labels = sum(map(len, schema.node_vocabularies))
            self.decoder = nn.Sequential(
                nn.Linear(last * self.size, width), nn.ReLU(), nn.Linear(width, labels)
            )

    def node_capsules(self, batch: Batch) -> Tensor:
        """[N, 2 · layers, hidden / 2]"""
        x, between, found = self.encode_nodes(batch), self.between_layers(batch), []
        for conv in self.convs:
            x = conv(between(x), batch.graph).tanh()
            found.append(x)
        return torch.cat(found, 1).unflatten(1, (-1, self.size))

    def embed_nodes(self, batch: Batch) -> Tensor:
        """The last capsules of each node, routed as if it were a graph of its own."""
        return self._last_capsules(self.node_capsules(batch), None)

    def embed(self, batch: Batch) -> Tensor:
        capsules, graph = self.node_capsules(batch), batch.graph
        scores = self.attention(capsules.flatten(1))
        weights = (scores - unpool(pool(scores.detach(), graph, "max"), graph)).exp()
        weights = weights / unpool(pool(weights, graph), graph)
        return self._last_capsules(capsules * weights[..., None], graph)

    def _last_capsules(self, capsules: Tensor, graph: Graph | None) -> Tensor:
        found = self.to_classes(squash(self.to_graph(capsules, graph))).flatten(1)
        if self.decoder is not None and torch.is_grad_enabled():
            # Under another loss too, DistributedDataParallel waits for every gradient.
            found = found + 0 * sum(one.sum() for one in self.decoder.parameters())
        return found

    def own_loss(self) -> Callable[[Batch, Tensor, Tensor], Tensor] | None:
        return self._losses if self.schema.classes else None

    def _losses(self, batch: Batch, outputs: Tensor, capsules: Tensor) -> Tensor:
        true, lengths = _one_hot(batch.y, outputs.size(1)), outputs.sigmoid()
        losses = torch.where(true, (0.9 - lengths).relu() ** 2, (lengths - 0.1).relu() ** 2 / 2)
        losses = losses.sum(1)
        if self.decoder is not None and batch.node_label is not None:
            columns = zip(batch.node_label.T, self.schema.node_vocabularies, strict=True)
            labels = torch.cat([_one_hot(codes, len(known)) for codes, known in columns], 1)
            shares = pool(labels.to(outputs.dtype), batch.graph, "mean")
            own = squash(capsules.unflatten(1, (-1, self.size))) * true[..., None]
            errors = F.mse_loss(self.decoder(own.flatten(1)).sigmoid(), shares, reduction="none")
            losses = losses + self.reconstruction * errors.mean(1)
        return losses * true.any(1)


def _one_hot(codes: Tensor, count: int) -> Tensor:
    """A code that is out of range gives a row of False."""
    return codes[:, None] == torch.arange(count, device=codes.device)
