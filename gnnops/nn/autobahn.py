"""Convolution over a neuron's symmetries, and the Autobahn layer (Thiede et al., 2021)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gnnops.nn.constant import Constant
from gnnops.nn.dense import MLP, BatchNorm, is_plain, of_parts
from gnnops.ops.gathered import gathered_matmul
from gnnops.ops.group_conv import Support, gathered_pattern, group_conv, support_rows
from gnnops.plans.group import AutomorphismGroup
from gnnops.plans.pattern import Pattern
from gnnops.structure.neurons import Neurons, Shape


def _filter(taps: int, inputs: int, outputs: int) -> nn.Parameter:
    bound = (taps * inputs) ** -0.5
    return nn.Parameter(torch.empty(taps, inputs, outputs).uniform_(-bound, bound))


class GroupConv(nn.Module):
    """`group_conv` with its weights: [S, |G|, in_channels] → [S, |G|, out_channels]."""

    def __init__(
        self,
        group: AutomorphismGroup,
        in_channels: int,
        out_channels: int,
        support: Support = None,
        bias: bool = True,
    ) -> None:
        super().__init__()
        rows = support_rows(group, support)
        self.group, self.support = Constant(group), None if support is None else rows
        self.pattern = Constant(gathered_pattern(group, rows, in_channels, out_channels))
        self.weight = _filter(len(rows), in_channels, out_channels)
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        if (pattern := self.pattern()) is None:
            out = group_conv(x, self.weight, self.group(), self.support)
        else:
            out = gathered_matmul(x, self.weight, pattern)
        return out if self.bias is None else out + self.bias.to(out.dtype)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "pattern"):  # pickled by an earlier version
            self.pattern = Constant(None)


class PathConv(nn.Module):
    """A convolution of width 3 along paths, with zeros past their ends, on [S, length, C]."""

    def __init__(self, length: int, width: int, out_channels: int | None = None) -> None:
        super().__init__()
        entries = [
            (q, q + w - 1, w) for q in range(length) for w in range(3) if 0 < q + w <= length
        ]
        self.pattern = Constant(Pattern.of(entries, (length, length, 3)))
        self.weight = _filter(3, width, out_channels or width)

    def forward(self, x: Tensor) -> Tensor:
        return gathered_matmul(x, self.weight, self.pattern())


class _Residual(nn.Module):
    """x + twice (convolution, normalisation, ReLU). Off paths, orbits are blocks of channels."""

    def __init__(self, shape: Shape, width: int, inner: int) -> None:
        super().__init__()
        self.is_path, places = shape.is_path, len(shape.nodes)
        wide, narrow = (one if shape.is_path else places * one for one in (width, inner))
        self.convs: Any = nn.ModuleList(
            PathConv(places, *channels)
            if shape.is_path
            else GroupConv(shape.group, *channels, shape.support, False)
            for channels in ((wide, narrow), (narrow, wide))
        )
        self.norms: Any = nn.ModuleList(BatchNorm(one, relu=True) for one in (narrow, wide))

    def forward(self, x: Tensor) -> Tensor:
        y = x.flatten(0, 1) if self.is_path else x.flatten(2)
        if self._is_plain():
            (first, second), (inner, outer), rows = self.convs, self.norms, y.flatten(0, 1)
            pending = inner.after(rows, first.weight, through=first.pattern(), finish=False)
            out = outer.after(pending, second.weight, through=second.pattern(), residual=rows)
            return out.view_as(x)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            y = norm(conv(y).flatten(0, 1)).unflatten(0, y.shape[:2])
        return x + y.view_as(x)

    def _is_plain(self) -> bool:
        kind = PathConv if self.is_path else GroupConv
        return all(
            is_plain(conv, kind) and conv.pattern() is not None and is_plain(norm, BatchNorm)
            for conv, norm in zip(self.convs, self.norms, strict=True)
        )


class AutobahnLayer(nn.Module):
    """Promotes node states into each shape's slots, convolves them, and narrows them back.

    Each shape has `blocks` residual blocks of its own. Paths and cycles are convolved with width 3,
    and other templates over their whole group.

    With `apart` it is the authors' layer. Each shape has its own map into its slots and out of
    their mean, the blocks narrow to half the width, and the paths update the nodes before the
    other shapes read them. Without it, all shapes read the same states and share one map back.
    """

    def __init__(
        self, shapes: Sequence[Shape], width: int, blocks: int = 2, apart: bool = False
    ) -> None:
        super().__init__()
        self.apart, inner = apart, (width + 1) // 2 if apart else width
        self.blocks: Any = nn.ModuleList(
            nn.Sequential(*(_Residual(shape, width, inner) for _ in range(blocks)))
            for shape in shapes
        )
        if not apart:
            self.update = MLP(width, width)
            return
        kinds = (
            [i for i, one in enumerate(shapes) if one.is_path == path] for path in (True, False)
        )
        self.stages = [stage for stage in kinds if stage]
        # The maps of a stage's shapes are the blocks of one product, each way.
        self.into: Any = nn.ModuleList(MLP(width, len(one) * width) for one in self.stages)
        self.back: Any = nn.ModuleList(MLP(len(one) * width, width) for one in self.stages)

    def forward(
        self, x: Tensor, slots: Sequence[Tensor], neurons: Sequence[Neurons]
    ) -> tuple[Tensor, list[Tensor]]:
        """The new node states [N, C], and the new activation of each shape."""
        states = list(slots)

        def convolved(shape: int, nodes: Tensor) -> Tensor:
            states[shape] = self.blocks[shape](states[shape] + neurons[shape].promote(nodes))
            return neurons[shape].narrow(states[shape])

        if not self.apart:
            return x + self.update(sum((convolved(i, x) for i in range(len(states))), x)), states
        for stage, into, back in zip(self.stages, self.into, self.back, strict=True):
            mapped = into(x).chunk(len(stage), 1)
            means = [convolved(*pair) for pair in zip(stage, mapped, strict=True)]
            x = of_parts(back, means, residual=x)
        return x, states
