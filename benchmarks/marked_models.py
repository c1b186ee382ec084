"""A training step of M_1 and of DropGNN, 4 layers of width 64, on 32 graphs."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import torch
import torch_geometric as pyg
from torch import Tensor, nn

import gnnops
from benchmarks import graphs, peers
from benchmarks.harness import Case, Contest, Settings, check_agreement, compiled
from benchmarks.marked import KINDS, copied_edges
from benchmarks.training import plain, product_flops, trainer


class PyGRuns(nn.Module):
    """The same function as `model`, on copies of the graph that are made before the timing."""

    def __init__(self, model: Any, batch: Any) -> None:
        super().__init__()
        self.model, self.propagate = plain(model), peers.Propagate("sum")
        self.x = batch.x[:, : len(model.node_encoder.weight)]  # unlabelled nodes have no column
        self.owner, self.graphs = batch.batch, batch.num_graphs
        runs, self.marks = batch.runs, None
        if hasattr(batch, "marks"):
            runs, marks = gnnops.runs.all_subsets(batch.graph, 1)
            self.marks = marks[:, None].float()
        self.index, self.node = copied_edges(runs), runs.node

    def forward(self, _: Any) -> Tensor:
        model, marks = self.model, self.marks
        x = torch.addmm(model.node_encoder.bias, self.x, model.node_encoder.weight)
        x = x.index_select(0, self.node)
        if marks is None:
            draws = torch.rand(len(x), 1, device=x.device)
            kept = (draws >= 2 / (1 + model.mean_size)).float()
            for conv in model.convs:
                x = conv.nn(x + self.propagate(x * kept, self.index))
            x = x.log1p() * kept
        else:
            x = torch.addmm(x, marks, model.mark)
            for conv in model.convs:
                marked = conv.from_marked(self.propagate(x * marks, self.index))
                x = conv.nn(x + self.propagate(x * (1 - marks), self.index) + marked)
            x = x.log1p()
        x = model.after_runs(pyg.utils.scatter(x, self.node, 0, len(self.x), "mean"))
        return model.head(pyg.nn.global_add_pool(x, self.owner, self.graphs))


def cases(settings: Settings) -> Iterator[Case]:
    for name, kind in product(["m1", "drop-gnn"], KINDS):
        yield Case(f"{name} step", f"{name} step {kind}", partial(contest, settings, name, kind))


def contest(settings: Settings, name: str, kind: str) -> Contest:
    data, device = graphs.sample(kind, settings, 32), settings.device
    model = gnnops.models.create(name, data, hidden=64, layers=4).to(device)
    loader = gnnops.data.Loader(model.prepare(data), 32)
    (batch,) = (batch.to(device) for batch in loader)
    train = partial(trainer, dtype=settings.dtype)
    twins = [PyGRuns(model, batch) for _ in range(2)]

    def our_batches() -> Iterator[Any]:
        return (batch.to(device) for batch in loader)

    def check() -> None:
        outputs = []
        for contender in (twins[0], model):
            torch.manual_seed(0)
            outputs.append(contender(batch))
        check_agreement("PyG", *outputs)

    return Contest(
        train(model, our_batches),
        {
            "PyG": train(twins[0], lambda: [batch]),
            "PyG compiled": train(twins[1], lambda: [batch], compiled(twins[1].forward)),
        },
        flops=product_flops(model, batch),
        check=check,
    )
