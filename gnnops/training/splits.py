"""Dividing graphs, or the nodes of one graph. Those without a target are in no part."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnops.data import DataError, Dataset, scaffolds
from gnnops.training.dealing import deal
from gnnops.training.tasks import level_of, targets_of

KINDS = ("random", "given", "scaffold")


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


def _merged(*groupings: Tensor) -> Tensor:
    """The smallest groups that keep those of every grouping whole."""
    keys = [grouping.unique(return_inverse=True)[1] for grouping in groupings]
    lowest, before = torch.arange(len(keys[0])), None
    while before is None or not lowest.equal(before):
        before = lowest
        for key in keys:
            lowest = lowest.scatter_reduce(0, key, lowest, "amin", include_self=False)[key]
        lowest = lowest[lowest]
    return lowest


class _Groups:
    """The items with a target, in groups that no split may part; by default, of one each."""

    def __init__(
        self, data: Dataset, groups: Tensor | None = None, items: Tensor | None = None
    ) -> None:
        self.items = has_target(data).nonzero().flatten() if items is None else items
        if (own := data.field("group")) is not None:
            groups = own if groups is None else _merged(own, groups)
        keys = self.items if groups is None else groups[self.items]
        _, self.of, self.sizes = keys.unique(return_inverse=True, return_counts=True)
        self.classes = torch.zeros_like(self.sizes)
        if data.schema.classes is not None:
            self.classes.scatter_reduce_(0, self.of, targets_of(data)[self.items], "amax")
        unit = level_of(data) if groups is None else "group"
        self.what = f"{data.name}: {len(self.sizes)} {unit}(s) with a target"

    def members(self, *parts: Tensor) -> list[Tensor]:
        if not all(map(len, parts)):
            raise DataError(f"{self.what} are too few or too unequal to split this way")
        return [self.items[torch.isin(self.of, part)] for part in parts]


def _check_shares(*shares: float) -> None:
    if not (all(share > 0 for share in shares) and sum(shares) < 1):
        given = " and ".join(map(str, shares))
        raise ValueError(f"held-out shares must be positive, with a sum below 1, not {given}")


def _shuffled(classes: Tensor, seed: int) -> Tensor:
    """Positions in random order within each class, class after class."""
    order = torch.randperm(len(classes), generator=torch.Generator().manual_seed(seed))
    return order[classes[order].argsort(stable=True)]


def _take(order: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """What remains, and evenly spaced picks, which so have their share of each class."""
    picked = torch.zeros(len(order), dtype=torch.bool)
    picked[(2 * torch.arange(size) + 1) * len(order) // (2 * size)] = True
    return order[~picked], order[picked]


def _hold_out(order: Tensor, share: float) -> tuple[Tensor, Tensor]:
    _check_shares(share)
    return _take(order, max(round(len(order) * share), 1))


def stratified_split(
    classes: Tensor, seed: int, validation: float, test: float, what: str
) -> Split:
    """Divides the positions in `classes`, which an error calls `what`."""
    _check_shares(validation, test)
    sizes = [max(round(len(classes) * share), 1) for share in (validation, test)]
    if sum(sizes) >= len(classes):
        raise DataError(f"{what} are too few to split in three")
    rest, for_validation = _take(_shuffled(classes, seed), sizes[0])
    train, for_test = _take(rest, sizes[1])
    return Split(train, for_validation, for_test)


def random_split(data: Dataset, seed: int = 0, validation: float = 0.1, test: float = 0.1) -> Split:
    """A seeded split in which each part has its share of every class, to within one item.

    If `data` has a field "group", the graphs of a group stay together, and groups are counted.
    """
    groups = _Groups(data)
    return Split(
        *groups.members(*stratified_split(groups.classes, seed, validation, test, groups.what))
    )


def _given_parts(data: Dataset) -> Tensor | None:
    return data.field("node_split" if level_of(data) == "node" else "split")


def given_split(data: Dataset, seed: int = 0, validation: float | None = None) -> Split | None:
    """The split that came with the data, if any. Its test part is never drawn anew.

    If it has no validation part, or a share is given, one is drawn from its other items.
    """
    if (part := _given_parts(data)) is None:
        return None
    train, held, test = (((part == n) & has_target(data)).nonzero().flatten() for n in range(3))
    for name, ids in (("train", train), ("test", test)):
        if len(ids) == 0:
            raise DataError(f"{data.name}: its split has no {name} {level_of(data)}s with a target")
    if len(held) and validation is None:
        return Split(train, held, test)
    groups = _Groups(data, items=torch.cat([train, held]))
    parts = _hold_out(_shuffled(groups.classes, seed), 0.1 if validation is None else validation)
    train, held = groups.members(*parts)
    return Split(train, held, test)


def scaffold_split(data: Dataset, validation: float = 0.1, test: float = 0.1) -> Split:
    """Keeps each Bemis-Murcko scaffold in one part, and holds out the rarest (Wu et al., 2018).

    From the largest down, a scaffold goes to the first part that has room. Of equal ones, that
    which appears later in the data comes first, as in OGB.
    """
    _check_shares(validation, test)
    groups = _Groups(data, scaffolds(data))
    first = groups.sizes.scatter_reduce(0, groups.of, groups.items, "amin", include_self=False)
    order = (groups.sizes * len(data) + first).argsort(descending=True)
    room = [len(groups.items) * share for share in (1 - validation - test, 1 - test)]
    parts, train, held = [], 0, 0
    for size in groups.sizes[order].tolist():
        parts.append(0 if train + size <= room[0] else 1 if train + held + size <= room[1] else 2)
        train, held = train + size * (parts[-1] == 0), held + size * (parts[-1] == 1)
    return Split(*groups.members(*(order[torch.tensor(parts) == part] for part in range(3))))


def kfold_splits(
    data: Dataset,
    folds: int = 10,
    seed: int = 0,
    validation: float = 0.1,
    groups: Tensor | None = None,
) -> list[Split]:
    """Each item is tested once, in folds stratified by class. `validation` is a share of the rest.

    `groups` has one number for items that must stay together, as those of the field "group" do.
    """
    found = _Groups(data, groups)
    if not 2 <= folds <= len(found.sizes):
        raise DataError(f"{found.what} cannot make {folds} fold(s); the least is 2")
    order = _shuffled(found.classes, seed)
    fold = deal(found.sizes[order], folds)
    splits = []
    for number in range(folds):
        rest = order[fold != number]  # shuffled anew, or the folds would validate on the same items
        parts = _hold_out(rest[_shuffled(found.classes[rest], seed + 1 + number)], validation)
        splits.append(Split(*found.members(*parts, order[fold == number])))
    return splits


def default_kind(data: Dataset, folds: int | None = None, **shares: float) -> str:
    return "random" if folds is not None or "test" in shares or not has_split(data) else "given"


def has_split(data: Dataset) -> bool:
    return _given_parts(data) is not None


def make_splits(
    data: Dataset, kind: str | None = None, folds: int | None = None, seed: int = 0, **shares: float
) -> list[Split]:
    """One split of this kind, or its folds. By default, the data's own split or a random one."""
    kind = kind or default_kind(data, folds, **shares)
    if kind not in KINDS:
        raise ValueError(f"the kinds of split are {', '.join(KINDS)}, not {kind!r}")
    if kind == "given":
        if folds is not None or "test" in shares:
            raise ValueError("a given split takes neither folds nor a test share")
        if (split := given_split(data, seed, **shares)) is None:
            raise DataError(f"{data.name}: it comes with no split")
        return [split]
    if folds is not None:
        if "test" in shares:
            raise ValueError("folds take no test share, as each fold is tested in turn")
        groups = scaffolds(data) if kind == "scaffold" else None
        return kfold_splits(data, folds, seed, shares.get("validation", 0.1), groups)
    return [
        scaffold_split(data, **shares) if kind == "scaffold" else random_split(data, seed, **shares)
    ]
