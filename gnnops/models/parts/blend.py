"""The option `blend`: kernel ridge regression on colour counts, mixed with a network's outputs.

On a few thousand molecules the two err in different ways, and the mix does better than either.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnops.data import Batch, Dataset
from gnnops.models.parts.fingerprints import Fingerprints, node_colours

_MOST_GRAPHS = 10_000  # whose similarities take 400 MB
_RIDGE, _TOLERANCE, _MOST_STEPS = 0.3, 1e-3, 200
_SHARPNESS = 50  # of the soft floor that makes a probability of an estimate near 0
_SHARES = 20


class Blend(Fingerprints):
    """It does nothing until it has learned."""

    learned = (*Fingerprints.learned, "weights", "centre", "share")
    weights: Tensor  # [kept graphs, outputs]
    centre: Tensor
    share: Tensor  # the kernel's, from 0 to 1

    def colours_of(self, batch: Batch) -> Tensor:
        """Of several label columns, also the colours from the first alone, such as the element."""
        fine = super().colours_of(batch)
        if len(self.schema.node_vocabularies) < 2:
            return fine
        coarse = batch.extended(
            node_label=self._first(batch, "node"), edge_label=self._first(batch, "edge")
        )
        return torch.cat([fine, ~node_colours(coarse, self.schema, fine.size(1) - 1).cpu()], 1)

    def _first(self, batch: Batch, level: str) -> Tensor | None:
        start, vocabularies, _ = self.schema.features(level)
        if (codes := getattr(batch, f"{level}_label")) is not None or not vocabularies:
            return codes if codes is None else codes[:, :1]
        one_hot = getattr(batch, f"{level}_attr")[:, start : start + len(vocabularies[0])]
        return one_hot.argmax(1, keepdim=True)

    def forget(self) -> None:
        for name in self.learned:
            setattr(self, name, torch.empty(0, device=self.share.device))

    def learn(self, data: Dataset, train: Tensor) -> None:
        """Of many graphs it takes a sample, with the rare classes whole."""
        y, classes = data.whole.y[train], self.schema.classes
        chosen, rates = _sampled(y if classes else torch.zeros_like(train))
        y = F.one_hot(y, self.schema.outputs).float() if classes else y.float()
        batch, centre = data[train[chosen]].whole, y.nanmean(0).nan_to_num()
        self.keep(batch)
        kernel = torch.empty(len(chosen), len(chosen))
        done = 0
        for block in self.similarities_of(batch):
            kernel[done : (done := done + len(block))] = block
        weights = _solved(kernel, _RIDGE * rates[:, None], y[chosen] - centre)
        self.weights, self.centre = weights.to(self.totals.device), centre.to(self.totals.device)

    def choose_share(self, outputs: Tensor, estimates: Tensor, loss: Callable[..., Tensor]) -> None:
        """From the validation graphs' outputs. As they are few, it takes the share nearest to the
        usual one whose `loss` is within their noise of the least. If that is 0, it forgets all."""
        shares = torch.linspace(0, 1, _SHARES + 1, device=outputs.device)
        losses = torch.stack([loss(self.mixed(outputs, estimates, share)) for share in shares])
        worse = losses > losses.min() + losses.min().abs() / len(outputs) ** 0.5
        usual = 0.25 if self.schema.target_kind == "regression" else 0.7
        self.share = shares[((shares - usual).abs() + worse).argmin()][None].clone()
        if not self.share:
            self.forget()

    def estimates(self, colours: Tensor, owners: Tensor, graphs: int) -> Tensor:
        """The kernel's own outputs: values, or the logarithms of probabilities or of odds."""
        weights, blocks = self.weights.cpu().float(), self.similarities(colours, owners, graphs)
        found = torch.cat([block @ weights for block in blocks]) + self.centre.cpu().float()
        if self.schema.target_kind == "regression":
            return found
        logs = [F.softplus(one.clamp(min=-1), _SHARPNESS).log() for one in (found, 1 - found)]
        return logs[0].log_softmax(1) if self.schema.classes else logs[0] - logs[1]

    def estimates_of(self, batch: Batch) -> Tensor:
        return self.estimates(self.colours_of(batch), batch.batch, batch.num_graphs)

    def mixed(self, outputs: Tensor, estimates: Tensor, share: Tensor) -> Tensor:
        """The weighted mean of the values, or of the probabilities."""
        estimates, share = estimates.to(outputs), share.to(outputs)
        if self.schema.target_kind == "regression":
            return outputs.lerp(estimates, share)

        def mean(log: Callable[[Tensor], Tensor]) -> Tensor:
            return torch.logaddexp(log(outputs) + (-share).log1p(), log(estimates) + share.log())

        if self.schema.classes:
            return mean(lambda scores: scores.log_softmax(1))
        return mean(F.logsigmoid) - mean(lambda scores: F.logsigmoid(-scores))

    def forward(self, outputs: Tensor, batch: Batch) -> Tensor:
        if self.training or not self.share.numel():
            return outputs
        return self.mixed(outputs, self.estimates_of(batch), self.share)


def _sampled(classes: Tensor) -> tuple[Tensor, Tensor]:
    """Positions, and the share of its class that is taken for each."""
    counts, room = classes.bincount(), _MOST_GRAPHS
    taken = counts.clone()
    for done, code in enumerate(counts.argsort(stable=True).tolist()):
        taken[code] = min(int(counts[code]), room // (len(counts) - done))
        room -= int(taken[code])
    order = torch.randperm(len(classes), generator=torch.Generator().manual_seed(0))
    members = order[classes[order].argsort(stable=True)].split(counts.tolist())
    chosen = torch.cat([own[:n] for own, n in zip(members, taken.tolist(), strict=True)])
    return chosen, (taken / counts)[classes[chosen]]


def _solved(kernel: Tensor, ridge: Tensor, y: Tensor) -> Tensor:
    """(kernel + ridge)⁻¹ y for each column on its known rows, by conjugate gradients."""
    known, rest = ~y.isnan(), y.nan_to_num()
    x, direction, size = torch.zeros_like(rest), rest, rest.square().sum(0)
    enough = _TOLERANCE**2 * size
    for _ in range(_MOST_STEPS):
        if not (going := size > enough).any():
            break
        image = (kernel @ direction + ridge * direction) * known
        step = (size / (direction * image).sum(0)).where(going, 0)
        x, rest, before = x + step * direction, rest - step * image, size
        size = rest.square().sum(0)
        direction = rest + (size / before).where(going, 0) * direction
    return x
