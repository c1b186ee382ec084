"""One epoch of a GIN of 5 layers and width 64, in batches of 32: loaded, or kept on the device."""

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch
import torch_geometric as pyg
from torch import Tensor, nn

import gnnops
from benchmarks import graphs
from benchmarks.harness import Case, Contest, Run, Settings, check_agreement
from benchmarks.training import plain, product_flops, replayer, shuffled, trainer


class PyGGIN(nn.Module):
    """The same function as `model`, on PyG's layers."""

    def __init__(self, model: gnnops.models.GIN) -> None:
        super().__init__()
        self.encoder, self.head = copy.deepcopy((model.node_encoder, model.head))
        self.convs = nn.ModuleList(pyg.nn.GINConv(nn.Identity()) for _ in model.convs)
        for theirs, ours in zip(self.convs, model.convs, strict=True):
            theirs.nn = plain(ours.nn)  # set afterwards, as PyG resets the weights that it is given

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor, graphs: int) -> Tensor:
        x = torch.addmm(self.encoder.bias, x, self.encoder.weight)
        for conv in self.convs:
            x = conv(x, edge_index)
        return self.head(pyg.nn.global_add_pool(x, batch, graphs))


def cases(settings: Settings) -> Iterator[Case]:
    yield Case("GIN epoch", "gin epoch molecules", partial(contest, settings, False))
    yield Case("GIN in eval mode", "gin eval molecules", partial(evaluation, settings))
    if settings.large:
        yield Case("GIN epoch, resident", "gin epoch resident", partial(contest, settings, True))


def contest(settings: Settings, resident: bool) -> Contest:
    """If `resident`, everyone has the same batches on the device, and shuffles only their order."""
    data, device = graphs.dataset("molecules", settings.data), settings.device
    items = [pyg.data.Data(x=one.x, edge_index=one.edge_index, y=one.y) for one in data]
    model = gnnops.models.create("gin", data, hidden=64, layers=5).to(device)
    twins = [PyGGIN(model).to(device) for _ in range(3)]
    train = partial(trainer, dtype=settings.dtype)

    def our_batches() -> Iterable[Any]:
        return (batch.to(device) for batch in gnnops.data.Loader(data, 32, not resident))

    def their_batches() -> Iterable[Any]:
        return (batch.to(device) for batch in pyg.loader.DataLoader(items, 32, not resident))

    def call(twin: Any, batch: Any) -> Tensor:
        return twin(batch.x, batch.edge_index, batch.batch, batch.num_graphs)

    def check() -> None:
        theirs = call(twins[0], pyg.data.Batch.from_data_list(items[:32]).to(device))
        check_agreement("PyG", theirs, model(data[:32].whole.to(device)))

    def peers(batches: Callable[[], Iterable[Any]]) -> dict[str, Run]:
        fast = torch.compile(twins[1], dynamic=True)
        return {
            "PyG": train(twins[0], batches, partial(call, twins[0])),
            "PyG compiled": train(twins[1], batches, partial(call, fast)),
        }

    if resident:
        ours, theirs = list(our_batches()), list(their_batches())
        replayed = replayer(twins[2], theirs, partial(call, twins[2]), settings.dtype)
        return Contest(
            replayer(model, ours, dtype=settings.dtype),
            peers(partial(shuffled, theirs)) | {"PyG replayed": replayed},
            check=check,
        )
    return Contest(
        train(model, our_batches),
        peers(their_batches),
        flops=sum(product_flops(model, batch) for batch in our_batches()),
        check=check,
    )


def evaluation(settings: Settings) -> Contest:
    """The whole data set in eval mode, in batches of 256."""
    data, device = graphs.dataset("molecules", settings.data), settings.device
    items = [pyg.data.Data(x=one.x, edge_index=one.edge_index) for one in data]
    model = gnnops.models.create("gin", data, hidden=64, layers=5).to(device).eval()
    twin = PyGGIN(model).to(device).eval()

    @torch.no_grad()
    def ours() -> Tensor:
        return torch.cat([model(batch.to(device)) for batch in gnnops.data.Loader(data, 256)])

    @torch.no_grad()
    def theirs() -> Tensor:
        batches = (batch.to(device) for batch in pyg.loader.DataLoader(items, 256))
        return torch.cat([twin(b.x, b.edge_index, b.batch, b.num_graphs) for b in batches])

    return Contest(ours, {"PyG": theirs})
