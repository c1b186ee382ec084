"""Node classification on one graph, in full batches."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops.data import Batch, Dataset
from gnnops.data.errors import require_one_graph
from gnnops.models import Network
from gnnops.training.checkpoint import identify
from gnnops.training.distributed import processes
from gnnops.training.loop import Loop, Problem, Result
from gnnops.training.splits import Split, checked
from gnnops.training.tasks import targets_of, task_of

FULL_BATCH: dict[str, Any] = {"epochs": 200, "lr": 0.01}


def fit_nodes(
    model: Network, data: Dataset, split: Split, *, feature_dropout: float = 0.0, **options: Any
) -> Result:
    """As `fit`, for the nodes of `gnnops.data.load_graph`. An epoch is one step on all of them.

    `feature_dropout` is the dropout of the continuous input features. `weight_decay` is an L2
    penalty under plain Adam, which unlike AdamW's holds down the weights of rare features.
    """
    loop, batch = full_batch_loop(options), whole_batch(model, data)
    task, y = task_of(data, loop.metric), targets_of(data).to(model.device)
    split = checked(split, len(y))
    noisy = with_feature_dropout(batch, feature_dropout)
    model.task = "node"
    model.adapt_to(data.recoded(model.schema))

    def losses(forward: Callable[..., Tensor], _: torch.Generator) -> Iterator[tuple[Tensor, int]]:
        yield task.loss(forward(noisy())[split.train], y[split.train]), 1

    def outputs(part: str) -> tuple[Tensor, Tensor]:
        nodes = getattr(split, part)
        return model.classify_nodes(batch)[nodes], y[nodes]

    def identity() -> dict[str, Any]:
        return identify(data, split) | {"feature_dropout": feature_dropout}

    problem = Problem(task, model.classify_nodes, losses, outputs, identity, decoupled=False)
    return loop.run(model, problem)


@torch.no_grad()
def predict_nodes(model: Network, data: Dataset) -> Tensor:
    """Class scores for all nodes, on the CPU. Puts the model in eval mode."""
    return model.eval().classify_nodes(whole_batch(model, data)).cpu()


def full_batch_loop(options: dict[str, Any]) -> Loop:
    if processes() > 1:
        raise ValueError(
            "node and link tasks have one batch of one graph, so they take one process"
        )
    return Loop(**FULL_BATCH | options)


def whole_batch(model: Network, data: Dataset) -> Batch:
    require_one_graph(data.name, len(data))
    return model.prepare(data)[0].to(model.device)


def with_feature_dropout(batch: Batch, rate: float) -> Callable[[], Batch]:
    """Draws `batch` with dropout on `node_attr`: on its nonzeros, few in a bag of words."""
    if not 0 <= rate < 1:
        raise ValueError(f"feature_dropout must be from 0 to below 1, not {rate}")
    x = batch.node_attr
    if not rate:
        return lambda: batch
    if x is None:
        raise ValueError("feature_dropout needs nodes with continuous features")
    where = x.nonzero(as_tuple=True)
    values = x[where]
    return lambda: batch.extended(node_attr=x.index_put(where, F.dropout(values, rate)))
