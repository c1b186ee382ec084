"""`Pattern`: which blocks of a block-sparse product exist."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from gnnops._movable import register_tuple
from gnnops._schema import bundle


@bundle
class Pattern(NamedTuple):
    """The entries (q, p, w) of out[s, q] = Σ x[s, p] · weight[w], listed in three ways.

    Each table is int32 [2, rows, length], and fills short rows with -1.
    """

    by_output: Tensor  # (p, w) for each q
    by_input: Tensor  # (q, w) for each p
    by_weight: Tensor  # (p, q) for each w

    @staticmethod
    def of(entries: Iterable[tuple[int, int, int]], sizes: tuple[int, int, int]) -> "Pattern":
        """`sizes` are the numbers of outputs, inputs and weights."""
        tables: list[list[list[tuple[int, int]]]] = [[[] for _ in range(size)] for size in sizes]
        for q, p, w in entries:
            for table, row, pair in zip(tables, (q, p, w), ((p, w), (q, w), (p, q)), strict=True):
                table[row].append(pair)
        return Pattern(*map(_padded, tables))

    def transposed(self) -> "Pattern":
        """With inputs and outputs exchanged."""
        return Pattern(self.by_input, self.by_output, self.by_weight.flip(0))


def _padded(rows: list[list[tuple[int, int]]]) -> Tensor:
    length = max(1, *map(len, rows))
    filled = [row + [(-1, -1)] * (length - len(row)) for row in rows]
    return torch.tensor(filled, dtype=torch.int32).permute(2, 0, 1).contiguous()


register_tuple(Pattern)
