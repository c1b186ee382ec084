import copy

import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops import models, training
from gnnops.data import generators
from gnnops.training import muon

DATA = generators.motifs(60)
SPLIT = training.random_split(DATA)


@pytest.mark.parametrize("shape", [(16, 16), (24, 8), (8, 40)])
def test_updates_are_the_quintic_of_the_singular_values(shape):
    matrices = torch.randn(3, *shape, dtype=torch.float64)
    left, values, right = torch.linalg.svd(matrices, full_matrices=False)
    values = values / (values.norm(dim=1, keepdim=True) + 1e-7)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    assert_close(muon.orthogonalised(matrices), left * values[:, None] @ right)


def test_steps_agree_with_pytorchs_optimisers():
    """Up to the bfloat16 in which theirs iterates."""
    ours = [torch.randn(*shape, requires_grad=True) for shape in [(16, 8), (16, 8), (8, 8), (5,)]]
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    optimizers = [
        muon.Muon(ours, ours[:3], 0.003, 0.1),
        torch.optim.Muon(theirs[:3], 0.02, 0.1),
        torch.optim.Adam(theirs[3:], 0.003, (0.9, 0.99)),
    ]
    for _ in range(5):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for own, other, first in zip(ours, theirs, start, strict=True):
        assert (own - other).norm() < 0.05 * (other - first).norm()


def test_inputs_and_outputs_are_left_to_adam():
    model = models.create("gsn+", generators.csl(1), hidden=16, layers=2)
    chosen = set(map(id, muon.hidden_matrices(model)))
    names = [name for name, one in model.named_parameters() if id(one) in chosen]
    assert len(names) == 6 and all(name.startswith(("mlps", "head.0")) for name in names)


def test_the_rate_warms_up_and_falls_linearly(monkeypatch):
    rates = []
    monkeypatch.setattr(muon.Muon, "step", lambda self: rates.append(self.param_groups[1]["lr"]))
    model = models.create("gin", DATA, hidden=8, layers=1)
    training.fit(model, DATA, SPLIT, optimizer="muon", epochs=25, batch_size=12, progress=False)
    middles = (torch.arange(100) + 0.5) / 100
    assert_close(torch.tensor(rates), 0.02 * torch.minimum(middles / 0.03, (1 - middles) / 0.97))


def test_a_stopped_run_goes_on_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("gnnops.training.loop._CHECKPOINT_SECONDS", 0)

    def run(**options):
        torch.manual_seed(0)
        model = models.create("gsn+", DATA, hidden=8, layers=2)
        return training.fit(model, DATA, SPLIT, epochs=4, **options).history, model.state_dict()

    run(checkpoint=tmp_path, on_epoch=lambda epoch: epoch.number == 2)
    (resumed, weights), (whole, expected) = run(checkpoint=tmp_path), run()
    assert resumed == whole
    assert_close(weights, expected, rtol=0, atol=0)
    with pytest.raises(ValueError, match="holds a run with"):
        run(checkpoint=tmp_path, optimizer="adamw")


def test_defaults_follow_the_model_the_optimiser_and_the_metric():
    data = DATA.with_schema(classes=None, outputs=1).with_field("y", DATA.y[:, None] * 1.0, "graph")
    names = ["gsn+", "gsn+:optimizer=adamw", "gin", "gin:optimizer=muon:lr=0.002"]
    found = training.compare(names, data, epochs=1, hidden=8, layers=1, metric="rmse")
    keys = "optimizer", "lr", "weight_decay", "scheduler", "loss"
    assert [[row.options[key] for key in keys] for row in found.models] == [
        ["muon", 0.003, 0.1, "linear", "squared"],
        ["adamw", 0.001, 0, "cosine", "squared"],
        ["muon", 0.003, 0.1, "linear", "squared"],
        ["muon", 0.002, 0.1, "linear", "squared"],
    ]
    (row,) = training.compare("gin", DATA, epochs=1, hidden=8, layers=1).models
    assert [row.options[key] for key in keys] == [None, 0.001, 0, "cosine", None]


def test_fit_and_compare_train_alike():
    (row,) = training.compare("gsn+", DATA, split=[SPLIT], epochs=2, hidden=8).models
    torch.manual_seed(0)
    result = training.fit(models.create("gsn+", DATA, hidden=8), DATA, SPLIT, epochs=2)
    assert [one["loss"] for one in row.runs[0].details["history"]] == [
        e.loss for e in result.history
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "sgd"}, "optimizer must be one of adamw, muon"),
        ({"loss": "squared"}, "for regression"),
        ({"optimizer": "muon", "scheduler": torch.optim.lr_scheduler.LinearLR}, "adamw"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        training.fit(gnnops.models.create("gin", DATA), DATA, SPLIT, **options)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("loss", [torch.nn.CrossEntropyLoss(label_smoothing=share) for share in (0.0, 0.9)]),
        (
            "optimizer",
            [lambda p: torch.optim.SGD(p, lr=0.1), lambda p: torch.optim.Adam(p, lr=0.1)],
        ),
        ("optimizer", [lambda p, lr=lr: torch.optim.SGD(p, lr=lr) for lr in (0.1, 0.2)]),
    ],
)
def test_a_run_with_other_code_is_not_taken_for_the_stored_one(name, values, tmp_path):
    options = {"epochs": 1, "hidden": 4, "layers": 1, "folder": tmp_path}
    for _ in range(2):
        training.compare("gin", DATA, **options, **{name: values[0]})
    with pytest.raises(ValueError, match=f"holds a run with {name}"):
        training.compare("gin", DATA, **options, **{name: values[1]})
