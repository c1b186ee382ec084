"""Node classification on one graph, in full batches."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops.data import Batch, Dataset
from gnnops.data.errors import require_one_graph
from gnnops.models import Network
from gnnops.training.distributed import processes
from gnnops.training.loop import Loop, Problem, Result, Steps
from gnnops.training.splits import Split, checked
from gnnops.training.store.checkpoints import identify
from gnnops.training.tasks import require_targets, task_of

FULL_BATCH: dict[str, Any] = {"epochs": 200}


def fit_nodes(
    model: Network, data: Dataset, split: Split, *, feature_dropout: float = 0.0, **options: Any
) -> Result:
    """As `fit`, for the nodes of `gnnops.data.load_graph`. An epoch is one step on all of them.

    `weight_decay` is an L2 penalty under plain Adam, which unlike AdamW's holds down the weights
    of rare features.

    Args:
        feature_dropout: the dropout rate of the continuous input features, in a node task.
    """
    loop = full_batch_loop("node", options)
    require_targets(data, model.schema)
    require_one_graph(data.name, len(data))
    model.task = "node"
    model.adapt_to(data)
    prepared = model.prepare(data)
    task, batch = (
        task_of(prepared, loop.metric, loop.positive).with_loss(loop.loss),
        whole_batch(model, prepared),
    )
    y, split = batch.node_y, checked(split, batch.num_nodes)
    noisy = with_feature_dropout(batch, feature_dropout)

    def steps(forward: Callable[..., Tensor], _: torch.Generator) -> Steps:
        yield lambda: task.loss(forward(noisy())[split.train], y[split.train]), 1

    def outputs(part: str) -> tuple[Tensor, Tensor]:
        nodes = getattr(split, part)
        return model.classify_nodes(batch)[nodes], y[nodes]

    def identity() -> dict[str, Any]:
        return identify(data, split) | {"feature_dropout": feature_dropout}

    return loop.run(model, Problem(task, model.classify_nodes, steps, outputs, identity))


@torch.no_grad()
def predict_nodes(model: Network, data: Dataset) -> Tensor:
    """Class scores for all nodes, on the CPU. Puts the model in eval mode."""
    return model.eval().classify_nodes(whole_batch(model, data)).cpu()


def full_batch_loop(task: str, options: dict[str, Any]) -> Loop:
    if processes() > 1:
        raise ValueError("node and link tasks have one batch, so they take one process")
    return Loop.of(task, FULL_BATCH | options)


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
