"""Whether a user has attached something to a layer that only PyG's own code can honour."""

from typing import Any

from gnnops._compat import has_message_hooks

METHODS = (
    *("propagate", "message", "aggregate", "message_and_aggregate", "update"),
    *("edge_updater", "edge_update"),
)


def watcher(layer: Any) -> str | None:
    """What wants to see or change the messages of `layer`, which the kernels never form."""
    if layer.explain or has_message_hooks(layer):
        return "an explainer or a hook reads its messages"
    if layer.decomposed_layers != 1:
        return "decomposed_layers is set"
    state = layer.__dict__
    for name in METHODS:
        if name in state:
            return f"its {name} was replaced"
    return None


def is_watched(layer: Any) -> bool:
    return watcher(layer) is not None
