"""Group convolution, the search for paths and cycles, and a training step of Autobahn."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import product

import networkx as nx
import torch
import torch.nn.functional as F
from torch import Tensor

import gnnops
from benchmarks import graphs
from benchmarks.harness import Case, Contest, Settings, check_agreement, forward_backward
from benchmarks.training import patched, plain, product_flops, trainer
from gnnops.plans.graph import Plan
from gnnops.structure import Search, Shape

TEMPLATES = {
    **{
        name: name
        for name in ("cycle3", "cycle4", "cycle5", "cycle6", "cycle8", "star4", "clique4")
    },
    "prism": nx.circular_ladder_graph(3),
    "cube": nx.cubical_graph(),
}
ROWS, LARGE_ROWS = 12_000, 1_200_000  # neurons × embeddings


def cases(settings: Settings) -> Iterator[Case]:
    widths = [width for width in settings.widths if width >= 32]
    for (name, template), width in product(TEMPLATES.items(), widths):
        shape = Shape(template)
        group = "full support, order " + ("10 or more" if len(shape.group) >= 10 else "below 10")
        yield Case(
            group, f"group_conv full {name} {width}", partial(conv, settings, shape, None, width)
        )
        if settings.large:
            build = partial(conv, settings, shape, None, width, int(LARGE_ROWS * settings.large))
            yield Case(f"{group}, large", f"group_conv large {name} {width}", build)
        support = shape.support or [0, *shape.group.generators[:2].tolist()]
        yield Case(
            "small support",
            f"group_conv small {name} {width}",
            partial(conv, settings, shape, support, width),
        )
    for length, width in product((3, 6), widths):
        yield Case(
            "small support",
            f"group_conv small path{length} {width}",
            partial(along_path, settings, length, width),
        )
    yield Case("paths and cycles", "search zinc", partial(search, settings))
    for width in (32, 128):
        yield Case("Autobahn step", f"autobahn step {width}", partial(step, settings, width))
    if settings.large:
        yield Case(
            "Autobahn step, prepared", "autobahn prepared 32", partial(step, settings, 32, True)
        )


def conv1d(x: Tensor, weight: Tensor, circular: bool) -> Tensor:
    """Along x [S, length, C], left channels-last, which is the convolution library's best form."""
    if circular:
        x = torch.cat([x[:, -1:], x, x[:, :1]], 1)
    kernel = weight.permute(2, 1, 0)[:, :, None]
    return F.conv2d(x[:, None].permute(0, 3, 1, 2), kernel, padding=(0, int(not circular)))[
        :, :, 0
    ].mT


def matrix_forms(x: Tensor, weight: Tensor, sources: Tensor, gather: bool) -> dict:
    """`sources` [Q, taps] has the input position behind each tap, or Q where there is none."""
    size, taps = sources.shape
    layout = sources.new_full((size + 1, size), taps)
    outputs, blocks = (torch.arange(count, device=x.device) for count in sources.shape)
    layout[sources, outputs[:, None]] = blocks

    def dense() -> Tensor:
        blocks = F.pad(weight, (0, 0, 0, 0, 0, 1)).index_select(0, layout[:size].flatten())
        matrix = blocks.unflatten(0, (size, size)).transpose(1, 2).reshape(x[0].numel(), -1)
        return (x.flatten(1) @ matrix).view_as(x)

    def gathered() -> Tensor:
        rows = F.pad(x, (0, 0, 0, 1)) if padded else x
        return rows.index_select(1, sources.flatten()).view(len(x), size, -1) @ weight.flatten(0, 1)

    padded = bool((sources == size).any())
    return {"dense matrix": dense} | ({"gather and matmul": gathered} if gather else {})


