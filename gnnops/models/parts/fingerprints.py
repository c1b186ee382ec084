"""Graphs as counts of Weisfeiler-Leman colours, and how alike those are."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnnops._backends import native
from gnnops.data import Batch, Schema
from gnnops.ops.gram import sparse_gram
from gnnops.structure.labels import label_digests
from gnnops.wl.labelled import Labelled
from gnnops.wl.method import Method

_ROUNDS = 2
_BLOCK = 1 << 21  # the similarities that are held at once


def node_colours(batch: Batch, schema: Schema, rounds: int) -> Tensor:
    """[N, rounds + 1]: hashes, which do not depend on the other graphs."""
    labels = (one.cpu().contiguous().numpy() for one in label_digests(batch, schema))
    method = Method(Labelled(batch.graph.to("cpu"), *labels), native.Mode(False))
    found = [method.colours]
    for _ in range(rounds):
        method.advance()
        found.append(method.colours)
    return torch.from_numpy(np.stack(found, 1)).to(batch.graph.device)


class Learned(nn.Module):
    """What it has learned is in the buffers named in `learned`, whose shapes depend on the data."""

    learned: tuple[str, ...]

    def add_learned(self) -> None:
        for name in self.learned:
            self.register_buffer(name, torch.empty(0))
        self.register_load_state_dict_pre_hook(Learned._take_shapes)

    def _take_shapes(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        for name in (name for name in self.learned if prefix + name in state):
            device = getattr(self, name).device
            setattr(self, name, torch.empty_like(state[prefix + name], device=device))


class Fingerprints(Learned):
    """The colour counts of some graphs, after 0 to 2 rounds. Two graphs' similarity is Tanimoto's:
    the sum of the smaller counts over that of the larger, from 0 to 1."""

    learned: tuple[str, ...] = ("colours", "offsets", "graphs", "counts", "totals")
    colours: Tensor  # sorted
    offsets: Tensor  # where each colour's entries in `graphs` and `counts` start
    graphs: Tensor
    counts: Tensor
    totals: Tensor  # of each graph's counts

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.schema = schema
        self.add_learned()
        self.register_load_state_dict_post_hook(Fingerprints._require_sound)

    def colours_of(self, batch: Batch) -> Tensor:
        """[N, any], on the host."""
        return node_colours(batch, self.schema, _ROUNDS).cpu()

    def keep(self, batch: Batch) -> None:
        found, size, device = self.colours_of(batch), max(batch.num_graphs, 1), self.totals.device
        colours, numbers = np.unique(found.numpy().ravel(), return_inverse=True)
        owners = batch.batch.cpu().repeat_interleave(found.size(1))
        offsets, graphs, counts = _compressed(torch.from_numpy(numbers), owners, len(colours), size)
        self.colours, self.offsets = torch.from_numpy(colours).to(device), offsets.to(device)
        self.graphs, self.counts = graphs.int().to(device), counts.int().to(device)
        self.totals = (batch.ptr.diff() * found.size(1)).long().to(device)

    def similarities(self, colours: Tensor, owners: Tensor, graphs: int) -> Iterator[Tensor]:
        """Blocks of the rows of [graphs, kept graphs]. `owners` has the graph of each row of
        `colours`."""
        known, owners = self.colours.cpu(), owners.cpu().long()
        columns = torch.searchsorted(known, colours.contiguous())
        met = (F.pad(known, (0, 1))[columns] == colours) & (columns < len(known))
        rows = owners[:, None].expand_as(met)[met]
        offsets, *entries = _compressed(rows, columns[met], graphs, max(len(known), 1))
        own, theirs = owners.bincount(minlength=graphs) * colours.size(1), self.totals.cpu()
        kept = [self.offsets.cpu(), self.graphs.cpu().long(), self.counts.cpu().double()]
        for first in range(0, max(graphs, 1), step := max(_BLOCK // max(len(theirs), 1), 1)):
            block = [offsets[first : first + step + 1], entries[0], entries[1].double()]
            shared = sparse_gram(block, kept, len(theirs), True).float()
            either = (own[first : first + step, None].float() + theirs.float()).sub_(shared)
            yield shared.div_(either.clamp_(min=1))

    def similarities_of(self, batch: Batch) -> Iterator[Tensor]:
        return self.similarities(self.colours_of(batch), batch.batch, batch.num_graphs)

    def _require_sound(self, *_: Any) -> None:
        """The kernel trusts these, and they may come from a file."""
        if not self.totals.numel():
            return
        offsets, graphs, size = self.offsets.cpu(), self.graphs.cpu().long(), len(self.totals)
        sizes = offsets.diff(prepend=offsets.new_zeros(1))
        fits = (len(offsets), int(offsets[-1])) == (len(self.colours) + 1, len(graphs))
        fits = (
            fits and bool(sizes.min() >= 0) and not offsets[0] and len(self.counts) == len(graphs)
        )
        ordered = fits and (torch.repeat_interleave(sizes) * size + graphs).diff().gt(0).all()
        if not (ordered and ((graphs >= 0) & (graphs < size)).all()):
            raise RuntimeError("the colour counts are damaged")


def _compressed(rows: Tensor, columns: Tensor, height: int, width: int) -> list[Tensor]:
    """The offsets, columns and values of the matrix that counts these entries."""
    found = np.unique((rows * width + columns).numpy(), return_counts=True)
    keys, counts = map(torch.from_numpy, found)
    offsets = F.pad((keys // width).bincount(minlength=height).cumsum(0), (1, 0))
    return [offsets, keys % width, counts]
