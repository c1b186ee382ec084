import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from gnnops.training.tasks import CLASSIFICATION, MULTILABEL, REGRESSION

REFERENCES = {"roc-auc": metrics.roc_auc_score, "ap": metrics.average_precision_score}


@given(st.integers(0, 999), st.integers(1, 40))
def test_multilabel_scores_pass_over_what_is_missing(seed, rows):
    torch.manual_seed(seed)
    scores, y = torch.randint(-2, 3, (rows, 4)).float(), torch.randint(3, (rows, 4)).float()
    y[y == 2] = math.nan
    columns = [(t[~t.isnan()], s[~t.isnan()]) for s, t in zip(scores.T, y.T, strict=True)]
    found = MULTILABEL.scores(scores, y)
    for name, reference in REFERENCES.items():
        each = torch.tensor([reference(*pair) for pair in columns if len(pair[0].unique()) == 2])
        assert found[name] == pytest.approx(float(each.mean()), nan_ok=True)


@pytest.mark.parametrize("classes", [2, 4])
def test_class_scores(classes):
    scores, y = torch.randn(80, classes), torch.randint(-1, classes, (80,))
    found, chances, y = CLASSIFICATION.scores(scores, y), scores[y >= 0].softmax(1), y[y >= 0]
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(y, chances.argmax(1)))
    wanted = (y, chances[:, 1]) if classes == 2 else (F.one_hot(y), chances)
    for name, reference in REFERENCES.items():
        assert found[name] == pytest.approx(reference(*wanted))


def test_confident_scores_are_still_ranked():
    scores = torch.tensor([[0.0, 900], [0, 800]])
    assert CLASSIFICATION.scores(scores, torch.tensor([1, 0]))["roc-auc"] == 1


def test_a_missing_target_has_no_loss_and_no_gradient():
    out = torch.tensor([[1.0, 5], [2, 7]], requires_grad=True)
    y = torch.tensor([[0, math.nan], [5, 3]])
    assert REGRESSION.scores(out.detach(), y) == pytest.approx({"mae": 3, "rmse": (5**0.5 + 4) / 2})
    loss = REGRESSION.loss(out, y)
    assert loss.item() == pytest.approx(8 / 3)
    assert (3 * torch.autograd.grad(loss, out)[0]).tolist() == [[1, 0], [-1, 1]]
    assert MULTILABEL.loss(out, torch.full_like(y, math.nan)) == 0
