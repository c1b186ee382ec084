"""Networks that run one GIN many times, with a few nodes marked or dropped in each run."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gnnops._limits import require_memory
from gnnops.data import Batch, Dataset, Schema
from gnnops.models.base import Network
from gnnops.nn import MLP
from gnnops.nn.marked import DropConv, MarkedConv
from gnnops.ops.runs import RunSpace, all_subsets, count_subsets, independent_marks, sample_subsets

_STATES_A_LAYER = 7  # the hidden vectors that a training step holds for one row


def _add_equal_runs(batch: Batch, count: int) -> None:
    batch.runs = RunSpace(batch.graph, torch.full((batch.num_graphs,), count))


def _add_all_subsets(batch: Batch, k: int) -> None:
    batch.runs, batch.marks = all_subsets(batch.graph, k)


class _RunNetwork(Network):
    """Layers over all runs, each node's mean over them, and an MLP on that mean."""

    exhaustive: int | None = None  # k, if the runs are all sets of at most k nodes

    def __init__(
        self,
        schema: Schema,
        hidden: int,
        layers: int,
        dropout: float,
        readout: str,
        runs: int,
        edge_features: bool,
        conv: Callable[[MLP], nn.Module],
    ) -> None:
        super().__init__(schema, hidden, layers, dropout)
        if runs < 0:
            raise ValueError(f"runs must not be negative, but is {runs}")
        self.readout = readout
        self.edge_encoder = self.new_edge_encoder() if edge_features else None
        self.convs = nn.ModuleList(conv(MLP(hidden, hidden, hidden)) for _ in range(layers))
        self.after_runs = MLP(hidden, hidden)

    @abstractmethod
    def plan_runs(self, sizes: Tensor) -> tuple[Tensor, Callable[[Batch], None], str]:
        """For graphs of these sizes: their runs in float64, the step that adds them to a batch,
        and what to do if they are too many."""

    def add_structure(self, data: Dataset) -> Dataset:
        counts, step, advice = self.plan_runs(data.sizes())
        rows, states = data.sizes() * counts, _STATES_A_LAYER * len(self.convs)
        return self.with_costs(data, rows, states, "rows", advice).with_step(step)

    def prepare_batch(self, batch: Batch) -> Batch:
        if hasattr(batch, "runs") and batch.runs.k == self.exhaustive:
            return batch
        sizes, weight = batch.ptr.diff(), self.node_encoder.weight
        counts, step, advice = self.plan_runs(sizes)
        rows = float((sizes * counts).sum())
        states = _STATES_A_LAYER * (len(self.convs) if torch.is_grad_enabled() else 1)
        needed = rows * states * self.hidden * weight.element_size()
        require_memory(needed, f"the batch, with {rows:,.0f} rows,", weight.device, advice)
        step(batch := batch.extended())
        return batch

    def pool_state(self, batch: Batch, x: Tensor, *arguments: Any) -> Tensor:
        return super().pool_state(batch, batch.runs.pool_nodes(x))

    def propagate(self, x: Tensor, batch: Batch, marks: Tensor) -> Tensor:
        edges = self.encode_edges(batch)
        for conv in self.convs:
            x = conv(x, batch.runs, marks, *edges)
        # A distant mark may move a state too little to cross any ReLU's kink, and a mean of linear
        # functions sees only the mean. A curve makes the pooled state depend on all of the runs.
        return x.log1p()


class MarkedGNN(_RunNetwork):
    """M_k (Papp and Wattenhofer, 2022): each run marks a set of at most k nodes.

    Args:
        runs: 0 takes every set. Otherwise each pass draws this many for each graph.
    """

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 4,
        dropout: float = 0.0,
        readout: str = "sum",
        k: int = 1,
        runs: int = 0,
        edge_features: bool = True,
    ) -> None:
        conv = partial(MarkedConv, channels=hidden)
        super().__init__(schema, hidden, layers, dropout, readout, runs, edge_features, conv)
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}")
        self.k, self.runs, self.exhaustive = k, runs, None if runs else k
        self.mark = nn.Parameter(torch.randn(1, hidden))

    def plan_runs(self, sizes: Tensor) -> tuple[Tensor, Callable[[Batch], None], str]:
        if self.runs:
            return _equal_runs(sizes, self.runs)
        counts = count_subsets(sizes, self.k)
        advice = (
            f"k={self.k} gives a graph up to {max(counts.tolist(), default=0):,.0f} runs: "
            "lower k, or sample the runs with runs=50 (--runs 50)"
        )
        return counts, partial(_add_all_subsets, k=self.k), advice

    def embed_nodes(self, batch: Batch) -> Tensor:
        runs = batch.runs
        marks = sample_subsets(runs, self.k) if self.runs else batch.marks
        x = runs.spread(self.encode_nodes(batch))
        x = torch.addmm(x, marks[:, None].to(x.dtype), self.mark)
        return self.after_runs(runs.pool_nodes(self.propagate(x, batch, marks)))


class DropGNN(_RunNetwork):
    """DropGNN (Papp et al., 2021): each run removes each node with a small probability.

    Args:
        runs: 0 takes the mean graph size of the first data that the model is given. The number
            is then kept with the weights.
        probability: 0 takes 2 / (1 + that mean size), and at most one half.
    """

    mean_size: Tensor

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 4,
        dropout: float = 0.0,
        readout: str = "sum",
        runs: int = 0,
        probability: float = 0.0,
        edge_features: bool = True,
    ) -> None:
        super().__init__(schema, hidden, layers, dropout, readout, runs, edge_features, DropConv)
        if not 0 <= probability < 1:
            raise ValueError(f"probability must be at least 0 and below 1, not {probability}")
        self.runs, self.probability = runs, probability
        self.register_buffer("mean_size", torch.tensor(0))

    def plan_runs(self, sizes: Tensor) -> tuple[Tensor, Callable[[Batch], None], str]:
        if not self.mean_size and len(sizes):
            self.mean_size.fill_(round(float(sizes.double().mean())))
        return _equal_runs(sizes, self.runs or max(int(self.mean_size), 2))

    def embed_nodes(self, batch: Batch) -> Tensor:
        runs = batch.runs
        dropped = independent_marks(runs, self.probability or 2 / (1 + self.mean_size.clamp(min=3)))
        x = self.propagate(runs.spread(self.encode_nodes(batch)), batch, dropped)
        return self.after_runs(runs.pool_nodes(x, weight=~dropped))


def _equal_runs(sizes: Tensor, count: int) -> tuple[Tensor, Callable[[Batch], None], str]:
    counts = torch.full_like(sizes, count, dtype=torch.float64)
    return counts, partial(_add_equal_runs, count=count), f"lower runs (--runs) from {count:,}"
