"""Training and predicting on sets of graphs."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor

from gnnops.data import Dataset, Loader
from gnnops.models import Network
from gnnops.nn import consistency_loss
from gnnops.training.checkpoint import identify
from gnnops.training.distributed import gathered, own_share
from gnnops.training.loop import Loop, Problem, Result
from gnnops.training.splits import Split, checked
from gnnops.training.tasks import targets_of, task_for, task_of

_EVALUATION_BATCH = 128


def fit(
    model: Network,
    data: Dataset,
    split: Split,
    *,
    batch_size: int = 32,
    max_cost: int | None = None,
    consistency: float = 0.0,
    references: int | None = None,
    first_to_last: bool = False,
    **options: Any,
) -> Result:
    """Trains with AdamW on the model's device. `Loop` lists the further `options`.

    The model is left in eval mode with the weights of the best epoch on validation; a tie goes to
    the lower loss. The test graphs are scored once, after that choice. In a process group, all
    processes must call it, and they share each batch.

    `consistency` is the weight of `consistency_loss`, and the two options after it are that loss's.
    """
    loop = Loop(**options)
    check_consistency(model, consistency, references, first_to_last)
    task, split = task_of(data, loop.metric), checked(split, len(data))
    prepared = _with_targets(model, data)
    if prepared.schema.classes != model.schema.classes:
        raise ValueError(f"{data.name} has classes that the model was not made for")
    if max_cost is not None:
        prepared = prepared.with_costs(prepared.costs, max_cost)
    y, costs = targets_of(prepared), prepared.costs
    model.task, train = "graph", split.train
    order = Loader(prepared[train], batch_size, shuffle=True)
    model.adapt_to(order.data)
    if (units := model.output_units) is not None:
        task = task.in_units(units)

    def losses(
        forward: Callable[..., Any], generator: torch.Generator
    ) -> Iterator[tuple[Tensor, int]]:
        order.generator = generator
        for positions in order.draw():
            ids = train[positions]
            share = own_share(costs[ids])
            batch = prepared.batch(ids[share]).to(model.device)
            if "random_features" in data.reading:  # fixed ones would be learned by heart
                batch.node_attr = torch.randn_like(batch.x)
            found = forward(batch)
            out, *layers = (
                gathered(rows, share, len(ids))
                for rows in ([found[0], *found[1]] if consistency else [found])
            )
            loss = task.loss(out, y[ids].to(out.device))
            if consistency:
                layers[0] = layers[0].detach()  # spares backward a gradient that is all zeros
                loss += consistency * consistency_loss(
                    layers, references, first_to_last=first_to_last
                )
            yield loss, len(ids)

    @cache
    def held_out(part: str) -> tuple[Tensor, Tensor, Dataset]:
        ids = getattr(split, part)
        share = own_share(costs[ids])
        return ids, share, prepared[ids[share]]

    def outputs(part: str) -> tuple[Tensor, Tensor]:
        ids, share, own = held_out(part)
        found = _outputs(model, own, max(batch_size, _EVALUATION_BATCH))
        return gathered(found, share, len(ids)).cpu(), y[ids]

    def identity() -> dict[str, Any]:
        return identify(data, split) | {
            "batch_size": batch_size,
            "max_cost": max_cost,
            "consistency": [consistency, references, first_to_last],
        }

    method = model.forward_layers if consistency else model.__call__
    return loop.run(model, Problem(task, method, losses, outputs, identity))


def check_consistency(
    model: Network, consistency: float, references: int | None, first_to_last: bool
) -> None:
    if not 0 <= consistency < math.inf:
        raise ValueError(f"consistency must be a weight of 0 or more, not {consistency}")
    if not consistency and (references is not None or first_to_last):
        raise ValueError("references and first_to_last need a consistency weight above 0")
    if consistency and len(model.stack()) < 2:
        raise ValueError("consistency compares layers, so the model needs at least two")


def _with_targets(model: Network, data: Dataset) -> Dataset:
    if model.schema.classes is None:
        data.require_columns(model.schema, "targets")
    return model.prepare(data)


def predict(model: Network, data: Dataset, batch_size: int = _EVALUATION_BATCH) -> Tensor:
    """The outputs for all graphs, in order, on the CPU. Puts the model in eval mode."""
    return _outputs(model, model.prepare(data), batch_size).cpu()


def evaluate(
    model: Network, data: Dataset, batch_size: int = _EVALUATION_BATCH, metric: str | None = None
) -> float:
    """The score, by default in the metric that chose the model's epoch."""
    prepared, task = _with_targets(model, data), task_for(model.schema).by(metric or model.metric)
    return task.score(_outputs(model, prepared, batch_size).cpu(), targets_of(prepared))


@torch.no_grad()
def embed_layers(
    model: Network, data: Dataset, batch_size: int = _EVALUATION_BATCH
) -> list[Tensor]:
    """All graphs' vectors after each layer, on the CPU. Puts the model in eval mode."""
    loader = Loader(model.prepare(data), batch_size)
    found = [model.eval().forward_layers(batch.to(model.device))[1] for batch in loader]
    return [torch.cat(layer).cpu() for layer in zip(*found, strict=True)]


@torch.no_grad()
def _outputs(model: Network, prepared: Dataset, batch_size: int) -> Tensor:
    model.eval()
    batches = Loader(prepared, batch_size) if len(prepared) else [prepared.batch(torch.arange(0))]
    return torch.cat([model(batch.to(model.device)) for batch in batches])
