"""Fixed structure inside a module."""

from collections.abc import Callable
from typing import Generic, TypeVar

from torch import Tensor, nn

from gnnops._movable import map_tensors

T = TypeVar("T")


class Constant(nn.Module, Generic[T]):
    """Holds a group or pattern that follows its module's device, but neither its dtype nor its
    checkpoint. Calling it gives the value."""

    def __init__(self, value: T) -> None:
        super().__init__()
        self.value = value

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Constant[T]":
        self.value = map_tensors(lambda t: t.to(fn(t).device), self.value)
        return self

    def forward(self) -> T:
        return self.value
