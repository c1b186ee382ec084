"""Even shares of uneven items: groups among folds, and graphs among processes."""

import heapq

import torch
from torch import Tensor


def deal(sizes: Tensor, hands: int) -> Tensor:
    """A hand for each item: from the largest down, the hand that holds least. Equals go in turn."""
    order, loads = sizes.argsort(descending=True, stable=True), [(0, hand) for hand in range(hands)]
    dealt = [
        heapq.heapreplace(loads, (loads[0][0] + size, loads[0][1]))[1]
        for size in sizes[order].tolist()
    ]
    return torch.empty_like(order).index_put_((order,), torch.tensor(dealt, dtype=torch.long))
