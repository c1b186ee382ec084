"""Python's values as JSON's, with no pickle."""

import math
from collections import Counter
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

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
