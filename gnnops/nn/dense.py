"""The layers between the graph ops."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from gnnops._compat import has_global_hooks, is_hooked
from gnnops.nn.collective import merged_moments
from gnnops.ops.dense import Norm, Pending, dense, unbiased
from gnnops.ops.dense_stack import dense_stack, suits_stack
from gnnops.ops.embed import embed
from gnnops.ops.linear import linear
from gnnops.plans.graph import Graph

# Older pickles name all of these in this module.
from gnnops.pyg.layers.linear import GlorotLinear, _LazyGlorotLinear, _LazyLinear  # noqa: F401
from gnnops.pyg.layers.linear import Linear as Linear

# A GPU finishes the normalisation of so many rows in one launch. Handing it on would take several.
_FEW_ROWS = 8192


class OwnLinear(Linear):
    """Takes our kernel at any size. That rounds a row alike wherever it lies, and starts no threads
    for a few rows."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias, same_bits=True)


class BatchNorm(nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` over [N, C], with its checkpoint keys and an optional fused ReLU.

    A batch of one row has no variance, so it is normalised by the running statistics.
    With `synchronised` set, a training batch is the rows of all processes.
    """

    synchronised = False
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float = 0.1, *, relu: bool = False
    ) -> None:
        super().__init__(num_features, eps, momentum)
        self.relu = relu

    def forward(self, x: Tensor, row_weight: Tensor | None = None) -> Tensor:
        """`row_weight`, [N], says how many rows each one stands for in the statistics."""
        return self.after(x, row_weight=row_weight)

    def after(self, x: Any, weight: Tensor | None = None, bias: Any = None, **options: Any) -> Any:
        """The op `dense`, with this as its normalisation. No hook runs."""
        rows = (x.values if isinstance(x, Pending) else x).size(0)
        if self.training and self.synchronised and torch.distributed.is_initialized():
            return self._across_processes(rows, x, weight, bias, **options)
        if not self.weight.is_cpu and not torch.compiler.is_compiling() and rows <= _FEW_ROWS:
            options.pop("finish", None)
        mean, variance = self.running_mean, self.running_var
        batches = self.num_batches_tracked if self.training and rows > 1 else None
        if batches is not None and not self.track_running_stats:
            return dense(
                x, weight, bias, Norm(self.weight, self.bias, self.eps, self.relu), **options
            )
        momentum = self._momentum()
        norm = Norm(self.weight, self.bias, self.eps, self.relu, mean, variance, batches, momentum)
        return dense(x, weight, bias, norm, **options)

    def _momentum(self) -> float:
        """As in PyTorch, None asks for the plain mean over all batches."""
        return 1 / (int(self.num_batches_tracked) + 1) if self.momentum is None else self.momentum

    def _across_processes(
        self, rows: int, *inputs: Any, finish: bool = True, residual: Any = None, **options: Any
    ) -> Any:
        """The block standardises by its own rows, and the exchange then corrects its affine map."""
        unit = Norm(torch.ones_like(self.weight), torch.zeros_like(self.bias), max(self.eps, 1e-12))
        x, weight, bias = inputs
        own = dense(x, weight, bias, unit, finish=False, **options)
        centre, scale, _ = own.affine.double()
        weights = options.get("row_weight")
        count = centre.new_full((), rows) if weights is None else weights.double().sum()
        count, mean, variance = merged_moments(count, centre, scale**-2 - unit.eps)
        enough = count > 1
        with torch.no_grad():
            followed = mean, unbiased(variance, count)
            for running, found in zip((self.running_mean, self.running_var), followed, strict=True):
                running.add_((found - running) * self._momentum() * enough)
            self.num_batches_tracked.add_(enough)
        mean = torch.where(enough, mean, self.running_mean)
        scale = self.weight * (torch.where(enough, variance, self.running_var) + self.eps).rsqrt()
        affine = torch.stack([mean, scale, self.bias.double()]).to(own.affine.dtype)
        pending = own._replace(affine=affine, relu=self.relu)
        return dense(pending, residual=residual) if finish else pending

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, relu={self.relu}"


def is_plain(module: nn.Module, kind: type) -> bool:
    """Whether calling `module` would run the `forward` of `kind` and nothing else, so that a fused
    op may stand in for the call."""
    return type(module) is kind and not is_hooked(module) and not has_global_hooks()


def normalise(norm: nn.Module, x: Tensor, residual: Tensor) -> Tensor:
    """norm(x) + residual, in one op where that changes nothing."""
    if isinstance(norm, BatchNorm) and is_plain(norm, BatchNorm):
        return norm.after(x, residual=residual)
    return norm(x) + residual


def normalise_sum(
    norm: Any, first: tuple[Any, Tensor], second: tuple[Any, Tensor], residual: Tensor | None = None
) -> Tensor:
    """norm(f(x) + g(y)) + residual, for the pairs (f, x) and (g, y) of a map and its input."""
    (f, x), (g, y) = first, second
    if is_plain(norm, BatchNorm) and is_plain(f, Linear) and is_plain(g, Linear) and g.bias is None:
        return norm.after(x, f.weight, f.bias, extra=y, extra_weight=g.weight, residual=residual)
    out = norm(f(x) + g(y))
    return out if residual is None else out + residual


Block = tuple[Linear | None, BatchNorm | None]


def _as_blocks(layers: Iterable[Any]) -> list[Block] | None:
    """Each linear map with the normalisation after it, unless some layer must be called."""
    blocks: list[Block] = []
    for layer in layers:
        if is_hooked(layer):
            return None
        if type(layer) is Linear:
            blocks.append((layer, None))
        elif type(layer) is not BatchNorm:
            return None
        elif blocks and blocks[-1][1] is None:
            blocks[-1] = blocks[-1][0], layer
        else:
            blocks.append((None, layer))
    return None if has_global_hooks() else blocks


def run_blocks(blocks: Sequence[Block], x: Any, **first: Any) -> Tensor:
    """One op for each block, each normalising the one before it as it reads.

    `first` holds options of the op `dense` for the first block. Of them, `row_weight` is for all
    blocks, and `residual` for the last.
    """
    residual, row_weight = first.pop("residual", None), first.pop("row_weight", None)
    for number, (product, norm) in enumerate(blocks, 1):
        weight, bias = (None, None) if product is None else (product.weight, product.bias)
        weight = first.pop("weight", weight)
        if number == len(blocks):
            first["residual"] = residual
        else:
            first["finish"] = False
        if norm is None:
            x = dense(x, weight, bias, **first)
        else:
            x = norm.after(x, weight, bias, row_weight=row_weight, **first)
        first = {}
    return x


def run_stack(
    blocks: Sequence[Block], x: Tensor, graph: Graph | None = None, owns: Sequence[Tensor] = ()
) -> Tensor | None:
    """The op `dense_stack` on these blocks, or None if they or `x` do not suit it."""
    last = blocks[-1][1]
    if last is None or not last.training or not suits_stack(x) or last.momentum is None:
        return None
    settings = True, False, True, last.eps, last.momentum
    parameters: list[Tensor] = []
    running: list[Tensor] = []
    for product, norm in blocks:
        if product is None or norm is None or product.bias is not None:
            return None
        if not norm.track_running_stats:
            return None
        if (norm.training, norm.synchronised, norm.relu, norm.eps, norm.momentum) != settings:
            return None
        parameters += product.weight, norm.weight, norm.bias
        running += norm.running_mean, norm.running_var, norm.num_batches_tracked
    if any(own.requires_grad for own in owns):
        return None
    return dense_stack(x, parameters, running, last.eps, last.momentum, graph, owns)


class Dense(nn.Sequential):
    """A sequence in which `Linear` and `BatchNorm` layers run as fused blocks.

    If it holds another layer, or one with a hook, it calls its layers one by one.
    """

    def add_module(self, name: str, module: nn.Module | None) -> None:
        """`convert_sync_batchnorm` would drop a fused ReLU, so our layer stays, synchronised."""
        own = getattr(self, name, None)
        if isinstance(own, BatchNorm) and isinstance(module, nn.SyncBatchNorm):
            own.synchronised = True
        else:
            super().add_module(name, module)

    def forward(self, input: Tensor, row_weight: Tensor | None = None) -> Tensor:
        """`row_weight`, [N], says how many rows each one stands for in the statistics."""
        if input.dim() == 2 and input.layout == torch.strided and (blocks := _as_blocks(self)):
            out = run_stack(blocks, input) if row_weight is None else None
            return run_blocks(blocks, input, row_weight=row_weight) if out is None else out
        for layer in self:
            weighted = row_weight is not None and isinstance(layer, BatchNorm)
            input = layer(input, row_weight) if weighted else layer(input)
        return input


class MLP(Dense):
    """Linear, batch normalisation and ReLU for each step between `widths`."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        for before, after in pairwise(widths):
            self.append(Linear(before, after, bias=False))  # normalisation would cancel a bias
            self.append(BatchNorm(after, relu=True))


def blocks_of(mlp: Any) -> list[Block] | None:
    """The blocks of an `MLP` for `run_blocks`, or None if it has to be called on its input."""
    if type(mlp) is not MLP or is_hooked(mlp):
        return None
    blocks = _as_blocks(mlp)
    return blocks if blocks and blocks[0][0] is not None else None


def of_parts(mlp: MLP, parts: Sequence[Tensor], residual: Tensor | None = None) -> Tensor:
    """The MLP of the joined parts, plus `residual`. Fused blocks read two parts where they lie."""
    first, *others = (part.flatten(1) for part in parts)
    if len(others) > 1 or not (blocks := blocks_of(mlp)):
        out = mlp(torch.cat([first, *others], 1) if others else first)
        return out if residual is None else out + residual
    if not others:
        return run_blocks(blocks, first, residual=residual)
    weight, second = mlp.get_parameter("0.weight").split([first.size(1), others[0].size(1)], 1)
    extra = {"extra": others[0], "extra_weight": second}
    return run_blocks(blocks, first, weight=weight, residual=residual, **extra)


class Encoder(nn.Module):
    """A linear map of [attributes ‖ one-hot labels] that never builds the one-hot columns.

    Args:
        attributes: the number of continuous features.
        labels: the number of values in each categorical column.
        width: the size of the output.
    """

    same_bits = False  # as in the op `linear`
    starts: Tensor
    limits: Tensor

    def __init__(self, attributes: int, labels: Sequence[int], width: int) -> None:
        super().__init__()
        self.attributes, self.labels = attributes, tuple(labels)
        terms = max(attributes + len(labels), 1)
        self.weight = nn.Parameter(torch.randn(attributes + sum(labels), width) / terms**0.5)
        self.weight.requires_grad_(len(self.weight) > 0)  # DDP would wait for an unused gradient
        self.bias = nn.Parameter(torch.randn(width) / terms**0.5)
        limits = torch.tensor(self.labels, dtype=torch.long)
        self.register_buffer("limits", limits, persistent=False)
        self.register_buffer("starts", attributes + limits.cumsum(0) - limits, persistent=False)

    def forward(self, attr: Tensor | None, label: Tensor | None, rows: int) -> Tensor:
        """attr [rows, attributes] and label [rows, columns] → [rows, width].

        Without `label`, `attr` may carry the one-hot columns, as PyG's `x` does. A label outside
        its column's range adds nothing, as a row of zeros would.
        """
        found = 0 if attr is None else attr.size(1), 0 if label is None else label.size(1)
        if found not in ((self.attributes, len(self.labels)), (self.weight.size(0), 0)):
            raise ValueError(
                f"the model was made for {self.attributes} continuous features and "
                f"{len(self.labels)} label columns, but the batch has {found[0]} and {found[1]}"
            )
        out: Tensor = self.bias
        if label is not None:
            out = embed(self.weight, out, label, self.starts, self.limits)
        if attr is not None:
            weight, bias = self.weight[: attr.size(1)].T, out if label is None else None
            mapped = linear(attr.to(out.dtype), weight, bias, same_bits=self.same_bits)
            out = mapped if label is None else mapped + out
        return out if out.dim() == 2 else out.expand(rows, -1)
