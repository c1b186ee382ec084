"""A value for each edge, for the formulas that no fused kernel covers."""

from torch import Tensor

from gnnops.ops.aggregate import by_target, reduce_over
from gnnops.plans.graph import Plan


def at_targets(x: Tensor, plan: Plan) -> Tensor:
    """[E, ...]: x[v] for each edge u → v, in the caller's order."""
    return reduce_over(x, by_target(plan).transposed())


def at_sources(x: Tensor, plan: Plan) -> Tensor:
    """[E, ...]: x[u] for each edge u → v, in the caller's order."""
    return at_targets(x, plan.transposed())
