"""`gnnops.torch_scatter` against the real package, which must be installed: forward plus backward,
and forward alone."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import torch

import gnnops.torch_scatter
from benchmarks import graphs, peers
from benchmarks.harness import Case, Contest, Run, Settings

FUNCTIONS = [
    *(f"scatter_{name}" for name in ("sum", "mean", "max", "mul", "std", "softmax", "logsumexp")),
    *(f"segment_{name}_{form}" for name in ("sum", "mean", "max") for form in ("coo", "csr")),
    *("gather_coo", "gather_csr"),
]


def cases(settings: Settings) -> Iterator[Case]:
    if peers.torch_scatter is None:
        return
    layouts = ["vector", *(f"rows {width}" for width in settings.widths), "columns", "elements"]
    for passes, kind in product(("backward", "forward"), ("molecules", "power-law")):
        for name, layout in product(FUNCTIONS, layouts):
            if name.startswith("scatter") or layout not in ("columns", "elements"):
                build = partial(contest, settings, name, kind, layout, passes == "backward")
                yield Case(f"torch_scatter {passes}", f"{name} {kind} {layout} {passes}", build)


def contest(settings: Settings, name: str, kind: str, layout: str, backward: bool) -> Contest:
    """A vector, rows of a width, 16 rows whose columns are items, or an entry for each element."""
    large = partial(graphs.power_law, 30_000, 400_000)
    graph = (large() if kind == "power-law" else graphs.graph(kind, settings)).to(settings.device)
    size, index = graph.num_nodes, graph.edge_index[1]
    rows = size if name.startswith("gather") else len(index)
    shapes = {"vector": (rows,), "columns": (16, rows), "elements": (rows, 16)}
    src = settings.randn(*shapes.get(layout) or (rows, int(layout.split()[1])), grad=False)
    src = (1 + src / 100 if name == "scatter_mul" else src).requires_grad_(backward)
    options: dict[str, Any] = {"dim_size": size}
    if name.startswith("scatter"):
        options["dim"] = int(layout == "columns")
        if layout == "elements":
            index = index[torch.randint(rows, src.shape, device=index.device)]
    else:
        index = index.sort().values
        options = options if name.startswith("segment") and name.endswith("coo") else {}
        if name.endswith("csr"):
            index = torch.searchsorted(index, torch.arange(size + 1, device=index.device))

    def results(library: Any) -> tuple[Any, ...]:
        found = getattr(library, name)(src, index, **options)
        return found if isinstance(found, tuple) else (found,)

    upstream = torch.randn_like(results(gnnops.torch_scatter)[0])

    def run(library: Any) -> Run:
        def step() -> Any:
            found = results(library)
            grads = torch.autograd.grad(found[0], src, upstream) if backward else ()
            return found, () if name == "scatter_std" else grads  # NaN for a group of one

        return step

    return Contest(run(gnnops.torch_scatter), {"torch-scatter": run(peers.torch_scatter)})
