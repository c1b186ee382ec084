"""Link prediction on one graph, in full batches. A link is an unordered pair of distinct nodes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnops.data import DataError, Dataset
from gnnops.data.conform import for_links, with_edges
from gnnops.models import Network
from gnnops.training.loop import Problem, Result, Steps, with_recipe
from gnnops.training.nodes import full_batch_loop, whole_batch
from gnnops.training.splits import Groups, Split
from gnnops.training.store.checkpoints import identify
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
    data: Dataset,
    seed: int = 0,
    validation: float | None = None,
    test: float | None = None,
    disjoint: float = 0.0,
    given: bool | None = None,
) -> LinkSplit:
    """Holds out shares of the links, by default a tenth each, and pairs that are not linked: those
    that the data lists, or else as many drawn at random.

    A held-out link leaves the messages with all its edges: both directions, and duplicates.

    Args:
        disjoint: the share of the training links that carry no messages; only these are trained on.
        given: whether to use the data's own split. By default it is, unless `test` is given.
    """
    if not 0 <= disjoint < 1:
        raise ValueError(f"disjoint must be a share from 0 to below 1, not {disjoint}")
    whole, marks = (data := for_links(data)).whole, ("edge_split", "edge_group")
    nodes, edges, generator = whole.num_nodes, whole.edge_index, torch.Generator().manual_seed(seed)
    if (
        given := hasattr(whole, marks[0]) and test is None if given is None else given
    ) and not hasattr(whole, marks[0]):
        raise DataError(f"{data.name}: it comes with no split")
    none = torch.full(edges.shape[1:], -1)
    rows = torch.stack([*edges, *(getattr(whole, name, none) for name in marks)])
    rows = rows if data.non_links is None else torch.cat([rows, data.non_links], 1)
    listed = (rows[0] != rows[1]).nonzero().flatten()
    pairs, first = map(
        torch.from_numpy, np.unique(_keys(rows[:2, listed], nodes), return_index=True)
    )
    (part, group), linked = rows[2:, listed[first]], listed[first] < edges.size(1)

    def among(items: Tensor) -> Groups:
        own = group[items] if hasattr(whole, marks[1]) else None
        return Groups(items, (~linked[items]).long(), own, f"{data.name}: {len(items)} link(s)")

    if given:
        parts = Groups.given(
            [(part == n).nonzero().flatten() for n in range(3)], among, seed, validation
        )
    else:
        parts = among(torch.arange(len(pairs))).split(
            seed, 0.1 if validation is None else validation, 0.1 if test is None else test
        )
    train, *held = (pairs[ids[linked[ids]]] for ids in parts)
    unlinked, *negatives = (pairs[ids[~linked[ids]]] for ids in parts)
    for name in (
        name for name, own in zip(Split._fields, (train, *held), strict=True) if not len(own)
    ):
        raise DataError(f"{data.name}: the {name} part of its split has no links")
    lacking = [len(links) * (not len(own)) for links, own in zip(held, negatives, strict=True)]
    if sum(lacking) + len(pairs) > nodes * (nodes - 1) // 2:
        raise DataError(f"{data.name}: too few pairs are not linked to hold out {sum(lacking)}")
    drawn = _unlinked(sum(lacking), nodes, pairs, generator).split(lacking)
    negatives, hidden = list(map(torch.cat, zip(negatives, drawn, strict=True))), torch.cat(held)
    if disjoint:
        train = train[torch.randperm(len(train), generator=generator)]
        hidden = torch.cat([hidden, train := train[: max(round(disjoint * len(train)), 1)]])
    # With no outputs in its schema, a model's head gives a vector for each node.
    messages = with_edges(data, ~torch.isin(_keys(edges, nodes), hidden))
    messages.non_links = _pairs(unlinked, nodes) if len(unlinked) else None
    return LinkSplit(messages, *(_pairs(own, nodes) for own in (train, *held, *negatives)))


def fit_links(model: Network, split: LinkSplit, **options: Any) -> Result:
    """As `fit`, for a model made from `split.messages`.

    An epoch is one step on the training links and on the unlinked pairs that the data lists for
    training, or else on as many as there are links, drawn anew.
    """
    options = with_recipe(
        model, "link", split.messages, options.get("metric") or LINKS.metric, options
    )
    loop, listed = full_batch_loop("link", options), split.messages.non_links
    model.task = "link"
    model.adapt_to(split.messages)
    task, batch = LINKS.by(loop.metric).with_loss(loop.loss), whole_batch(model, split.messages)
    nodes = batch.num_nodes
    # Held-out links may be drawn: to avoid them would be to learn where they are.
    seen = torch.cat([split.messages.whole.edge_index, split.train], 1)
    known = _keys(seen[:, seen[0] != seen[1]], nodes).unique()
    count = min(split.train.size(1), nodes * (nodes - 1) // 2 - len(known))

    def scored(
        forward: Callable[..., Tensor], links: Tensor, others: Tensor
    ) -> tuple[Tensor, Tensor]:
        scores = forward(batch, torch.cat([links, others], 1).to(model.device))
        linked = torch.arange(len(scores), device=model.device) < links.size(1)
        return scores[:, None], linked[:, None].float()

    def steps(forward: Callable[..., Tensor], generator: torch.Generator) -> Steps:
        others = (
            _pairs(_unlinked(count, nodes, known, generator), nodes) if listed is None else listed
        )
        yield lambda: task.loss(*scored(forward, split.train, others)), 1

    def outputs(part: str) -> tuple[Tensor, Tensor]:
        return scored(model.score_links, getattr(split, part), getattr(split, f"{part}_negatives"))

    identity = partial(identify, split.messages, split[1:])
    return loop.run(model, Problem(task, model.score_links, steps, outputs, identity))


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
