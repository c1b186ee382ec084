"""Link prediction on one graph, in full batches. A link is an unordered pair of distinct nodes."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnops.data import DataError, Dataset
from gnnops.data.errors import require_one_graph
from gnnops.models import Network
from gnnops.plans.graph import Graph
from gnnops.training.checkpoint import identify
from gnnops.training.loop import Problem, Result
from gnnops.training.nodes import full_batch_loop, whole_batch
from gnnops.training.splits import stratified_split
from gnnops.training.tasks import LINKS


class LinkSplit(NamedTuple):
    """`messages` is the graph that the model sees. The others are pairs of nodes, [2, count]."""

    messages: Dataset
    train: Tensor
    validation: Tensor
    test: Tensor
    validation_negatives: Tensor
    test_negatives: Tensor


def link_split(
    data: Dataset, seed: int = 0, validation: float = 0.1, test: float = 0.1, disjoint: float = 0.0
) -> LinkSplit:
    """Holds out shares of the links, and as many pairs that are not linked.

    A held-out link leaves the messages with all its edges: both directions, and duplicates. With
    `disjoint`, that share of the other links leaves them too, and only those are trained on.
    """
    require_one_graph(data.name, len(data))
    if not 0 <= disjoint < 1:
        raise ValueError(f"disjoint must be a share from 0 to below 1, not {disjoint}")
    whole = data.whole
    nodes, edges = whole.num_nodes, whole.edge_index
    keys = _keys(edges, nodes)
    links = keys[edges[0] != edges[1]].unique()
    what = f"{data.name}: {len(links)} link(s)"
    train, *held = (
        links[part]
        for part in stratified_split(torch.zeros_like(links), seed, validation, test, what)
    )
    generator = torch.Generator().manual_seed(seed)
    hidden = torch.cat(held)
    if len(hidden) + len(links) > nodes * (nodes - 1) // 2:
        raise DataError(
            f"{data.name}: too few pairs of nodes are not linked to hold out {len(hidden)}"
        )
    negatives = _unlinked(len(hidden), nodes, links, generator).split([len(part) for part in held])
    if disjoint:
        train = train[torch.randperm(len(train), generator=generator)]
        train = train[: max(round(disjoint * len(train)), 1)]
        hidden = torch.cat([hidden, train])

    stays = ~torch.isin(keys, hidden)
    # With no outputs in its schema, a model's head gives a vector for each node.
    schema = dataclasses.replace(data.schema, classes=None, outputs=0)
    messages = Dataset(Graph(edges[:, stays], nodes, whole.ptr), schema, data.name)
    for level, rows in (("node", slice(None)), ("edge", stays)):
        for name in (f"{level}_attr", f"{level}_label"):
            if (values := data.field(name)) is not None:
                messages = messages.with_field(name, values[rows], level)
    messages.origin, messages.reading = data.origin, data.reading
    return LinkSplit(messages, *(_pairs(part, nodes) for part in (train, *held, *negatives)))


def fit_links(model: Network, split: LinkSplit, **options: Any) -> Result:
    """As `fit`, for a model made from `split.messages`.

    An epoch is one step on the training links and as many unlinked pairs, drawn anew.
    """
    loop, batch = full_batch_loop(options), whole_batch(model, split.messages)
    task, nodes = LINKS.by(loop.metric), batch.num_nodes
    # Held-out links may be drawn: to avoid them would be to learn where they are.
    seen = torch.cat([split.messages.whole.edge_index, split.train], 1)
    known = _keys(seen[:, seen[0] != seen[1]], nodes).unique()
    count = min(split.train.size(1), nodes * (nodes - 1) // 2 - len(known))
    model.task = "link"
    model.adapt_to(split.messages.recoded(model.schema))

    def scored(
        forward: Callable[..., Tensor], links: Tensor, others: Tensor
    ) -> tuple[Tensor, Tensor]:
        scores = forward(batch, torch.cat([links, others], 1).to(model.device))
        linked = torch.arange(len(scores), device=model.device) < links.size(1)
        return scores[:, None], linked[:, None].float()

    def losses(
        forward: Callable[..., Tensor], generator: torch.Generator
    ) -> Iterator[tuple[Tensor, int]]:
        others = _pairs(_unlinked(count, nodes, known, generator), nodes)
        yield task.loss(*scored(forward, split.train, others)), 1

    def outputs(part: str) -> tuple[Tensor, Tensor]:
        return scored(model.score_links, getattr(split, part), getattr(split, f"{part}_negatives"))

    identity = partial(identify, split.messages, split[1:])
    return loop.run(model, Problem(task, model.score_links, losses, outputs, identity))


@torch.no_grad()
def predict_links(model: Network, data: Dataset, pairs: Tensor) -> Tensor:
    """The logit of each of `pairs`, [2, count], on the CPU. Puts the model in eval mode."""
    return model.eval().score_links(whole_batch(model, data), pairs.to(model.device)).cpu()


def _keys(pairs: Tensor, nodes: int) -> Tensor:
    return pairs.amin(0) * nodes + pairs.amax(0)


def _pairs(keys: Tensor, nodes: int) -> Tensor:
    return torch.stack([keys // nodes, keys % nodes])


def _unlinked(count: int, nodes: int, links: Tensor, generator: torch.Generator) -> Tensor:
    """The keys of `count` distinct pairs outside the sorted `links`, drawn evenly.

    It draws ranks among the free pairs, so a dense graph takes no longer than a sparse one.
    """
    low = torch.arange(nodes)
    starts = low * (2 * nodes - low - 1) // 2  # the pairs before those of each lower node
    first, second = _pairs(links, nodes)
    free_before = starts[first] + second - first - 1 - torch.arange(len(links))
    free = nodes * (nodes - 1) // 2 - len(links)
    if free < 4 * count:
        ranks = torch.randperm(free, generator=generator)
    else:
        ranks = torch.empty(0, dtype=torch.long)
        while len(ranks) < count:
            ranks = torch.cat([ranks, torch.randint(free, (count,), generator=generator)]).unique()
        ranks = ranks[torch.randperm(len(ranks), generator=generator)]
    numbers = ranks[:count] + torch.searchsorted(free_before, ranks[:count], right=True)
    first = torch.searchsorted(starts, numbers, right=True) - 1
    return first * nodes + numbers - starts[first] + first + 1
