"""Node classification on one graph, in full batches."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops.data import Batch, Dataset
from gnnops.data.errors import require_one_graph
from gnnops.models import Network
from gnnops.models.options import require_at_least
from gnnops.training.distributed import processes
from gnnops.training.loop import Loop, Problem, Result, Steps, with_recipe
from gnnops.training.splits import Split, checked
from gnnops.training.store.checkpoints import identify
from gnnops.training.tasks import require_targets, task_of

FULL_BATCH: dict[str, Any] = {"epochs": 200}
_TEMPERATURE = 0.5


def fit_nodes(
    model: Network,
    data: Dataset,
    split: Split,
    *,
    feature_dropout: float | None = None,
    self_training: float | None = None,
    **options: Any,
) -> Result:
    """As `fit`, for the nodes of `gnnops.data.load_graph`. An epoch is one step on all of them.

    `weight_decay` is an L2 penalty under plain Adam, which unlike AdamW's holds down the weights
    of rare features. The two options below are by default the model's, or 0.

    Args:
        feature_dropout: the dropout rate of the continuous input features, in a node task.
        self_training: in a node task, the weight of a loss that has every node give under dropout
            what it gives without. It reads no classes but the training nodes'.
    """
    given = {"feature_dropout": feature_dropout, "self_training": self_training}
    options |= {name: value for name, value in given.items() if value is not None}
    metric = task_of(data, options.get("metric")).metric
    options = with_recipe(model, "node", data, metric, options, *given)
    own = {name: options.pop(name, 0.0) for name in given}
    loop, weight = full_batch_loop("node", options), own["self_training"]
    require_at_least(0, self_training=weight)
    require_targets(data, model.schema)
    require_one_graph(data.name, len(data))
    model.task = "node"
    model.adapt_to(data)
    prepared = model.prepare(data)
    task = task_of(prepared, loop.metric, loop.positive).with_loss(loop.loss)
    batch = whole_batch(model, prepared)
    y, split = batch.node_y, checked(split, batch.num_nodes)
    noisy, train = with_feature_dropout(batch, own["feature_dropout"]), split.train.to(y.device)

    def loss_of(forward: Callable[..., Tensor]) -> Tensor:
        guessed = _guessed(model, batch, train) if weight else None
        scores = forward(noisy())
        loss = task.loss(scores[train], y[train])
        if guessed is None:
            return loss
        return loss + weight * (scores.softmax(1) - guessed).square().sum(1).mean()

    def steps(forward: Callable[..., Tensor], _: torch.Generator) -> Steps:
        yield partial(loss_of, forward), 1

    def outputs(part: str) -> tuple[Tensor, Tensor]:
        nodes = getattr(split, part)
        return model.classify_nodes(batch)[nodes], y[nodes]

    def identity() -> dict[str, Any]:
        return identify(data, split) | own | {"self_training": weight or None}

    return loop.run(model, Problem(task, model.classify_nodes, steps, outputs, identity))


@torch.no_grad()
def _guessed(model: Network, batch: Batch, train: Tensor) -> Tensor:
    """The model's own probabilities, sharpened, so that no class grows by its own guesses."""
    found = (model.eval().classify_nodes(batch) / _TEMPERATURE).softmax(1)
    model.train()
    shares = F.one_hot(batch.node_y[train], found.size(1)).to(found.dtype).mean(0)
    return F.normalize(found * shares / found.mean(0).clamp(min=1e-6), p=1)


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
