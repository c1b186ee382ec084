"""Fused kernels, layers and models for graph networks beyond the Weisfeiler-Leman test."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gnnops import data, nn, structure
from gnnops._version import __version__
from gnnops.ops import runs
from gnnops.ops.aggregate import aggregate, edge_dot
from gnnops.ops.attention import dot_attention, gat_attention, gatv2_attention
from gnnops.ops.gated import gated_sum
from gnnops.ops.gcn import gcn_aggregate
from gnnops.ops.group_conv import group_conv
from gnnops.ops.marked import dropped_aggregate, marked_aggregate
from gnnops.ops.persistence import Pairs, persistence
from gnnops.ops.runs import RunSpace
from gnnops.ops.scatter import pool, scatter, unpool
from gnnops.ops.statistics import multi_aggregate
from gnnops.ops.tuple_aggregate import tuple_aggregate
from gnnops.ops.tuple_matmul import tuple_matmul
from gnnops.ops.tuple_space import TupleSpace
from gnnops.plans.graph import Graph
from gnnops.plans.group import AutomorphismGroup
from gnnops.pyg.accelerate import accelerate, acceleration_report, decelerate

if TYPE_CHECKING:
    from gnnops import models, training, transforms, wl

# Were a pickle to import this old name later, the module would take the place of the function.
sys.modules["gnnops.accelerate"] = sys.modules[accelerate.__module__]

_ON_FIRST_USE = ("graph_kernels", "models", "plot", "torch_scatter", "training", "transforms", "wl")

__all__ = [
    "AutomorphismGroup",
    "Graph",
    "Pairs",
    "RunSpace",
    "TupleSpace",
    "__version__",
    "accelerate",
    "acceleration_report",
    "aggregate",
    "data",
    "decelerate",
    "dot_attention",
    "dropped_aggregate",
    "edge_dot",
    "gat_attention",
    "gated_sum",
    "gatv2_attention",
    "gcn_aggregate",
    "group_conv",
    "marked_aggregate",
    "models",
    "multi_aggregate",
    "nn",
    "persistence",
    "pool",
    "runs",
    "scatter",
    "structure",
    "training",
    "transforms",
    "tuple_aggregate",
    "tuple_matmul",
    "unpool",
    "wl",
]


def __getattr__(name: str) -> Any:
    if name in _ON_FIRST_USE:
        return import_module(f"gnnops.{name}")
    raise AttributeError(f"module 'gnnops' has no attribute {name!r}")
