"""Dividing graphs, or the nodes of one graph. Those without a target are in no part."""

import heapq
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnops import wl
from gnnops.data import DataError, Dataset, scaffolds
from gnnops.training.tasks import level_of, targets_of

KINDS = ("random", "given", "scaffold", "random-scaffold")


class Split(NamedTuple):
    """Positions of graphs, or of nodes."""

    train: Tensor
    validation: Tensor
    test: Tensor


def has_target(data: Dataset) -> Tensor:
    y = targets_of(data)
    return ~y.isnan().all(1) if y.is_floating_point() else y >= 0


def checked(split: Sequence[Any], count: int) -> Split:
    """A caller's split of `count` items, as positions. Its parts may be masks."""
    parts = [torch.as_tensor(part, device="cpu") for part in split]
    found = Split(*(torch.arange(count)[part] if len(part) else part for part in parts))
    if not all(map(len, found)):
        raise ValueError("no part of a split may be empty")
    if shared := int((torch.cat([part.unique() for part in found]).bincount() > 1).sum()):
        raise ValueError(f"the split has {shared} item(s) in more than one part")
    return found


def molecules(data: Dataset) -> Tensor | None:
    """For SMILES, the first graph that is the same molecule as each, however they are written."""
    if data.origin is None or data.origin.key != "smiles":
        return None
    if not data.mapped:
        return _merged(torch.tensor(wl.classes(data)))
    hashes = ([int(one[1:], 16) for one in wl.graph_hashes(own, rounds=8)] for own in data.pieces())
    return _merged(torch.cat(list(map(torch.tensor, hashes))))


def deal(sizes: Tensor, hands: int) -> Tensor:
    """A hand for each item: from the largest down, the hand that holds least. Equals go in turn."""
    order, loads = sizes.argsort(descending=True, stable=True), [(0, hand) for hand in range(hands)]
    dealt = [
        heapq.heapreplace(loads, (loads[0][0] + n, loads[0][1]))[1] for n in sizes[order].tolist()
    ]
    return torch.empty_like(order).index_put_((order,), torch.tensor(dealt, dtype=torch.long))


