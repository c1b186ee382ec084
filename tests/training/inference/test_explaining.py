import json

import networkx as nx
import pytest
import torch
from rdkit import Chem

import gnnops
from gnnops import models, training
from gnnops.cli import main
from tests import molecules
from tests.models.suite import labelled_graphs
from tests.training.store.stored import SMALLER

FRAME, NEW = molecules.frame(200), molecules.frame(40, seed=1)[1::2]
GROUP = Chem.MolFromSmarts("C[N+](=O)[O-]")


def trained(target, **options):
    data = gnnops.data.load(FRAME, targets=target)
    torch.manual_seed(0)
    model = models.create("gsn+", data, hidden=16, layers=2, **options)
    training.fit(model, data, training.random_split(data), epochs=12)
    return model


@pytest.mark.parametrize(
    ("target", "output", "blend"),
    [("value", 0, False), ("active", 1, False), ("active", "1", True)],
)
def test_the_top_atom_lies_in_the_planted_group(target, output, blend):
    weights = training.explain(trained(target, blend=blend), NEW, output)
    groups = (Chem.MolFromSmiles(smiles).GetSubstructMatch(GROUP) for smiles in NEW.smiles)
    assert sum(int(own.argmax()) in group for own, group in zip(weights, groups, strict=True)) >= 18


def test_the_weights_add_up_to_the_change_of_the_output():
    model = trained("value")
    data = gnnops.data.load(NEW, like=model.schema)
    totals = torch.stack([own.sum() for own in training.explain(model, data, steps=64)])
    whole = training.predict(model, data)
    with torch.no_grad():
        for part in (model.node_encoder, model.edge_encoder, model.encodings):
            for parameter in part.parameters():
                parameter.zero_()
    torch.testing.assert_close(
        totals, (whole - training.predict(model, data))[:, 0], atol=0.1, rtol=0
    )


@pytest.mark.parametrize("name", models.NAMES)
def test_every_network_is_explained_and_left_alone(name):
    data = gnnops.data.load(labelled_graphs([5, 4, 6]))
    model = models.create(name, data, **{"hidden": 8, "layers": 2} | SMALLER.get(name, {}))
    before = set(vars(model))
    weights = training.explain(model, data, steps=2)
    assert list(map(len, weights)) == [5, 4, 6] and torch.cat(weights).isfinite().all()
    assert torch.cat(weights).any()
    assert set(vars(model)) == before and all(one.grad is None for one in model.parameters())


def test_the_command_gives_and_draws_the_weights(tmp_path, capsys):
    training.save(model := trained("active"), saved := tmp_path / "model")
    (new := tmp_path / "new.csv").write_text("smiles\nC1C\n[H]OCC[N+](=O)[O-]\n")
    assert main(["predict", str(saved), str(new), "--json", "--draw", str(tmp_path / "why")]) == 0
    found = json.loads(capsys.readouterr().out)
    (expected,) = training.explain(model, "OCC[N+](=O)[O-]", model.positive)
    assert [row[found["columns"].index("weights")] for row in found["rows"]] == [
        None,
        pytest.approx(expected.tolist(), rel=1e-3, abs=1e-5),
    ]
    assert [path.name for path in (tmp_path / "why").iterdir()] == ["2.png"]
    assert main(["predict", str(saved), "CCO", "--explain", "--target", "maybe"]) == 1
    assert "no output 'maybe'; it has 0, 1" in capsys.readouterr().err


def test_other_graphs_are_drawn_in_their_weights_colours():
    data = gnnops.data.load([nx.path_graph(3)])
    figure = training.draw_explanation(data, 0, [-2, 0, 1])
    (red, _, blue, _) = figure.axes[0].collections[0].get_facecolors().T
    assert blue[0] > red[0] and red[2] > blue[2]
    with pytest.raises(ValueError, match="3 nodes"):
        training.draw_explanation(data, 0, [1, 2])


def test_a_note_names_the_class_that_is_explained():
    model = models.create("gin", gnnops.data.load(FRAME[:6], targets="active"), hidden=4)
    model.positive = 0
    for target, name in ((True, "p(0)"), ("1", "p(1)")):
        notes = training.predictions(model, "CCO", explain=target).notes
        assert any(f"raises {name};" in note for note in notes)
