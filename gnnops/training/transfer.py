"""Starting from a trained model."""

from dataclasses import replace
from typing import Any

import torch

from gnnops.data import DataError, Dataset, Schema
from gnnops.data.conform import recoded
from gnnops.models import Network
from gnnops.models.base import require_network
from gnnops.models.baselines.sorting import DGCNN
from gnnops.models.classical.fitted import Fitted
from gnnops.models.parts.encoders import FeatureEncoder
from gnnops.models.parts.head import LAST
from gnnops.models.records import Record, record_of, stored_record
from gnnops.nn.rescale import Rescale

_FREE = ("dropout", "node_dropout", "attention_dropout", "checkpoint", "blend")
_OWN = ("vocabulary", "adapted", "encodings.lengths")  # the ends of the keys that are not copied


def start_from(trained: Network, data: Dataset, train: torch.Tensor | None = None) -> Network:
    """A new model for the targets of `data`, with the form and the weights of a trained one.

    The labels that it knew keep their vectors, and new ones get fresh ones. Its last layer is fresh
    too, unless the targets are the same. `train` has the positions of the training graphs, from
    which new targets get their units; by default all are used.
    """
    require_network(trained)
    options = {key: trained.options[key] for key in trained.chosen}
    model = record_for(trained).create(schema_for(trained, data), **options)
    return inherit(model, trained, data, train)


def record_for(trained: Network) -> Record:
    if isinstance(trained, Fitted):
        raise ValueError("a kernel or a forest is no network, so nothing can start from it")
    return stored_record(trained.name or "") or record_of(type(trained))


def inherited_options(trained: Network) -> dict[str, Any]:
    """Those that a model which starts from `trained` must share with it."""
    return {key: one for key, one in trained.options.items() if key not in _FREE}


def schema_for(trained: Network, data: Dataset) -> Schema:
    """That of `data`, read as `trained` reads it. Its labels keep their codes; new ones follow."""
    old, own = trained.schema, data.schema
    offsets = {name: one for name, one in old.offsets.items() if name != "y"}
    offsets |= {name: one for name, one in own.offsets.items() if name == "y"}
    like = replace(old, classes=None, offsets=offsets)
    found = recoded(data.sample(), like).schema
    for level in ("node", "edge"):
        has, needs = ((one[0], len(one[1])) for one in (found.features(level), old.features(level)))
        if has != needs:
            counts = ["{} attribute(s) and {} label(s)".format(*one) for one in (has, needs)]
            cause = f"each {level} has {counts[0]}, but the model to start from reads {counts[1]}"
            raise DataError(f"{data.name}: {cause}")
    return replace(found, reading={**old.reading, **own.reading})


@torch.no_grad()
def inherit(model: Network, trained: Network, data: Dataset, train: torch.Tensor | None) -> Network:
    """Gives a new `model`, made from `schema_for`, the weights of `trained`."""
    model.to(trained.node_encoder.weight.dtype).adapt_to(data, train)
    same = _have_same_targets(model, trained)
    fresh = ("blend.", *(f"head.{place}." for place in (LAST, LAST + 1) if not same))
    state, theirs = model.state_dict(), trained.state_dict()
    encoders = {n: one for n, one in model.named_modules() if isinstance(one, FeatureEncoder)}
    for key, values in theirs.items():
        owner, _, name = key.rpartition(".")
        if key.startswith(fresh) or key.endswith(_OWN):
            continue
        if owner in encoders and name == "weight" and key in state:
            _inherit_rows(encoders[owner], trained.get_submodule(owner))  # type: ignore[arg-type]
        elif key in state and (state[key].shape == values.shape or _may_be_resized(model, key)):
            state[key] = values
    if model.encodings is not None and trained.encodings is not None:
        state["encodings.lengths"] = model.encodings.lengths.minimum(
            trained.encodings.lengths.cpu()
        )
    model.load_state_dict(state)
    return model


def _have_same_targets(model: Network, trained: Network) -> bool:
    """A name such as y says little, so quantities must also have a like mean and deviation."""
    old, new = trained.schema, model.schema
    keys = "classes", "targets", "outputs", "multilabel"
    if any(getattr(old, key) != getattr(new, key) for key in keys):
        return False
    before, now = trained.head[-1], model.head[-1]
    if not (isinstance(before, Rescale) and isinstance(now, Rescale)):
        return True
    scale, shift = before.scale.to(now.scale), before.shift.to(now.shift)
    near = ((now.shift - shift).abs() <= scale) & ((now.scale / scale).log2().abs() <= 2)
    return old.offsets.get("y") == new.offsets.get("y") and bool(near.all())


def _may_be_resized(model: Network, key: str) -> bool:
    """Whether the model takes this entry's shape from what it loads."""
    return key.endswith("_extra_state") or (isinstance(model, DGCNN) and key == "head.0.weight")


def _inherit_rows(encoder: FeatureEncoder, trained: FeatureEncoder) -> None:
    encoder.weight[: encoder.attributes] = trained.weight[: trained.attributes].cpu()
    for rows, known in zip(encoder.label_rows(), trained.label_rows(), strict=True):
        learned = known.cpu().any(1).nonzero().flatten()  # the others never occurred in training
        rows[learned] = known.cpu()[learned]
