"""Runs a module beside its accelerated copy."""

import copy

import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch_geometric import explain

import gnnops


class Ops(TorchDispatchMode):
    """Notes the name of every op that runs."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.append(op.name().split(".")[0])
        return op(*args, **(kwargs or {}))

    @property
    def plannings(self):
        return self.names.count("gnnops::plan_edges")

    @property
    def uses_kernels(self):
        return any(name.startswith("gnnops::") and "linear" not in name for name in self.names)


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def accelerated(model):
    return gnnops.accelerate(copy.deepcopy(model), verbose=False)


def outcome(module, *args, **kwargs):
    """The output, and the gradients of the parameters and inputs, under one seed."""
    torch.manual_seed(1)
    out = module(*args, **kwargs)
    given = dict(enumerate(tree_leaves((args, kwargs))))
    given = {str(i): t for i, t in given.items() if isinstance(t, torch.Tensor)}
    wanted = {k: t for k, t in (dict(module.named_parameters()) | given).items() if t.requires_grad}
    loss = sum(t.sin().sum() for t in tree_leaves(out) if t.is_floating_point())
    return out, torch.autograd.grad(loss, wanted, materialize_grads=True)


def assert_as_pyg(module, *args, **kwargs):
    """Returns the accelerated copy."""
    fast = accelerated(module)
    assert_close(outcome(fast, *args, **kwargs), outcome(module, *args, **kwargs))
    return fast


def edge_mask(model, x, edge_index, algorithm=None):
    """The explanation of a regression model by one of PyG's algorithms."""
    torch.manual_seed(1)
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    algorithm = algorithm or explain.GNNExplainer(epochs=3)
    explainer = explain.Explainer(model, algorithm, "model", config, edge_mask_type="object")
    return explainer(x, edge_index).edge_mask
