"""The layers between the graph ops."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnnops.nn.collective import moments
from gnnops.ops._dtypes import accumulator
from gnnops.ops.aggregate import gather
from gnnops.ops.norm import batch_norm

# Older pickles name all of these in this module.
from gnnops.pyg.layers.linear import GlorotLinear, _LazyGlorotLinear, _LazyLinear  # noqa: F401
from gnnops.pyg.layers.linear import Linear as Linear


class BatchNorm(nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` over [N, C], with its checkpoint keys and an optional fused ReLU.

    Unlike PyTorch's, `running_var` follows the biased variance, which is the one that training
    divides by. A batch of one row has no variance, so it is normalised by the running statistics.
    With `synchronised` set, a training batch is the rows of all processes.
    """

    synchronised = False
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float = 0.1, *, relu: bool = False
    ) -> None:
        super().__init__(num_features, eps, momentum)
        self.relu = relu

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self.synchronised:
            return self._across_processes(x)
        mean, variance = self.running_mean, self.running_var
        if not self.training or x.size(0) < 2:
            if self.training:  # a later pass may update them before this one's backward
                mean, variance = mean.clone(), variance.clone()
            out = F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)
            return out.relu_() if self.relu else out
        out, batch_mean, batch_variance = batch_norm(x, self.weight, self.bias, self.eps, self.relu)
        mean.lerp_(batch_mean.to(mean.dtype), self.momentum)
        variance.lerp_(batch_variance.to(mean.dtype), self.momentum)
        self.num_batches_tracked.add_(1)
        return out

    def _across_processes(self, x: Tensor) -> Tensor:
        wide = x.to(accumulator(x.dtype))
        count, mean, variance = moments(wide)
        enough = count > 1
        with torch.no_grad():
            for running, found in ((self.running_mean, mean), (self.running_var, variance)):
                running.add_((found - running) * self.momentum * enough)
            self.num_batches_tracked.add_(enough)
        mean = torch.where(enough, mean, self.running_mean).to(wide.dtype)
        scale = self.weight * (torch.where(enough, variance, self.running_var) + self.eps).rsqrt()
        out = torch.addcmul(self.bias, wide - mean, scale.to(wide.dtype)).to(x.dtype)
        return out.relu_() if self.relu else out

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, relu={self.relu}"


class MLP(nn.Sequential):
    """Linear, batch normalisation and ReLU for each step between `widths`."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        for before, after in pairwise(widths):
            self.append(Linear(before, after, bias=False))  # normalisation would cancel a bias
            self.append(BatchNorm(after, relu=True))


class Encoder(nn.Module):
    """A linear map of [attributes ‖ one-hot labels] that never builds the one-hot columns.

    Args:
        attributes: the number of continuous features.
        labels: the number of values in each categorical column.
        width: the size of the output.
    """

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
        if attr is not None:
            out = torch.addmm(out, attr.to(out.dtype), self.weight[: attr.size(1)])
        if label is not None:
            known = (label >= 0) & (label < self.limits)
            index = torch.where(known, label + self.starts, self.weight.size(0))
            looked_up = gather(F.pad(self.weight, (0, 0, 0, 1)), index.flatten())
            if len(self.labels) > 1:
                looked_up = looked_up.unflatten(0, label.shape).sum(1)
            out = out + looked_up
        return out.expand(rows, -1)
