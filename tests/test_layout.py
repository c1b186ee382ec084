"""Imports run one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    "plans",
    "ops",
    "structure data",
    "pyg torch_scatter",
    "nn wl transforms plot diagnostics references",
    "models graph_kernels",
    "training",
    "cli",
    "__main__",
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS, 1) for name in layer.split()}
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "gnnops").rglob("*.py")
}


def imports(module):
    for node in ast.walk(ast.parse(FILES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            full = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in full)


def part(module):
    return module.split(".")[1]


def height(module):
    return (
        0 if part(module).startswith("_") and part(module) not in HEIGHT else HEIGHT[part(module)]
    )


def test_nothing_imports_upwards_or_in_a_circle():
    graph = {one: set(imports(one)) & set(FILES) for one in FILES if one != "gnnops"}
    assert not [one for one, used in graph.items() if "gnnops" in used]
    assert not [
        (one, other) for one in graph for other in graph[one] if height(other) > height(one)
    ]
    parts = TopologicalSorter()
    for one, used in graph.items():
        parts.add(part(one), *({*map(part, used)} - {part(one)}))
    parts.prepare()  # raises on a cycle
    TopologicalSorter(graph).prepare()
