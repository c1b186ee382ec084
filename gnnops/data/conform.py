"""Gives new data the features that a trained model expects, or says what it lacks."""

from dataclasses import replace
from typing import Any

import torch

from gnnops.data.dataset import Dataset, Schema
from gnnops.data.errors import DataError
from gnnops.data.records import key_of, listing


def conform(data: Dataset, like: Schema | None) -> Dataset:
    if like is None:
        return data
    changes: dict[str, Any] = {}
    for level in ("node", "edge"):
        keys = [f"{level}_{part}" for part in ("attributes", "vocabularies", "columns")]
        attributes, vocabularies, columns = (getattr(like, key) for key in keys)
        own_attributes, own_vocabularies, own_columns = (getattr(data.schema, key) for key in keys)
        if not data.sizes(level).any():  # nothing shows which features there would be
            own_attributes, own_vocabularies, own_columns = attributes, vocabularies, columns
            data = data.with_field(f"{level}_attr", torch.empty(0, attributes), level)
            data = data.with_field(
                f"{level}_label", torch.empty(0, len(vocabularies)).long(), level
            )
        one_hot = attributes + sum(map(len, vocabularies))
        if vocabularies and not own_vocabularies and own_attributes == one_hot and not columns:
            continue  # as PyG has labels, which a model takes too
        if not attributes:
            data, own_attributes = data.without_field(f"{level}_attr"), 0
        if not vocabularies:
            data, own_vocabularies = data.without_field(f"{level}_label"), ()
        renamed = own_columns and not set(map(key_of, columns)) <= set(map(key_of, own_columns))
        if renamed or (own_attributes, len(own_vocabularies)) != (attributes, len(vocabularies)):
            bare = level == "node" and len(data) == 1 and not (own_attributes or own_vocabularies)
            raise DataError(
                f"{data.name}: the model needs {_described(attributes, vocabularies, columns)} "
                f"for each {level}, but there are "
                f"{_described(own_attributes, own_vocabularies, own_columns)}"
                + ("; an edge list's go in features= (--features)" if bare else "")
            )
        changes |= dict(zip(keys, (attributes, own_vocabularies, columns), strict=True))
    return data.with_schema(replace(data.schema, **changes))


def _described(attributes: int, vocabularies: Any, columns: Any) -> str:
    names = f" ({listing(columns)})" if columns else ""
    return f"{attributes} attribute(s) and {len(vocabularies)} label(s){names}"
