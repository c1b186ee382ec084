"""The base of objects that are a bundle of tensors: plans and batches."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from gnnops._compat import export_class, export_named_tuple
from gnnops._moved import old_paths

T = TypeVar("T")
M = TypeVar("M", bound="Movable")
_ALIGNMENT = 16  # bytes, which the kernels' widest loads need


def _allow_loading(cls: Any) -> None:
    torch.serialization.add_safe_globals([cls, *((cls, path) for path in old_paths(cls))])


def register_tuple(cls: Any) -> None:
    """Lets a named tuple of tensors be part of a movable that is saved or exported."""
    export_named_tuple(cls, f"gnnops.{cls.__name__}")
    _allow_loading(cls)


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """`value` with `function` applied to each tensor in its movables, tuples, lists and dicts."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, Movable):
        parts = value._split()[0]
        return value.of(**{**vars(value), **map_tensors(function, parts)})
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        items = [map_tensors(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def sent(value: T, device: torch.device) -> T:
    """`value` with its tensors on `device`. To a GPU they go in one copy, from pinned memory, for
    which the host does not wait. They then lie side by side in one storage."""
    if device.type == "cpu":
        return value
    places: dict[int, tuple[Tensor, int]] = {}
    size = 0

    def reserve(tensor: Tensor) -> None:
        nonlocal size
        plain = tensor.is_cpu and tensor.layout == torch.strided and not tensor.requires_grad
        if plain and id(tensor) not in places:
            places[id(tensor)] = tensor.contiguous(), size // tensor.element_size()
            size += -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT

    def views(block: Tensor) -> dict[int, Tensor]:
        typed = {dtype: block.view(dtype) for dtype in {one.dtype for one, _ in places.values()}}
        return {
            key: typed[one.dtype].as_strided(one.shape, one.stride(), start)
            for key, (one, start) in places.items()
        }

    map_tensors(reserve, value)
    staged = torch.empty(size, dtype=torch.uint8, pin_memory=True)
    for key, view in views(staged).items():
        view.copy_(places[key][0])
    arrived = views(staged.to(device, non_blocking=True))
    # Compiled code can fail on an input that is a view of another, and autograd takes a change to
    # one view for a change to all. `data` hides from both that these are views.
    return map_tensors(lambda t: arrived[id(t)].data if id(t) in arrived else t.to(device), value)


class Movable:
    """Gives a subclass `.to()`, and lets it be an input of `torch.export`.

    Its attributes are tensors, tuples of them, other movables or None, except those named in
    `_constants`, on which compiled code specialises.
    """

    _constants: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        def join(values: Any, context: Any) -> Movable:
            names, fixed = context
            return cls.of(**dict(zip(names, values, strict=True)), **dict(fixed))

        export_class(cls, f"gnnops.{cls.__name__}", cls._split, join)
        _allow_loading(cls)

    def _split(self) -> tuple[dict[str, Any], Any]:
        """The attributes that hold tensors; and their names, with all the other attributes."""
        state = vars(self)
        names = [n for n in sorted(state) if n not in self._constants and state[n] is not None]
        fixed = [[name, state[name]] for name in sorted(state) if name not in names]
        return {name: state[name] for name in names}, [names, fixed]

    @classmethod
    def of(cls: type[M], **attributes: Any) -> M:
        """An instance with these attributes, unchecked."""
        self = object.__new__(cls)
        for name, value in attributes.items():
            setattr(self, name, value)
        return self

    def to(self: M, device: torch.device | str | int, non_blocking: bool = False) -> M:
        """The same object on `device`."""
        target = torch.device(device)
        return map_tensors(lambda t: t.to(target, non_blocking=non_blocking), self)

    def pin_memory(self: M) -> M:
        return map_tensors(Tensor.pin_memory, self)
