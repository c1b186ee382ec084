"""`Triples`, the plan of a sum in which each term joins a row of one table and a row of another."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gnnops._movable import register_tuple
from gnnops._schema import bundle
from gnnops.plans.graph import Plan, group_own_index, plan_groups

Part = tuple[Tensor, Tensor | None, Tensor | None]
"""The places t, i and j of some triples. None says that they lack that place."""


@bundle
class Triples(NamedTuple):
    """Triples (t, i, j): row t of the result gets a term of the rows a[i] and b[j].

    Each place has the row of each triple, and the triples grouped by that row. A triple that lacks
    i or j has the number of rows of that table there, and its term is the other row as it is.
    """

    t_offsets: Tensor
    t_order: Tensor
    t: Tensor
    i_offsets: Tensor
    i_order: Tensor
    i: Tensor
    j_offsets: Tensor
    j_order: Tensor
    j: Tensor

    def plans(self) -> list[Plan]:
        """For t, i and j, the plan with an edge from each triple to its row."""
        return [plan_groups(self[p], self[p + 2], self[p + 1]) for p in (0, 3, 6)]


register_tuple(Triples)


def plan_triples(parts: Sequence[Part], rows: Sequence[int], device: torch.device) -> Triples:
    """`rows` has the number of rows of the result and of the two tables."""
    fields: list[Tensor] = []
    for place, size in enumerate(rows):
        columns = [_or_filled(part[place], part[0], size) for part in parts]
        index = columns[0] if len(columns) == 1 else torch.cat(columns)
        fields += group_own_index(index.to(device), size + (place > 0))
    return Triples(*fields)


def _or_filled(column: Tensor | None, like: Tensor, value: int) -> Tensor:
    return torch.full_like(like, value) if column is None else column
