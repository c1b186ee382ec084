"""Each of PyG's layers after `accelerate`: forward plus backward, planning included."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

import gnnops
from benchmarks import graphs, pyg_catalogue
from benchmarks.harness import Case, Contest, Run, Settings, check_agreement


def cases(settings: Settings) -> Iterator[Case]:
    for width in (width for width in settings.widths if width % 2 == 0):
        for kind in ("molecules", "power-law"):
            for name in pyg_catalogue.RUNNABLE:
                build = partial(layer_contest, settings, name, kind, width)
                yield Case(f"PyG's layers, {kind}", f"{name} {kind} {width}", build)


def against_pyg(model: nn.Module, given: dict[str, Any], exact: bool = False) -> Contest:
    """`model(**given)` and its gradients, for the model and for its accelerated copy.

    With `exact` they are compared in float64, as rounding flips a few ReLUs.
    """

    def step(module: nn.Module, inputs: dict[str, Any]) -> Run:
        tensors = [t for t in tree_leaves(inputs) if isinstance(t, Tensor)]
        wanted = [t for t in (*tensors, *module.parameters()) if t.requires_grad]
        upstream: list[Tensor] = []

        def run() -> Any:
            out = tree_leaves(module(**inputs))[0]
            if not upstream:
                torch.manual_seed(0)
                upstream.append(torch.randn(out.shape, dtype=out.dtype, device=out.device))
            grads = torch.autograd.grad(out, wanted, upstream, allow_unused=True)
            return out, [grad for grad in grads if grad is not None]

        return run

    def check() -> None:
        """The outputs, and all gradients as one vector, since some are 0 but for rounding."""
        inputs = tree_map_only(Tensor, widened, given)
        found = [step(widened(copy.deepcopy(module)), inputs)() for module in (model, fast)]
        check_agreement("PyG", *([out, torch.cat([g.flatten() for g in gs])] for out, gs in found))

    def widened(value: Any) -> Any:
        is_real = isinstance(value, nn.Module) or value.is_floating_point()
        return value.double() if exact and is_real else value

    fast = gnnops.accelerate(copy.deepcopy(model), verbose=False)
    return Contest(step(fast, given), {"PyG": step(model, given)}, check=check)


def layer_contest(settings: Settings, name: str, kind: str, width: int) -> Contest:
    # Small, as some layers hold a matrix for each edge.
    small = partial(graphs.power_law, 3_000, 40_000)
    graph = (small() if kind == "power-law" else graphs.graph(kind, settings)).to(settings.device)
    given = pyg_catalogue.inputs(name, settings.randn(graph.num_nodes, width), graph.edge_index)
    layer = pyg_catalogue.make(name, width).to(settings.device, settings.dtype).eval()
    return against_pyg(layer, given)