def conv(
    settings: Settings, shape: Shape, support: list[int] | None, width: int, count: int = ROWS
) -> Contest:
    group = shape.group.to(settings.device)
    size, rows = len(group), support or list(range(len(group)))
    x, weight = settings.randn(count // size, size, width), settings.randn(len(rows), width, width)
    upstream = torch.randn_like(x)
    run = partial(forward_backward, inputs=[x, weight], upstream=upstream)
    ours = run(lambda: gnnops.group_conv(x, weight, group, support))
    forms = matrix_forms(x, weight, group.table[:, group.inverse[rows]], support is not None)
    peers = {name: run(form) for name, form in forms.items()}
    blocks = group.work if support is None else size * len(rows)
    contest = Contest(ours, peers, flops=6 * len(x) * blocks * width**2)
    if support is None or not shape.is_cycle:
        return contest

    # The two directions round the cycle, each in the order of the support's first step.
    ring = [0]
    while len(ring) < size // 2:
        ring.append(int(group.table[ring[-1], support[2]]))
    order = torch.tensor(ring, device=x.device)
    order = torch.cat([order, group.table[min(set(range(size)) - set(ring)), order]])

    def laid(tensor: Tensor) -> Tensor:
        return tensor.detach()[:, order].view(-1, size // 2, width)

    rings = laid(x).requires_grad_()
    circular = forward_backward(
        lambda: conv1d(rings, weight.flip(0), True), [rings, weight], laid(upstream)
    )

    def check() -> None:
        out, (grad_x, grad_weight) = expected = ours()
        check_agreement("conv1d", circular(), (laid(out), laid(grad_x), grad_weight))
        for name in forms:
            check_agreement(name, peers[name](), expected)

    contest.peers, contest.check = peers | {"circular conv1d": circular}, check
    return contest


def along_path(settings: Settings, length: int, width: int) -> Contest:
    layer = gnnops.nn.PathConv(length, width).to(settings.device, settings.dtype)
    x = settings.randn(ROWS // length, length, width)
    sources = (
        torch.arange(length, device=x.device)[:, None] + torch.arange(-1, 2, device=x.device)
    ) % (length + 1)
    run = partial(forward_backward, inputs=[x, layer.weight], upstream=torch.randn_like(x))
    forms = matrix_forms(x, layer.weight, sources, True) | {
        "conv1d": lambda: conv1d(x, layer.weight, False)
    }
    flops = 6 * len(x) * (3 * length - 2) * width**2
    return Contest(
        run(lambda: layer(x)), {name: run(form) for name, form in forms.items()}, flops=flops
    )


def search(settings: Settings) -> Contest:
    data = graphs.sample("zinc", settings, 2000)
    molecules = [nx.Graph(one.edge_index.T.tolist()) for one in data]
    names = "path3", "path4", "path5", "path6", "cycle5", "cycle6"
    templates, graph = [Shape(name).template for name in names], data.whole.graph

    def ours() -> Tensor:
        host = Search(graph)
        return torch.tensor([len(host.find(template).nodes) for template in templates])

    def theirs() -> Tensor:
        found: dict[str, list] = {name: [] for name in names}
        for molecule in molecules:
            for start in molecule:
                later = {node for node in molecule if node > start}
                for path in nx.all_simple_paths(molecule, start, later, cutoff=5):
                    found.get(f"path{len(path)}", []).append(path)
            for cycle in nx.simple_cycles(molecule, 6):
                found.get(f"cycle{len(cycle)}", []).append(cycle)
        return torch.tensor(list(map(len, found.values())))

    return Contest(ours, {"NetworkX": theirs})


def step(settings: Settings, width: int, prepared: bool = False) -> Contest:
    """Ours finds the neurons in each step, unless `prepared`. The plain model never does."""
    data = graphs.sample("zinc", settings, 32 if width < 100 else 8)
    data = data.with_field("y", torch.zeros(len(data), dtype=torch.long), "graph")
    model = gnnops.models.create("autobahn", data, hidden=width).to(settings.device)
    raw = data.whole.to(settings.device)
    train = partial(trainer, dtype=settings.dtype)
    batch, twin = model.prepare_batch(raw), plain(model)

    @cache
    def indices(plan: Plan) -> tuple[Tensor, Tensor, Tensor]:
        degree = plan.in_degree()
        return (
            plan.in_sources.long(),
            torch.repeat_interleave(degree.long()),
            degree.clamp(min=1)[:, None],
        )

    def reduce_over(x: Tensor, plan: Plan, reduce: str = "sum") -> Tensor:
        sources, targets, degree = indices(plan)
        if reduce == "mean":  # narrowing: each slot has one node
            return x.new_zeros(len(degree), x.size(1)).index_add_(0, plan.out_targets, x) / degree
        if len(sources) == len(degree):  # promotion
            return x.index_select(0, sources)
        return x.new_zeros(len(degree), x.size(1)).index_add_(
            0, targets, x.index_select(0, sources)
        )

    def group_conv(
        x: Tensor, weight: Tensor, group: gnnops.AutomorphismGroup, support: list[int]
    ) -> Tensor:
        return matrix_forms(x, weight, group.table[:, group.inverse[support]], True)[
            "gather and matmul"
        ]()

    paths = "gnnops.nn.autobahn.group_conv", "gnnops.nn.autobahn.gathered_matmul"
    theirs = {
        paths[0]: group_conv,
        paths[1]: lambda x, weight, _: conv1d(x, weight, False),
        "gnnops.structure.neurons.reduce_over": reduce_over,
    }
    return Contest(
        train(model, lambda: [batch if prepared else raw]),
        {"PyTorch": patched(train(twin, lambda: [batch]), theirs)},
        flops=product_flops(model, batch),
        check=lambda: check_agreement(
            "PyTorch", patched(lambda: twin(batch), theirs)(), model(batch)
        ),
    )
