"""Networks that run one GIN many times, with a few nodes marked or dropped in each run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gnnops.data import Batch, Schema
from gnnops.models.base import Stack
from gnnops.models.options import require_at_least
from gnnops.models.structure import Cost, Structure
from gnnops.nn import MLP
from gnnops.nn.marked import DropConv, MarkedConv
from gnnops.ops.aggregate import gather
from gnnops.ops.near_runs import count_set_rows, mean_over_runs, sets_of_all, sets_of_drawn
from gnnops.ops.runs import RunSpace, all_subsets, independent_marks, sample_subsets
from gnnops.plans.mark_sets import MarkSets

_STATES_A_LAYER = 7  # the hidden vectors that a training step holds for one row


def _equal_runs(batch: Batch, count: int) -> RunSpace:
    return RunSpace(batch.graph, torch.full((batch.num_graphs,), count))


def _equal_rows(batch: Batch, count: int) -> Tensor:
    return batch.ptr.diff().double() * count


def _all_subsets(batch: Batch, k: int, layers: int, featured: bool) -> dict[str, Any]:
    sets = sets_of_all(batch.graph, k, layers, featured)
    runs, marks = all_subsets(batch.graph, k) if sets is None else (sets, sets.marks)
    return {"runs": runs, "marks": marks}


def _subset_rows(batch: Batch, k: int, layers: int) -> Tensor:
    return count_set_rows(batch.graph, k, layers)


class _RunNetwork(Stack):
    """Layers over all runs, each node's mean over them, and an MLP on that mean.

    Args:
        runs: the number of runs that each pass draws for each graph. By default m1 and m2 take
            every set of marks, and drop-gnn as many runs as a training graph has nodes on average.
    """

    def __init__(
        self,
        schema: Schema,
        hidden: int = 64,
        layers: int = 4,
        *,
        runs: int | None = None,
        edge_features: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(schema, hidden, layers, **shared)
        require_at_least(0, runs=runs)
        self.runs, self.edge_encoder = runs, self.new_edge_encoder(edge_features)
        self.convs = nn.ModuleList(self.conv(MLP(hidden, hidden, hidden)) for _ in range(layers))
        self.after_runs = MLP(hidden, hidden)

    conv: Callable[[MLP], nn.Module]
    is_drawn = False

    def cost(self, rows: Callable[[Batch], Tensor], advice: str) -> Cost:
        return Cost(rows, _STATES_A_LAYER * len(self.convs), "rows", advice)

    def sample_runs(self, count: int) -> None:
        cost = self.cost(partial(_equal_rows, count=count), f"lower runs (--runs) from {count:,}")
        self.structure = [Structure("runs", partial(_equal_runs, count=count), cost=cost)]
        self.is_drawn = True

    def pool_state(self, batch: Batch, x: Tensor) -> Tensor:
        return super().pool_state(batch, _mean(x, batch.runs, len(batch.layer_vectors)))

    def start(self, x: Tensor, marks: Tensor) -> Tensor:
        """The first state of each row, from its node's vector and its mark."""
        return x

    def over_runs(self, batch: Batch, marks: Tensor, drop: bool = False) -> Tensor:
        """Each node's vector. With `drop`, the runs that mark a node do not count for it."""
        runs, last, edges = batch.runs, marks, self.encode_edges(batch)
        if self.is_drawn and (
            near := sets_of_drawn(runs, marks, len(self.convs), bool(edges), drop)
        ):
            runs, last = near
            batch, marks = batch.extended(runs=runs), runs.marks
        x, between = self.encode_nodes(batch), self.between_layers(batch)
        on_sets = isinstance(runs, MarkSets)
        x = self.start(gather(x, runs.nodes) if on_sets else runs.spread(x), marks)
        for depth, conv in enumerate(self.convs):
            x = conv(between(x), runs.layers[depth] if on_sets else runs, marks, *edges)
        # A distant mark may move a state too little to cross any ReLU's kink, and a mean of linear
        # functions sees only the mean. A curve makes the pooled state depend on all of the runs.
        return self.after_runs(_mean(x.log1p(), runs, -1, ~last if drop else None))


def _mean(x: Tensor, runs: RunSpace | MarkSets, depth: int, kept: Tensor | None = None) -> Tensor:
    if isinstance(runs, MarkSets):
        return mean_over_runs(x, runs.layers[depth], kept)
    return runs.pool_nodes(x, weight=kept)


class MarkedGNN(_RunNetwork):
    """M_k (Papp and Wattenhofer, 2022): each run marks a set of at most k nodes.

    Args:
        k: the number in the model's name.
    """

    def __init__(
        self, schema: Schema, hidden: int = 64, layers: int = 4, *, k: int = 1, **shared: Any
    ) -> None:
        self.k, self.conv = k, partial(MarkedConv, channels=hidden)
        super().__init__(schema, hidden, layers, **shared)
        require_at_least(1, k=k)
        self.mark = nn.Parameter(torch.randn(1, hidden))
        if self.runs:
            self.sample_runs(self.runs)
        else:
            advice = f"lower k from {k}, or sample the runs with runs=50 (--runs 50)"
            cost = self.cost(partial(_subset_rows, k=k, layers=layers), advice)
            featured = self.edge_encoder is not None
            build = partial(_all_subsets, k=k, layers=layers, featured=featured)
            self.structure = [Structure("runs", build, cost=cost)]

    def start(self, x: Tensor, marks: Tensor) -> Tensor:
        return torch.addmm(x, marks[:, None].to(x.dtype), self.mark)

    def embed_nodes(self, batch: Batch) -> Tensor:
        return self.over_runs(
            batch, sample_subsets(batch.runs, self.k) if self.runs else batch.marks
        )


class DropGNN(_RunNetwork):
    """DropGNN (Papp et al., 2021): each run removes each node with a small probability.

    Args:
        probability: the chance that a run removes a node. By default it is 2 / (1 + the mean size
            of the training graphs), and at most one half.
    """

    conv = DropConv
    mean_size: Tensor

    def __init__(
        self, schema: Schema, *arguments: Any, probability: float | None = None, **shared: Any
    ) -> None:
        super().__init__(schema, *arguments, **shared)
        if not 0 <= (probability or 0) < 1:
            raise ValueError(f"probability must be at least 0 and below 1, not {probability}")
        self.probability = probability
        self.register_buffer("mean_size", torch.tensor(0))
        self.register_load_state_dict_post_hook(DropGNN._follow_size)
        self._follow_size()

    def meet(self, graphs: Batch) -> None:
        self.mean_size.fill_(round(graphs.num_nodes / max(graphs.num_graphs, 1)))
        self._follow_size()

    def _follow_size(self, *_: Any) -> None:
        self.has_met = bool(self.mean_size)
        self.sample_runs(self.runs or max(int(self.mean_size), 2))

    def prepare_batch(self, batch: Any) -> Batch:
        if not self.has_met and not torch.compiler.is_compiling():  # it was made from a schema
            self.meet(super().prepare_batch(batch))
        return super().prepare_batch(batch)

    def embed_nodes(self, batch: Batch) -> Tensor:
        chance = self.probability or 2 / (1 + self.mean_size.clamp(min=3))
        return self.over_runs(batch, independent_marks(batch.runs, chance), drop=True)
