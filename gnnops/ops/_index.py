"""Plans of indices that gnnops computed itself."""

from torch import Tensor

from gnnops._library import define
from gnnops.graph import Plan, _fake_plan_index, plan_groups

_plan_own_index = define(
    "plan_own_index(Tensor index, SymInt dim_size) -> (Tensor, Tensor, Tensor)", _fake_plan_index
)


def plan_own_index(index: Tensor, size: int) -> Plan:
    """`plan_index` for an index known to be in range. Only the CPU checks, so no GPU waits."""
    offsets, order, group = _plan_own_index(index, size)
    return plan_groups(offsets, group, order)
