"""Schemas whose arguments are passed and read by name."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")
_BUNDLES: dict[str, Any] = {}


def bundle(cls: type[T]) -> type[T]:
    """Lets a schema use this named tuple of tensors as a type. PyTorch sees its fields."""
    _BUNDLES[cls.__name__] = cls
    return cls


class Arguments:
    """The arguments of one op call, as attributes. `vars()` gives them as a dictionary."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def arguments(named: dict[str, Any]) -> Arguments:
    """A view of `named`, with no copy."""
    view = Arguments()
    view.__dict__ = named
    return view


class Schema:
    """PyTorch's `name(type argument, ...) -> results`, in which a type may also be a bundle."""

    def __init__(self, text: str) -> None:
        head, self.results = text.split(") -> ")
        self.name, listed = head.split("(", 1)
        pairs = [item.split() for item in listed.split(", ")]
        self._arguments = tuple((name, _BUNDLES.get(kind)) for kind, name in pairs)
        flat: list[tuple[str, str]] = []
        for (kind, name), (_, cls) in zip(pairs, self._arguments, strict=True):
            flat += [(kind, name)] if cls is None else [("Tensor", field) for field in cls._fields]
        self.flat_names = [name for _, name in flat]
        self.flat = f"{self.name}({', '.join(map(' '.join, flat))}) -> {self.results}"
        # Compiled, as a named tuple's methods are, since a loop would slow every small call.
        items = [f"{'*' * bool(cls)}named[{name!r}]," for name, cls in self._arguments]
        self.flatten: Callable[[dict[str, Any]], Any] = eval(f"lambda named: ({''.join(items)})")
        """The arguments in PyTorch's order. Names that the schema lacks are passed over."""

    def name_all(self, flat: Sequence[Any]) -> dict[str, Any]:
        """The inverse of `flatten`."""
        values = iter(flat)
        return {
            name: next(values) if cls is None else cls(*(next(values) for _ in cls._fields))
            for name, cls in self._arguments
        }
