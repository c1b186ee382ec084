"""Python's values as JSON's, with no pickle; and digests of data and of code."""

import ast
import hashlib
import inspect
import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from gnnops.plans.template import Template


def encode(value: Any, tensors: dict[str, Tensor] | None = None) -> Any:
    """A tuple is a list, and an object with one key stands for what JSON lacks.

    With `tensors`, it is an optimiser's state: its tensors go there, and its lists stay lists.
    """
    if value is None or isinstance(value, (str, bool)):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value) if math.isfinite(value) else {"float": str(value)}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, (tuple, list)):
        items = [encode(item, tensors) for item in value]
        return {"list": items} if isinstance(value, list) and tensors is not None else items
    if isinstance(value, Mapping):
        kind = "counter" if isinstance(value, Counter) else "dict"
        return {kind: encode(tuple(value.items()), tensors)}
    if isinstance(value, Tensor) and tensors is not None:
        tensors[name := f"state/{len(tensors)}"] = value
        return {"tensor": name}
    if isinstance(value, Template) or hasattr(value, "is_multigraph"):
        shape = Template.of(value)
        edges = [(u, *end) for u, near in enumerate(shape.neighbours) for end in near.items()]
        return {"graph": encode([shape.labels, edges])}
    raise ValueError(f"{value!r} cannot be saved; use texts, numbers, or tuples of them")


def decode(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    match value:
        case list():
            return tuple(decode(item, tensors) for item in value)
        case {"list": items}:
            return list(decode(items, tensors))
        case {"dict": items} | {"counter": items}:
            return (Counter if "counter" in value else dict)(dict(decode(items, tensors)))
        case {"tensor": name}:
            return tensors[name]
        case {"float": text}:
            return float(text)
        case {"range": bounds}:
            return range(*bounds)
        case {"graph": [nodes, edges]}:
            import networkx as nx

            graph = nx.Graph()
            graph.add_nodes_from((i, {"label": label}) for i, label in enumerate(decode(nodes, {})))
            graph.add_weighted_edges_from(decode(edges, {}), "label")
            return graph
    return value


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
