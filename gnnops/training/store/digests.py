"""Digests of data and of code, by which a stored run is known."""

import ast
import hashlib
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gnnops.data.values import encode


def described(value: Any) -> Any:
    """As `encode`. Code is known by its name and, if it is the user's, a digest of its source."""
    with suppress(ValueError):
        return encode(value)
    if isinstance(value, partial):
        keywords = {key: described(one) for key, one in value.keywords.items()}
        return f"{described(value.func)} {list(map(described, value.args))} {keywords}"
    if isinstance(value, torch.nn.Module):
        settings = [_scalars(vars(one).values()) for one in value.modules()]
        return f"{value!r} {fingerprint(*value.state_dict().values(), settings)}"
    if getattr(value, "__name__", "") == "<lambda>":  # its source cannot be told from its line's
        code, cells = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
        numbers = _scalars([*code.co_consts, *cells, *(value.__defaults__ or ())])
        return f"<lambda> {fingerprint(code.co_names, numbers)[:8]}"
    name = getattr(value, "__qualname__", None) or re.sub(r" at 0x\w+", "", repr(value))
    if not getattr(value, "__module__", "torch").startswith(("torch", "gnnops.")):
        with suppress(OSError, SyntaxError, TypeError):  # comments and layout do not count
            source = ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(value))))
            return f"{name} {fingerprint(source)[:8]}"
    return name


def _scalars(values: Iterable[Any]) -> list[Any]:
    return [value for value in values if type(value) in (int, float, str)]


def fingerprint(*values: Any) -> str:
    """A digest of the tensors in `values`, and of the text of all else."""
    state = hashlib.sha256()
    for leaf in _leaves(values):
        if isinstance(leaf, Tensor):
            state.update(leaf.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        state.update(repr(leaf.shape if isinstance(leaf, Tensor) else leaf).encode())
    return state.hexdigest()[:16]


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (tuple, list)):
        yield from (leaf for item in value for leaf in _leaves(item))
    else:
        yield value
