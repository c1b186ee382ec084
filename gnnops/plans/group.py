"""`AutomorphismGroup`: a template's symmetries, and a basis that decouples convolution."""

from itertools import pairwise, product
from typing import Any

import torch
from torch import Tensor

from gnnops._movable import Movable
from gnnops.plans.pattern import Pattern
from gnnops.plans.template import Template

LARGEST_ORDER = 1024


def automorphisms(template: Template) -> Tensor:
    """[|G|, m] int64, in lexicographic order."""
    elements = torch.arange(len(template))[None]
    for link in template.chain:
        elements = elements[:, torch.tensor(list(link.values()))].flatten(0, 1)
    return elements.unique(dim=0)


class AutomorphismGroup(Movable):
    """The permutations of a template's nodes that keep its edges and every "label".

    Nodes are numbered in the template's own order, and (a∘b)[i] = a[b[i]].

    Attributes:
        permutations: [|G|, m] int64, in lexicographic order, so the identity is first.
        table: [|G|, |G|] int64: the row number of a∘b.
        inverse: [|G|] int64: the row number of each inverse.
        generators: int64 row numbers of permutations that generate the group.
    """

    _constants = ("work",)

    def __init__(self, template: Any) -> None:
        template = Template.of(template)
        if template.symmetries > LARGEST_ORDER:
            raise ValueError(
                f"the template's automorphism group has order {template.symmetries:,}, but the "
                f"most to convolve over is {LARGEST_ORDER:,}; labels would make it smaller"
            )
        self.permutations = automorphisms(template)

        # A symmetry is known by the images of the few nodes at which the chain branches.
        base = [v for v, link in zip(template.order, template.chain, strict=True) if len(link) > 1]
        digits = len(template) ** torch.arange(len(base))
        keys, rows = (self.permutations[:, base] * digits).sum(1).sort()

        def numbers(images: Tensor) -> Tensor:
            return rows[torch.searchsorted(keys, (images * digits).sum(-1))]

        self.table = numbers(self.permutations[:, self.permutations[:, base]])
        self.inverse = self.table.argmin(1)
        generators = torch.tensor(template.generators, dtype=torch.long).view(-1, len(template))
        self.generators = numbers(generators[:, base])
        self.basis, self.coefficients, self.blocks = _decouple(self.table[:, self.inverse])
        self.work = int((self.blocks.by_output[0] >= 0).sum())

    def __len__(self) -> int:
        return self.permutations.size(0)

    @property
    def order(self) -> int:
        return self.permutations.size(0)

    @property
    def orbits(self) -> list[list[int]]:
        """The sets of nodes that symmetries exchange."""
        found = {tuple(column.unique().tolist()) for column in self.permutations.T}
        return sorted(map(list, found))

    def pattern(self, support: Tensor) -> Pattern:
        """Convolution over these row numbers, one block for each."""
        sources, targets = self.table[:, self.inverse[support]], self.table[:, support]
        rows, weights = (torch.arange(size, device=sources.device) for size in sources.shape)
        tables = (sources, weights), (targets, weights), (sources.T, rows)
        return Pattern(*(torch.stack([a, b.expand_as(a)]).int() for a, b in tables))

    def __repr__(self) -> str:
        return f"AutomorphismGroup(order={self.order}, nodes={self.permutations.size(1)})"


def _decouple(quotients: Tensor) -> tuple[Tensor, Tensor, Pattern]:
    """An orthonormal basis in which every convolution is block-diagonal.

    `quotients[u, v]` is u∘v⁻¹. Any matrix f[quotients] commutes with convolution, so a random
    symmetric one's eigenspaces are invariant, and another maps equivalent eigenspaces onto each
    other. Those then share their weights.

    Returns the basis as rows, the coefficients [weights, |G|] that make the blocks' weights from a
    filter, and the pattern of the blocks.
    """
    size, generator = len(quotients), torch.Generator().manual_seed(0)
    first, second = torch.randn(2, size, generator=generator, dtype=torch.float64)[:, quotients]
    values, vectors = torch.linalg.eigh(first + first.T)
    edges = [0, *((values.diff() > 1e-8).nonzero().flatten() + 1).tolist(), size]

    kinds: list[tuple[Tensor, int]] = []  # a space of each kind, and the number of its first weight
    spaces, coefficients, entries, weights = [], [], [], 0
    for begin, end in pairwise(edges):
        space, dimension = vectors[:, begin:end], end - begin
        mapped = second @ space
        for model, offset in kinds:  # noqa: B007
            if (link := model.T @ mapped).norm() > 1e-6:  # a multiple of an orthogonal matrix
                space = space @ link.T / link[0].norm()
                break
        else:
            offset, weights = weights, weights + dimension**2
            kinds.append((space, offset))
            coefficients.append(torch.einsum("ua,uvb->abv", space, space[quotients]).flatten(0, 1))
        spaces.append(space)
        pairs = product(range(dimension), repeat=2)
        entries += [(begin + a, begin + b, offset + a * dimension + b) for a, b in pairs]
    basis = torch.cat(spaces, 1).T.contiguous()
    return basis, torch.cat(coefficients), Pattern.of(entries, (size, size, weights))
