"""Training and predicting on sets of graphs."""

import math
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from gnnops._movable import sent
from gnnops.data import Batch, Dataset, Loader
from gnnops.models import Network
from gnnops.models.parts.coverage import Coverage
from gnnops.nn import consistency_loss
from gnnops.nn.calibration import calibrating
from gnnops.training.distributed import gathered, own_share
from gnnops.training.loop import Loop, Problem, Result, Steps, with_recipe
from gnnops.training.splits import Split, checked
from gnnops.training.store.checkpoints import identify
from gnnops.training.tasks import require_targets, targets_of, task_for, task_of

BATCH_SIZE, _EVALUATION_BATCH = 32, 128


def fit(
    model: Network,
    data: Dataset,
    split: Split,
    *,
    batch_size: int | None = None,
    max_cost: int | None = None,
    consistency: float = 0.0,
    references: int | None = None,
    first_to_last: bool = False,
    **options: Any,
) -> Result:
    """Trains on the model's device. `Loop` lists the further `options`.

    The model is left in eval mode with the weights of the best epoch on validation; a tie goes to
    the lower loss. The test graphs are scored once, after that choice. In a process group, all
    processes must call it, and they share each batch.

    Args:
        batch_size: the most graphs in a batch, over all processes; by default the model's, or 32.
        max_cost: the most nodes, tuples or other rows in a batch; by default, the model's.
        consistency: the weight of the consistency loss.
        references: the graphs that this loss draws from a batch; by default, all.
        first_to_last: this loss compares only the first layer and the last.
    """
    split, metric = checked(split, len(data)), task_of(data, options.get("metric")).metric
    options = with_recipe(model, "graph", data, metric, options, "batch_size")
    usual = options.pop("batch_size", BATCH_SIZE)
    loop, batch_size = Loop.of("graph", options), usual if batch_size is None else batch_size
    task_of(data, loop.metric, loop.positive)
    require_targets(data, model.schema)
    model.task, train = "graph", split.train
    model.afford(data.sample().whole)
    model.adapt_to(data, train)
    prepared = model.prepare(data)
    check_consistency(model, prepared, consistency, references, first_to_last)
    task = task_of(prepared, loop.metric, loop.positive).with_loss(loop.loss, model.output_units)
    if max_cost is not None:
        prepared = prepared.with_costs(prepared.costs, max_cost)
    y, costs = targets_of(prepared), prepared.costs
    order = Loader(prepared, batch_size, shuffle=True, ids=train)

    own_loss = model.own_loss() if loop.loss is None else None
    layered = consistency or own_loss

    def loss_of(forward: Callable[..., Any], batch: Batch, y: Tensor, share: Tensor) -> Tensor:
        found = forward(batch)
        parts = [found[0], *found[1]] if layered else [found]
        out, *layers = (gathered(rows, share, len(y)) for rows in parts)
        if own_loss:
            loss = gathered(own_loss(batch, parts[0], parts[-1]), share, len(y)).mean()
        else:
            loss = task.loss(out, y)
        if not consistency:
            return loss
        layers[0] = layers[0].detach()  # spares backward a gradient that is all zeros
        return loss + consistency * consistency_loss(
            layers, references, first_to_last=first_to_last
        )

    def steps(forward: Callable[..., Any], generator: torch.Generator) -> Steps:
        order.generator = generator
        for ids in order.draw():
            share = own_share(costs[ids])
            batch, *rest = sent((prepared.batch(ids[share]), y[ids], share), model.device)
            if "random_features" in prepared.reading:  # fixed ones would be learned by heart
                batch.node_attr = torch.randn_like(batch.x)
            yield partial(loss_of, forward, batch, *rest), len(ids)

    @cache
    def share_of(part: str) -> Tensor:
        return own_share(costs[getattr(split, part)])

    def outputs(part: str) -> tuple[Tensor, Tensor]:
        ids, share = getattr(split, part), share_of(part)
        found = _outputs(model, prepared, max(batch_size, _EVALUATION_BATCH), ids[share])
        return gathered(found, share, len(ids)).cpu(), y[ids]

    def identity() -> dict[str, Any]:
        own = {"batch_size": batch_size, "max_cost": max_cost}
        return (
            identify(data, split) | own | {"consistency": [consistency, references, first_to_last]}
        )

    def finish() -> bool:
        model.coverage = Coverage.of(model.schema, prepared, train, split.validation)
        if model.blend is None:
            return False
        found, wanted = (one.to(model.device) for one in outputs("validation"))
        model.blend.learn(prepared, train)
        estimates = [
            model.blend.estimates_of(one.whole) for one in prepared.pieces(split.validation)
        ]
        model.blend.choose_share(found, torch.cat(estimates), lambda out: task.loss(out, wanted))
        return True

    method = model.forward_layers if layered else model.__call__
    sample = _sample(model, prepared, train, own_share)
    problem = Problem(task, method, steps, outputs, identity, sample, len(train), finish)
    return loop.run(model, problem)


