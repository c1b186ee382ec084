"""`fit` with the user's optimiser, scheduler, loss, clipping, stopping and callback."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import optim
from torch.optim import lr_scheduler as schedules
from torch.testing import assert_close

import gnnops
from gnnops import _compat, training
from gnnops.training.adam import Adam
from tests.training.processes import Killed, kill

DATA = gnnops.data.generators.motifs(30)
SPLIT = training.random_split(DATA)


def new_model():
    torch.manual_seed(0)
    return gnnops.models.create("gcn", DATA, hidden=8, layers=2, plain=True).double()


@pytest.mark.parametrize("kind", [optim.Adam, optim.AdamW])
@pytest.mark.parametrize("private", [True, False])
def test_our_adam_is_pytorchs(kind, private, monkeypatch):
    if not private:
        monkeypatch.setattr(_compat, "_adam_kernels", (None, None))
    ours, theirs, unused = (torch.nn.Parameter(torch.arange(5.0)) for _ in range(3))
    pair = (
        Adam([unused, ours], 0.1, 0.3, kind is optim.AdamW),
        kind([theirs], 0.1, weight_decay=0.3),
    )
    for _ in range(5):
        for optimizer, weight in zip(pair, (ours, theirs), strict=True):
            optimizer.zero_grad()
            weight.sin().sum().backward()
            optimizer.step()
    assert_close(ours, theirs)
    assert unused.equal(torch.arange(5.0))


def test_it_trains_as_a_loop_written_by_hand():
    model, loss = new_model(), partial(F.cross_entropy, label_smoothing=0.2)
    twin, make = copy.deepcopy(model), partial(optim.SGD, lr=0.1, momentum=0.9)
    schedule = partial(schedules.StepLR, step_size=1, gamma=0.5)
    options = {"optimizer": make, "scheduler": schedule, "loss": loss, "clip": 0.3}
    history = training.fit(model, DATA, SPLIT, epochs=4, batch_size=99, **options).history

    twin.adapt_to(DATA[SPLIT.train])
    scheduler, batch = schedule(optimizer := make(twin.parameters())), DATA[SPLIT.train].whole
    for epoch in history:
        optimizer.zero_grad()
        (found := loss(twin(batch), batch.y)).backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.3)
        optimizer.step()
        scheduler.step()
        assert epoch.loss == pytest.approx(found.item())


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": optim.RMSprop, "lr": 0.003, "weight_decay": 0.1},
        {"optimizer": partial(optim.LBFGS, max_iter=2), "lr": 0.01, "scheduler": "constant"},
        {"scheduler": partial(schedules.MultiStepLR, milestones=[1, 2])},
        {"scheduler": partial(schedules.ReduceLROnPlateau, patience=0, threshold=0.9)},
        {"scheduler": lambda optimizer: schedules.OneCycleLR(optimizer, 0.01, total_steps=12)},
    ],
    ids=range(5),
)
def test_any_optimizer_and_scheduler_resumes_to_the_same_bits(tmp_path, options):
    def run(**more):
        return training.fit(new_model(), DATA, SPLIT, epochs=4, batch_size=8, **options | more)

    with pytest.raises(Killed):
        run(checkpoint=tmp_path, on_epoch=kill)
    assert run(checkpoint=tmp_path).history == run().history
    with pytest.raises(ValueError, match="holds a run with"):
        run(checkpoint=tmp_path, optimizer=optim.Adam, lr=0.003)


def test_objects_that_are_made_already():
    model = new_model()
    optimizer = optim.SGD(model.parameters(), 0.1)
    scheduler = schedules.ExponentialLR(optimizer, 0.5)
    training.fit(model, DATA, SPLIT, epochs=2, optimizer=optimizer, scheduler=scheduler)
    assert optimizer.param_groups[0]["lr"] == 0.025
    for options, message in (
        ({"optimizer": optimizer, "lr": 0.1}, "its own lr"),
        ({"scheduler": scheduler}, "another optimizer"),
        ({"optimizer": optim.SGD(new_model().parameters())}, "none of the model's"),
    ):
        with pytest.raises(ValueError, match=message):
            training.fit(model, DATA, SPLIT, **options)


def test_patience_and_the_callback_stop_it(tmp_path):
    for _ in range(2):  # the second finds it over
        result = training.fit(new_model(), DATA, SPLIT, lr=0, patience=3, checkpoint=tmp_path)
        assert (result.best_epoch, len(result.history)) == (1, 4)
    stopped = training.fit(new_model(), DATA, SPLIT, on_epoch=lambda epoch: epoch.number == 2)
    assert len(stopped.history) == 2


def test_a_terminal_gets_a_bar_with_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setitem(gnnops._progress.progress.__init__.__kwdefaults__, "delay", 0)
    training.fit(new_model(), DATA, SPLIT, epochs=2)
    assert "24/48 [00:00<" in capsys.readouterr().err
    training.fit(new_model(), DATA, SPLIT, epochs=2, progress=False)
    assert capsys.readouterr().err == ""
