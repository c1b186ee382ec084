"""What a user does on a GPU. `test_pretend.py` runs this file with the pretend card."""

import json
from functools import partial

import networkx as nx
import pytest
import torch

import gnnops
from gnnops import diagnostics
from gnnops._backends import MISSING
from gnnops._movable import sent
from gnnops.cli import main
from gnnops.ops import embed
from gnnops.training import Split
from gnnops.training.loop import PRECISIONS
from tests.models.suite import labelled_graphs
from tests.pretend.steps import in_a_step

SMALL = {"hidden": 4, "layers": 2}
DATA = gnnops.data.load(labelled_graphs((5, 4, 6, 5, 3, 4, 5, 4)))
SPLIT = Split([0, 1, 2, 3], [4, 5], [6, 7])
NAMES = gnnops.models.NAMES


def new(name, data=DATA, **options):
    torch.manual_seed(0)
    return gnnops.models.create(name, data, **SMALL | options)


def fitted(model, **options):
    return gnnops.training.fit(model, DATA, SPLIT, epochs=1, batch_size=2, **options)


def test_the_card_follows_the_rules_of_cuda(card):
    x = torch.ones(3).cuda()
    assert (x.sum().item(), card.copies.total(), card.waits.total()) == (3, 1, 2)
    for refused in (
        lambda: x + torch.ones(3),
        lambda: torch.ones(3)[x.long()],
        lambda: x.bool().scatter_reduce(0, x.long(), x.bool(), "amax"),
        lambda: x.long() @ x.long(),
    ):
        with pytest.raises(RuntimeError, match=r"same device|CUDA has no"):
            refused()


def test_tensors_that_are_sent_together_can_be_changed_apart():
    kept, changed = sent((torch.ones(2), torch.ones(3)), torch.device("cuda"))
    weight = torch.ones(2, device="cuda", requires_grad=True)
    loss = (weight * kept).sum()
    changed.add_(1)
    loss.backward()
    assert weight.grad.tolist() == [1, 1]


@pytest.mark.parametrize("name", NAMES)
def test_a_step_makes_one_copy_and_never_waits(name, card):
    copies, waits = in_a_step(
        partial(fitted, new(name).cuda()), card.copies, card.waits, finish=True
    )
    assert copies.total() == 1, copies
    assert not waits


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("precision", PRECISIONS[1:])
def test_mixed_precision(name, precision):
    model, batch = new(name).cuda(), next(iter(gnnops.data.Loader(new(name).prepare(DATA), 4)))
    with torch.autocast("cuda", getattr(torch, precision)):
        out = model(batch.to("cuda"))
    out.float().sum().backward()
    assert any(one.grad is not None for one in model.parameters())
    assert out.isfinite().all()


@pytest.mark.parametrize(
    "options",
    [{}, {"optimizer": "muon"}, {"clip": 0.1}, {"consistency": 0.1}, {"precision": "bfloat16"}],
    ids=str,
)
def test_training_gives_what_the_host_gives(options, card):
    found = []
    waits = in_a_step(
        lambda: found.append(fitted(new("gin").cuda(), **options)), card.waits, finish=True
    )
    assert not waits[0]
    tolerance = 0.05 if "precision" in options else 1e-4
    assert found[0].history[0].loss == pytest.approx(
        fitted(new("gin"), **options).history[0].loss, rel=tolerance
    )


def test_a_large_table_of_labels_gets_its_gradient_by_sorting(monkeypatch):
    monkeypatch.setattr(embed, "_MOST_READS", 0)
    ours, theirs = new("gin").cuda(), new("gin")
    for model in (ours, theirs):
        model(DATA.whole.to(model.device)).square().sum().backward()
    torch.testing.assert_close(ours.node_encoder.weight.grad.cpu(), theirs.node_encoder.weight.grad)


@pytest.fixture(scope="module")
def one_graph():
    graph = nx.circular_ladder_graph(10)
    for number, node in graph.nodes.items():
        node.update(y=number % 2, x=[number / 20])
    return gnnops.data.load_graph(graph)


@pytest.mark.parametrize("task", ["node", "link"])
@pytest.mark.parametrize("name", NAMES)
def test_node_and_link_tasks(name, task, one_graph):
    """A network works on the card wherever it does on the host."""
    run = partial(gnnops.training.compare, name, one_graph, task=task, epochs=1, **SMALL)
    try:
        assert not run(device="cuda", progress=False).problems
    except ValueError as error:
        with pytest.raises(ValueError) as on_host:
            run(device="cpu", progress=False)
        assert str(on_host.value) == str(error)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_run_resumes(precision, tmp_path):
    run = partial(gnnops.training.fit, data=DATA, split=SPLIT, epochs=2, precision=precision)
    whole = run(new("gin").cuda())
    run(new("gin").cuda(), checkpoint=tmp_path, on_epoch=lambda _: True)
    assert run(new("gin").cuda(), checkpoint=tmp_path).history == whole.history


@pytest.mark.parametrize("name", NAMES)
def test_a_model_is_saved_from_the_card_and_loaded_onto_it(name, tmp_path):
    gnnops.training.save(new(name).cuda(), tmp_path / "model")
    model = gnnops.training.load(tmp_path / "model", "cuda")
    assert model.device.type == "cuda"
    torch.testing.assert_close(
        {key: one.cpu() for key, one in model.state_dict().items()}, dict(new(name).state_dict())
    )


TRAIN = ["train", "motifs", "--epochs", "1", "--hidden", "4", "--layers", "2", "--json"]


def test_the_command_trains_resumes_and_predicts(card, tmp_path, capsys):
    train = [*TRAIN, "--batch-size", "128", "--out", str(tmp_path)]
    assert (main(train), main(train)) == (0, 0)
    first, second = capsys.readouterr().out.splitlines()
    assert first == second
    before = card.copies.total()
    assert main(["predict", str(tmp_path), "motifs", "--json"]) == 0
    assert card.copies.total() > before > 0


def test_the_command_trains_on_the_cpu_if_the_card_has_no_kernels(card, monkeypatch, capsys):
    monkeypatch.setitem(MISSING, "cuda", "gnnops was built without CUDA")
    assert main([*TRAIN, "--model", "gin"]) == 0
    assert "note: using the CPU, as gnnops was built without CUDA" in capsys.readouterr().err
    assert not card.copies
    assert main([*TRAIN, "--device", "cuda"]) == 1
    assert "built without CUDA" in capsys.readouterr().err


def test_the_command_trains_on_the_cpu_if_the_kernels_fail_there(card, monkeypatch, capsys):
    def refuse(op, *_):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(card, "compute", refuse)
    assert main([*TRAIN, "--model", "gin"]) == 0
    assert "no kernel image" in capsys.readouterr().err


def test_the_check_finds_a_card_that_computes_wrongly(card, monkeypatch, capsys):
    assert main(["info", "--check", "--json"]) == 0
    assert set(json.loads(capsys.readouterr().out)["checks"]) == {"cpu", "cuda:0"}

    def skewed(op, name, *rest, right=card.compute):
        return right(op, name, *rest) * 1.01 if name == "tuple_matmul" else right(op, name, *rest)

    monkeypatch.setattr(card, "compute", skewed)
    problems = diagnostics.report(check=True)["problems"]
    assert {problem.partition(" is off")[0] for problem in problems} == {"tuple_matmul on cuda:0"}