def _sample(
    model: Network, prepared: Dataset, train: Tensor, share: Callable[[Tensor], Any]
) -> Callable[[], None]:
    """A pass over the same eighth of the graphs, though at least 128 and at most 512."""
    order = torch.randperm(len(train), generator=torch.Generator().manual_seed(0))
    chosen = prepared[train[order[: min(max(len(order) // 8, 128), 512)]]]

    def run() -> None:
        for ids in Loader(chosen, _EVALUATION_BATCH).draw():
            model(sent(chosen.batch(ids[share(chosen.costs[ids])]), model.device))

    return run


def calibrate(model: Network, data: Dataset) -> None:
    """Measures the statistics of the model's batch norms on a sample of its training graphs, as
    `fit` does before each validation. Puts the model in eval mode."""
    with calibrating(model):
        _sample(model, model.prepare(data), torch.arange(len(data)), lambda _: slice(None))()


def check_consistency(
    model: Network, data: Dataset, consistency: float, references: int | None, first_to_last: bool
) -> None:
    if not 0 <= consistency < math.inf:
        raise ValueError(f"consistency must be a weight of 0 or more, not {consistency}")
    if not consistency and (references is not None or first_to_last):
        raise ValueError("references and first_to_last need a consistency weight above 0")
    if consistency and len(embed_layers(model, data[data.sizes().argmin()[None]])) < 2:
        raise ValueError(
            "consistency compares layers, so the model needs at least two, and must call "
            "self.hand_over(batch, x) between them"
        )


def predict(model: Network, data: Dataset, batch_size: int = _EVALUATION_BATCH) -> Tensor:
    """The outputs for all graphs, in order, on the CPU. Puts the model in eval mode."""
    found, offsets = _outputs(model, model.prepare(data), batch_size).cpu(), model.schema.offsets
    return found + torch.tensor(offsets["y"], dtype=torch.float64) if "y" in offsets else found


def evaluate(
    model: Network, data: Dataset, batch_size: int = _EVALUATION_BATCH, metric: str | None = None
) -> float:
    """The score, by default in the metric that chose the model's epoch."""
    require_targets(data, model.schema, new_classes=True)
    prepared, task = model.prepare(data), task_for(model.schema).by(metric or model.metric)
    y = targets_of(prepared)
    task = task.of_class(y, model.schema, model.positive)
    return task.score(_outputs(model, prepared, batch_size).cpu(), y)


@torch.no_grad()
def embed_layers(
    model: Network, data: Dataset, batch_size: int = _EVALUATION_BATCH
) -> list[Tensor]:
    """All graphs' vectors after each layer, on the CPU. Puts the model in eval mode."""
    loader = _batches(model.prepare(data), batch_size)
    found = [model.eval().forward_layers(sent(batch, model.device))[1] for batch in loader]
    return [torch.cat(layer).cpu() for layer in zip(*found, strict=True)]


@torch.no_grad()
def _outputs(
    model: Network, prepared: Dataset, batch_size: int, ids: Tensor | None = None
) -> Tensor:
    model.eval()
    batches = _batches(prepared, batch_size, ids)
    return torch.cat([model(sent(batch, model.device)) for batch in batches])


def _batches(prepared: Dataset, batch_size: int, ids: Tensor | None = None) -> Iterable[Batch]:
    """Without graphs, an empty one, which gives the results their width."""
    return Loader(prepared, batch_size, ids=ids) or [prepared.batch(torch.arange(0))]
