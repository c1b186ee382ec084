"""What each format version stored still opens, and gives what it gave."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops import training
from gnnops.training.store.files import VERSION
from tests.training.store.stored import comparison


@pytest.fixture(params=range(1, VERSION + 1))
def root(request, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"format-{request.param}.zip"), tmp_path)
    return tmp_path


def test_models(root):
    expected = json.loads((root / "expected.json").read_text())["models"]
    assert len(expected) > 40
    for label, then in expected.items():
        model = training.load(root / "models" / label)
        data = gnnops.data.load(root / "tables", like=model.schema)
        assert training.predictions(model, data).columns == then["columns"]
        if label != "drop-gnn":  # which samples
            found, wanted = training.predict(model, data).float(), torch.tensor(then["outputs"])
            assert_close({label: found}, {label: wanted}, rtol=1e-3, atol=1e-4)


def test_an_unfinished_comparison(root):
    steps = []
    found = comparison(root, progress=steps.append)
    assert [step.split(",")[1][-9:] for step in steps] == ["epoch 2/3", "epoch 3/3"]
    assert found == list(
        map(pytest.approx, json.loads((root / "expected.json").read_text())["comparison"])
    )