class Groups:
    """Items with their classes, in groups that no split may part; by default, of one each.

    Without `weighed`, shares count groups and not items, as they do in the runs of format 1.
    """

    def __init__(
        self, items: Tensor, classes: Tensor, keys: Tensor | None, what: str, weighed: bool = True
    ) -> None:
        keys = items if keys is None else keys
        _, self.of, self.sizes = keys.unique(return_inverse=True, return_counts=True)
        self.classes = torch.zeros_like(self.sizes).scatter_reduce(0, self.of, classes, "amax")
        self.items, self.weighed = items, weighed and len(self.sizes.unique()) > 1
        self.what = what + f", in {len(self.sizes)} group(s)," * (len(self.sizes) < len(items))

    @staticmethod
    def of_data(data: Dataset, keys: Tensor | None, rules: int, items: Any = None) -> "Groups":
        """Those with a target. Equal `keys`, groups of the data and molecules stay together."""
        items, level = (
            has_target(data).nonzero().flatten() if items is None else items,
            level_of(data),
        )
        own = data.field("group" if level == "graph" or rules == 1 else "node_group")
        keys = molecules(data) if keys is None and rules > 1 else keys
        keys = own if keys is None else keys if own is None else _merged(own, keys)
        classes = targets_of(data)[items] if data.schema.classes else torch.zeros_like(items)
        what = f"{data.name}: {len(items)} {level}(s) with a target"
        return Groups(items, classes, None if keys is None else keys[items], what, rules > 1)

    @staticmethod
    def given(
        parts: Sequence[Tensor], among: Callable[[Tensor], "Groups"], seed: int, share: float | None
    ) -> Split:
        """Draws the validation part from all but the test part, if it is empty or has a share."""
        if len(parts[1]) and share is None:
            return Split(*parts)
        groups = among(torch.cat([parts[0], parts[1]]))
        drawn = groups.hold_out(groups.shuffled(seed), 0.1 if share is None else share)
        return Split._make([*groups.members(*drawn), parts[2]])

    def members(self, *parts: Tensor) -> list[Tensor]:
        if not all(map(len, parts)):
            raise DataError(f"{self.what} are too few or too unequal to split this way")
        return [self.items[torch.isin(self.of, part)] for part in parts]

    def shuffled(self, seed: int, among: Tensor | None = None) -> Tensor:
        """The groups in random order within each class, class after class."""
        among = torch.arange(len(self.sizes)) if among is None else among
        order = among[torch.randperm(len(among), generator=torch.Generator().manual_seed(seed))]
        return order[self.classes[order].argsort(stable=True)]

    def hold_out(self, order: Tensor, share: float, whole: Tensor | None = None) -> list[Tensor]:
        """What remains of `order`, and this share of `whole`, with its share of each class."""
        _check_shares(share)
        whole, picked = order if whole is None else whole, torch.zeros_like(order, dtype=torch.bool)
        room = max(round(share * int(self.sizes[whole].sum() if self.weighed else len(whole))), 1)
        if (
            self.weighed
        ):  # A group that would fill half of the part comes last, so that it is mixed.
            sizes, classes = self.sizes[order], self.classes[order]
            rank = torch.arange(len(order)) - torch.searchsorted(classes, classes)
            turns = ((rank + 0.5) / classes.bincount()[classes] + (2 * sizes > room)).argsort(
                stable=True
            )
            taken = []
            for place, size in zip(turns.tolist(), sizes[turns].tolist(), strict=True):
                if size <= room:
                    taken.append(place)
                    room -= size
            picked[taken or sizes.argsort()[:1]] = True
        elif len(order):
            picked[(2 * torch.arange(room) + 1) * len(order) // (2 * room)] = True
        return [order[~picked], order[picked]]

    def split(self, seed: int, validation: float, test: float) -> Split:
        _check_shares(validation, test)
        rest, held = self.hold_out(order := self.shuffled(seed), validation)
        train, tested = self.hold_out(rest, test, order)
        return Split(*self.members(train, held, tested))

    def folds(self, folds: int, seed: int, validation: float) -> list[Split]:
        if not 2 <= folds <= len(self.sizes):
            raise DataError(f"{self.what} cannot make {folds} fold(s); the least is 2")
        fold, splits = deal(self.sizes[order := self.shuffled(seed)], folds), []
        for number in range(folds) if self.weighed else ():
            self._spare(number, fold, self.sizes[order], validation)
        for number in range(folds):  # shuffled anew, or the folds would validate on the same items
            parts = self.hold_out(
                self.shuffled(seed + 1 + number, order[fold != number]), validation
            )
            splits.append(Split(*self.members(*parts, order[fold == number])))
        return splits

    @staticmethod
    def _spare(number: int, fold: Tensor, sizes: Tensor, share: float) -> None:
        """Has a fold give small groups to another, if the others have too few to validate on."""
        rest, own = sizes[fold != number], (fold == number).nonzero().flatten()
        lacking = (share * rest.sum() - rest[rest <= share * rest.sum()].sum()) / (1 - share)
        own, loads = own[sizes[own].argsort(stable=True)], fold.bincount(sizes)
        moved = own[sizes[own].cumsum(0) <= min(lacking, loads[number] / 2)]
        fold[moved] = loads.index_fill(0, torch.tensor(number), torch.inf).argmin()

    def by_size(self, validation: float, test: float) -> Split:
        """From the largest down, a group goes to the first part that has room. Of equal ones, that
        which appears later in the data comes first, as in OGB."""
        _check_shares(validation, test)
        first = self.sizes.scatter_reduce(0, self.of, self.items, "amin", include_self=False)
        order = (self.sizes * (self.items.max() + 1) + first).argsort(descending=True)
        room = [len(self.items) * share for share in (1 - validation - test, 1 - test)]
        parts, train, held = [], 0, 0
        for size in self.sizes[order].tolist():
            parts.append(
                0 if train + size <= room[0] else 1 if train + held + size <= room[1] else 2
            )
            train, held = train + size * (parts[-1] == 0), held + size * (parts[-1] == 1)
        return Split(*self.members(*(order[torch.tensor(parts) == part] for part in range(3))))


def _merged(*groupings: Tensor) -> Tensor:
    """The smallest groups that keep those of every grouping whole, each named by its first item."""
    keys = [grouping.unique(return_inverse=True)[1] for grouping in groupings]
    lowest, before = torch.arange(len(keys[0])), None
    while before is None or not lowest.equal(before):
        before = lowest
        for key in keys:
            lowest = lowest.scatter_reduce(0, key, lowest, "amin", include_self=False)[key]
        lowest = lowest[lowest]
    return lowest


def _check_shares(*shares: float) -> None:
    if not (all(share > 0 for share in shares) and sum(shares) < 1):
        given = " and ".join(map(str, shares))
        raise ValueError(f"held-out shares must be positive, with a sum below 1, not {given}")


def random_split(data: Dataset, seed: int = 0, validation: float = 0.1, test: float = 0.1) -> Split:
    """A seeded split in which each part has its share of every class.

    Equal molecules stay together, as do the items with one value in the field "group".
    """
    return make_splits(data, "random", seed=seed, validation=validation, test=test)[0]


def given_split(data: Dataset, seed: int = 0, validation: float | None = None) -> Split | None:
    """The split that came with the data, if any. Its test part is never drawn anew.

    If it has no validation part, or a share is given, one is drawn from its other items.
    """
    return (
        make_splits(data, "given", seed=seed, validation=validation)[0] if has_split(data) else None
    )


def scaffold_split(
    data: Dataset, validation: float = 0.1, test: float = 0.1, seed: int | None = None
) -> Split:
    """Keeps each Bemis-Murcko scaffold in one part, and holds out the rarest (Wu et al., 2018).

    With a `seed`, the held-out scaffolds are drawn at random, with their share of each class.
    """
    kind = "scaffold" if seed is None else "random-scaffold"
    return make_splits(data, kind, seed=seed or 0, validation=validation, test=test)[0]


def kfold_splits(
    data: Dataset, folds: int = 10, seed: int = 0, validation: float = 0.1, groups: Any = None
) -> list[Split]:
    """Each item is tested once, in folds stratified by class. `validation` is a share of the rest.

    `groups` has one number for items that must stay together, as those of the field "group" do.
    """
    if groups is not None and (equal := molecules(data)) is not None:
        groups = _merged(equal, groups)
    return Groups.of_data(data, groups, 2).folds(folds, seed, validation)


def has_split(data: Dataset) -> bool:
    return data.field("node_split" if level_of(data) == "node" else "split") is not None


def default_kind(data: Dataset, folds: int | None, test: float | None) -> str:
    return "given" if folds is None and test is None and has_split(data) else "random"


def make_splits(
    data: Dataset,
    kind: str | None = None,
    folds: int | None = None,
    seed: int = 0,
    *,
    validation: float | None = None,
    test: float | None = None,
    rules: int = 2,
) -> list[Split]:
    """One split of this kind, or its folds. By default, the data's own split or a random one.

    `rules=1` draws those of a comparison that is stored in format 1.
    """
    if (kind := kind or default_kind(data, folds, test)) not in KINDS:
        raise ValueError(f"the kinds of split are {', '.join(KINDS)}, not {kind!r}")
    if kind == "given":
        if folds is not None or test is not None:
            raise ValueError("a given split takes neither folds nor a test share")
        if not has_split(data):
            raise DataError(f"{data.name}: it comes with no split")
        part = getattr(data.whole, "node_split" if level_of(data) == "node" else "split")
        parts = [((part == n) & has_target(data)).nonzero().flatten() for n in range(3)]
        for name in (name for name, n in (("train", 0), ("test", 2)) if not len(parts[n])):
            raise DataError(f"{data.name}: its split has no {name} {level_of(data)}s with a target")
        return [
            Groups.given(
                parts, lambda own: Groups.of_data(data, None, rules, own), seed, validation
            )
        ]
    if folds is not None and test is not None:
        raise ValueError("folds take no test share, as each fold is tested in turn")
    groups = Groups.of_data(data, None if kind == "random" else scaffolds(data), rules)
    validation, test = (0.1 if share is None else share for share in (validation, test))
    if folds is not None:
        return groups.folds(folds, seed, validation)
    return [
        groups.by_size(validation, test)
        if kind == "scaffold"
        else groups.split(seed, validation, test)
    ]
