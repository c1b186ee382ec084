"""Convolution over an automorphism group."""

import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from gnnops.ops.gathered import checked_operands, mix, product, widened
from gnnops.plans.group import AutomorphismGroup
from gnnops.plans.pattern import Pattern

Support = Sequence[int] | Tensor | None


def group_conv(
    x: Tensor, weight: Tensor, group: AutomorphismGroup, support: Support = None
) -> Tensor:
    """out[s, u] = Σ_v x[s, u∘v⁻¹] · W_v, for v in the support (Thiede et al., 2021).

    Args:
        x: [S, |G|, Cin].
        weight: [len(support), Cin, Cout].
        support: row numbers of `group.permutations`; by default all.

    Returns:
        [S, |G|, Cout].
    """
    if not isinstance(group, AutomorphismGroup):
        raise TypeError(f"group must be an AutomorphismGroup, not {type(group).__name__}")
    if group.table.device != x.device:
        group = group.to(x.device)
    rows = support_rows(group, support)
    x, weight = checked_operands(x, weight, group.blocks.by_input, len(rows))
    dtype, x, weight = x.dtype, widened(x), widened(weight)
    # Filled on the device, since a copy from the host could not be captured in a CUDA graph.
    chosen = torch.arange(len(rows), device=x.device)
    if support is not None:
        chosen = torch.stack([chosen.new_full((), row) for row in rows])

    if not _decoupling_pays(group, *weight.shape):
        return product(x, weight, group.pattern(chosen)).to(dtype)
    blocks = mix(weight.flatten(1)[None], group.coefficients[:, chosen])[0].unflatten(
        1, weight.shape[1:]
    )
    return mix(product(mix(x, group.basis), blocks, group.blocks), group.basis.T).to(dtype)


def gathered_pattern(
    group: AutomorphismGroup, rows: Sequence[int], inputs: int, outputs: int
) -> Pattern | None:
    """The pattern with which `gathered_matmul` is this convolution, for a layer to build once. It
    is None where the block-diagonal form is cheaper."""
    if _decoupling_pays(group, len(rows), inputs, outputs):
        return None
    return group.pattern(torch.tensor(list(rows), device=group.table.device))


def support_rows(group: AutomorphismGroup, support: Support) -> Sequence[int]:
    size = operator.index(group.order)
    if support is None:
        return range(size)
    rows = [
        operator.index(row)
        for row in (support.tolist() if isinstance(support, Tensor) else support)
    ]
    if not rows:
        raise ValueError("support must not be empty")
    for row in rows:
        if not 0 <= row < size:
            raise IndexError(f"support holds {row}, but the group has {size} permutations")
    return rows


def _decoupling_pays(group: AutomorphismGroup, taps: int, inputs: int, outputs: int) -> bool:
    """Compares multiplications, with 48 more for each element that a change of basis must move.

    Small supports are always gathered, so that a NaN reaches only the outputs that depend on it.
    """
    if taps <= 4 and taps < group.order:
        return False
    change = group.order * (group.order + 48) * (inputs + outputs) * 2 // 3
    return group.work * inputs * outputs + change < taps * group.order * inputs * outputs
