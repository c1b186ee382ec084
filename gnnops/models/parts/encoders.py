"""The encoders of a data set's own features, and what ties weights to their vocabulary."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from gnnops.data import Dataset, Schema
from gnnops.data.schema import key_of
from gnnops.nn import Encoder
from gnnops.nn.rescale import Rescale

M = TypeVar("M", bound=nn.Module)
MANY_ATTRIBUTES = 100


class FeatureEncoder(Encoder):
    """Of the nodes or the edges. With `used` off, it gives each of them the same vector."""

    def __init__(self, schema: Schema, level: str, width: int, used: bool = True) -> None:
        attributes, vocabularies, columns = (schema if used else Schema()).features(level)
        super().__init__(attributes, list(map(len, vocabularies)), width)
        self.level, self.used, self.units = level, used, Rescale(self.attributes)
        offsets = schema.offsets.get(f"{level}_attr") if used else None
        reading = [bool(schema.reading.get(name)) for name in ("normalize", "directed")]
        names = list(map(key_of, columns[:attributes]))
        tie_to(self, list(map(list, vocabularies)), names, offsets, reading)

    def forward(self, attr: Tensor | None, label: Tensor | None, rows: int) -> Tensor:
        if not self.used:
            return super().forward(None, None, rows)
        count = self.attributes
        if attr is not None and 0 < count <= attr.size(1):
            own = self.units(attr[:, :count])
            attr = own if count == attr.size(1) else torch.cat([own, attr[:, count:]], 1)
        return super().forward(attr, label, rows)

    def label_rows(self) -> Sequence[Tensor]:
        return self.weight.detach().split([self.attributes, *self.labels])[1:]


def beside_features(schema: Schema, encoder: M) -> M:
    """An encoder of the nodes' structure. Beside many attributes, each of which has a small weight,
    it starts at zero, or else it would drown them."""
    for parameter in encoder.parameters() if schema.node_attributes >= MANY_ATTRIBUTES else ():
        nn.init.zeros_(parameter)
    return encoder


def adapt_encoders(
    encoders: Sequence[FeatureEncoder], sample: Dataset, pieces: Iterable[Dataset]
) -> None:
    """Takes the attributes' units from `sample`, and zeroes the labels that all `pieces` lack."""
    unseen = [[torch.ones(count, dtype=torch.bool) for count in one.labels] for one in encoders]
    for piece, (encoder, masks) in (
        (p, one) for p in pieces for one in zip(encoders, unseen, strict=True)
    ):
        codes = piece.field(f"{encoder.level}_label")
        for number, mask in enumerate(masks):
            mask &= (
                False
                if codes is None
                else codes[:, number].bincount(minlength=len(mask))[: len(mask)] == 0
            )
    for encoder, masks in zip(encoders, unseen, strict=True):
        if (attr := sample.field(f"{encoder.level}_attr")) is not None and encoder.attributes:
            encoder.units.standardise(attr[:, : encoder.attributes])
        for rows, mask in zip(encoder.label_rows(), masks, strict=True):
            rows[mask] = 0


def tie_to(module: nn.Module, *meanings: Any) -> None:
    """Has `module` refuse weights whose rows and columns stand for something else.

    The digest is in numbers so small that code which averages a `state_dict` leaves them alone.
    """
    digest = hashlib.blake2b(repr(meanings).encode(), digest_size=8).digest()
    module.register_buffer("vocabulary", torch.tensor(list(digest)))
    module.register_load_state_dict_pre_hook(_require_same_vocabulary)


def _require_same_vocabulary(module: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    own = module.vocabulary
    found = state.get(f"{prefix}vocabulary", own)
    if not found.is_meta and not own.is_meta and found.double().round().tolist() != own.tolist():
        raise ValueError(
            f"the weights of {prefix[:-1] or 'this module'} were trained on other labels, columns "
            "or classes than this model was made for; make it from the training data's schema, or "
            "use gnnops.training.save and load, which keep that schema"
        )
    state[f"{prefix}vocabulary"] = own if not own.is_meta else found
