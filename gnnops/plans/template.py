"""Small graphs that are searched for and convolved over, and their symmetry."""

import math
import re
from collections import Counter
from collections.abc import Hashable
from typing import Any

MOST_NODES = 32
Permutation = tuple[int, ...]
_SHAPES = {
    "path": "path_graph",
    "cycle": "cycle_graph",
    "star": "star_graph",
    "clique": "complete_graph",
}


def parse_template(text: str) -> Any:
    """A graph from "path4", "cycle6", "clique4", "star3" (3 leaves) or "0-1 1-2 2-0 2-3"."""
    import networkx as nx  # late, as it loads slowly

    text = text.strip().lower()
    if named := re.fullmatch(r"([a-z]+)[ _-]?(\d{1,2})", text):
        shape, size = named[1], int(named[2])
        if shape in _SHAPES and size >= (3 if shape == "cycle" else 1):
            return getattr(nx, _SHAPES[shape])(size)
    elif re.fullmatch(r"(\d+-\d+\s+)*\d+-\d+", text):
        return nx.Graph(tuple(map(int, edge.split("-"))) for edge in text.split())
    raise ValueError(
        f"unknown template {text!r}; give path4, cycle6, star3, clique4 or the like, "
        "or edges such as '0-1 1-2 2-0 2-3'"
    )


def as_templates(given: Any) -> list["Template"]:
    """From one template, a list of them, or texts between commas."""
    if isinstance(given, str):
        given = given.split(",")
    found = [Template.of(one) for one in (given if isinstance(given, (list, tuple)) else [given])]
    if not found:
        raise ValueError("there must be at least one template")
    return found


class Template:
    """A simple, undirected NetworkX graph or the text of one, with its nodes numbered in order.

    A symmetry keeps the attribute "label" of nodes and edges.

    Attributes:
        order: the nodes, each joined to as many earlier ones as possible.
        chain: for each node of `order`, its images under the symmetries that fix the earlier ones,
            each with such a symmetry. Every symmetry is one product of a choice from each.
    """

    def __init__(self, graph: Any) -> None:
        graph = parse_template(graph) if isinstance(graph, str) else graph
        if not hasattr(graph, "is_multigraph"):
            raise TypeError(f"template must be a NetworkX graph, not {type(graph).__name__}")
        if graph.is_directed() or graph.is_multigraph() or any(u == v for u, v in graph.edges):
            raise ValueError("template must be undirected, with no parallel edges or self loops")
        if not 1 <= len(graph) <= MOST_NODES:
            raise ValueError(f"template must have 1 to {MOST_NODES} nodes, not {len(graph)}")
        number = {node: i for i, node in enumerate(graph)}
        self.labels: list[Hashable] = [label for _, label in graph.nodes(data="label")]
        self.neighbours: list[dict[int, Hashable]] = [
            {number[other]: edge.get("label") for other, edge in graph[node].items()}
            for node in graph
        ]
        self.order: list[int] = []
        while len(self.order) < len(self):
            self.order.append(max(set(range(len(self))) - set(self.order), key=self._promise))
        self.generators: list[Permutation] = []
        self.chain = [self._orbit(depth) for depth in reversed(range(len(self)))][::-1]

    @staticmethod
    def of(template: Any) -> "Template":
        return template if isinstance(template, Template) else Template(template)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def symmetries(self) -> int:
        """The order of the automorphism group."""
        return math.prod(map(len, self.chain))

    @property
    def labelled(self) -> bool:
        edges = (label for near in self.neighbours for label in near.values())
        return any(label is not None for label in (*self.labels, *edges))

    def _promise(self, node: int) -> tuple[int, ...]:
        """How early a search should place `node`, starting from a node of high degree.

        A tree is searched breadth first, which breaks its symmetries early. Anything else is
        searched depth first, which closes its cycles early.
        """
        placed = [i for i, other in enumerate(self.order) if other in self.neighbours[node]]
        onward = sum(len(self.neighbours[other]) for other in self.neighbours[node])
        cyclic = sum(map(len, self.neighbours)) >= 2 * len(self)
        turn = max(placed, default=0) if cyclic else -min(placed, default=0)
        return len(placed), turn, len(self.neighbours[node]), onward, -node

    def _orbit(self, depth: int) -> dict[int, Permutation]:
        """One link of the chain. It adds to `generators`, which all fix the earlier nodes."""
        fixed, node = self.order[:depth], self.order[depth]
        orbit = {node: tuple(range(len(self)))}
        for image in self.order[depth + 1 :]:
            if image in orbit or not (found := self._symmetry([*fixed, node], [*fixed, image])):
                continue
            self.generators.append(found)
            queue = list(orbit.values())
            for known in queue:
                for generator in self.generators:
                    if generator[known[node]] not in orbit:
                        queue.append(tuple(generator[i] for i in known))
                        orbit[generator[known[node]]] = queue[-1]
        return orbit

    def _symmetry(self, nodes: list[int], images: list[int]) -> Permutation | None:
        """One that takes `nodes` to `images`, by colour refinement and trial."""
        size = len(self)
        colours: list[Any] = [
            (self.labels[v], side.index(v) if v in side else -1)
            for side in (nodes, images)
            for v in range(size)
        ]
        count = 0
        while count < (count := len(names := {c: i for i, c in enumerate(dict.fromkeys(colours))})):
            flat = [names[colour] for colour in colours]
            colours = [
                (
                    flat[first + v],
                    frozenset(Counter((flat[first + w], e) for w, e in near.items()).items()),
                )
                for first in (0, size)
                for v, near in enumerate(self.neighbours)
            ]
        left, right = flat[:size], flat[size:]
        if sorted(left) != sorted(right):
            return None
        free = next((v for v in self.order if left.count(left[v]) > 1), None)
        if free is None:
            return tuple(map(right.index, left))
        trials = (
            self._symmetry([*nodes, free], [*images, w])
            for w in range(size)
            if right[w] == left[free]
        )
        return next(filter(None, trials), None)
