"""Which nodes a prediction rests on, by integrated gradients (Sundararajan et al., 2017)."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnops.data import Batch, Dataset, Loader, Schema, load
from gnnops.data.columns import spelling
from gnnops.data.errors import listing
from gnnops.data.schema import key_of
from gnnops.models import Network
from gnnops.models.base import require_network
from gnnops.models.classical.fitted import Fitted
from gnnops.models.options import require_at_least
from gnnops.models.parts.blend import Blend
from gnnops.training.randomness import seeded

_OMITTED = 1 << 16  # the rows of the copies of a graph that are compared at once


def explain(
    model: Network, data: Any, target: int | str | Tensor = 0, steps: int = 32, seed: int = 0
) -> list[Tensor]:
    """For each graph, one weight for each node: how much that node raises an output.

    The vectors of all nodes and edges grow from zero to their values, and each is credited with
    the change that it causes on the way. An edge's credit goes to its two ends. For a quantity the
    weights are in its units, and for a class in the logarithm of its odds.

    Args:
        data: a data set, or whatever `gnnops.data.load` takes.
        target: the position or the name of a class or a target column. A tensor has a position for
            each graph.
        steps: the number of points on the way.
        seed: for models that sample.
    """
    require_network(model)
    if isinstance(model, Fitted):
        raise ValueError("a kernel or a forest has no gradients; explain needs a network")
    if model.task != "graph":
        raise ValueError(f"explain needs a model of graphs, and not one of {model.task}s")
    require_at_least(1, steps=steps)
    data = data if isinstance(data, Dataset) else load(data, like=model.schema)
    chosen = target if isinstance(target, Tensor) else torch.tensor(output_of(model, target))
    prepared, found = model.eval().prepare(data), list[Tensor]()
    for ids in Loader(prepared, 128).draw() if len(data) else ():
        batch, columns = (
            prepared.batch(ids).to(model.device),
            chosen.expand(len(data))[ids].to(model.device),
        )
        weights = _integrated(model, batch, columns, steps, seed).cpu()
        if model.blend is not None and model.blend.share.numel():
            omitted = _by_omission(model.blend, batch, columns.cpu())
            weights = weights.lerp(omitted.to(weights), model.blend.share.to(weights))
        found += weights.split(batch.ptr.diff().tolist())
    return found


def output_of(model: Network, target: int | str) -> int:
    """The position of an output, which is given by that or by its name."""
    schema = model.schema
    names = [key_of(spelling(name)) for name in schema.classes or schema.targets]
    if isinstance(target, str) and key_of(spelling(target)) in names:
        return names.index(key_of(spelling(target)))
    if isinstance(target, str) or not 0 <= target < (schema.outputs or model.hidden):
        known = listing(schema.classes or schema.targets) or f"{schema.outputs} without names"
        raise ValueError(f"the model has no output {target!r}; it has {known}")
    return target


def _explained(outputs: Tensor, columns: Tensor, schema: Schema) -> Tensor:
    """Each row's output in its column; for classes, against all the others."""
    own = outputs.gather(1, columns[:, None])[:, 0]
    if len(schema.classes or ()) < 2:
        return own
    return own - outputs.scatter(1, columns[:, None], -torch.inf).logsumexp(1)


def _integrated(model: Network, batch: Batch, columns: Tensor, steps: int, seed: int) -> Tensor:
    """The model is left alone: a shallow copy of it has the encoders that scale."""
    probe: Any = copy.copy(model)
    dtype, device = model.node_encoder.weight.dtype, model.device
    sizes = batch.num_nodes, batch.graph.num_edges
    scales = [torch.zeros(size, 1, dtype=dtype, device=device).requires_grad_() for size in sizes]

    def scaled(encode: Callable[..., Tensor], scale: Tensor) -> Callable[..., Tensor]:
        return lambda *inputs: encode(*inputs).detach() * scale

    vars(probe).update(
        encode_nodes=scaled(model.encode_nodes, scales[0]),
        embed_edges=scaled(model.embed_edges, scales[1]),
        blended=lambda outputs, _: outputs,
    )
    nodes, edges = (torch.zeros(size, dtype=torch.float64, device=device) for size in sizes)
    for point, width in zip(*np.polynomial.legendre.leggauss(steps), strict=True):
        for scale in scales:
            scale.detach().fill_((point + 1) / 2)
        with torch.enable_grad(), seeded(seed, device):
            total = _explained(probe(batch), columns, model.schema).sum()
            grads = torch.autograd.grad(total, scales, allow_unused=True)
        if grads[0] is None:
            raise ValueError("explain needs a model that reads its nodes by self.encode_nodes")
        for credit, grad in zip((nodes, edges), grads, strict=True):
            credit += 0 if grad is None else grad[:, 0] * (width / 2)
    ends = batch.edge_index.flatten().cpu()
    return nodes.cpu().index_add(0, ends, edges.cpu().repeat(2) / 2).to(dtype)


def _by_omission(blend: Blend, batch: Batch, columns: Tensor) -> Tensor:
    """The kernel has no gradient, so a node weighs what is lost without its colours."""
    found = []
    graphs = blend.colours_of(batch).split(batch.ptr.diff().tolist())
    for colours, column in zip(graphs, columns, strict=True):
        nodes, values = len(colours), []
        for left_out in torch.arange(nodes + 1).split(max(_OMITTED // max(nodes, 1), 1)):
            owners, rows = (left_out[:, None] != torch.arange(nodes)).nonzero().T
            estimates = blend.estimates(colours[rows], owners, len(left_out))
            values.append(_explained(estimates, column.expand(len(left_out)), blend.schema))
        found.append(values[-1][-1] - torch.cat(values)[:-1])
    return torch.cat(found)
