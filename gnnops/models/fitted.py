"""The base of models that are not trained by gradients. As networks, they save and predict."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from gnnops.data import Batch, Schema
from gnnops.models.base import Network


class Fitted(Network):
    """What it has learned is in the buffers named in `learned`, whose shapes depend on the data."""

    learned: tuple[str, ...]

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema, 1, 1)
        for name in self.learned:
            self.register_buffer(name, torch.empty(0))
        self.register_load_state_dict_pre_hook(Fitted._take_shapes)

    def _take_shapes(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        for name in (name for name in self.learned if prefix + name in state):
            setattr(self, name, torch.empty_like(state[prefix + name], device=self.device))

    @abstractmethod
    def outputs(self, batch: Batch) -> Tensor:
        """[B, outputs] in float64, as a network's head would give them."""

    def forward(self, batch: Any) -> Tensor:
        return self.outputs(self.prepare_batch(batch))

    def embed_nodes(self, batch: Batch) -> Tensor:
        raise ValueError(f"a {type(self).__name__} has no vectors, and is fitted by compare alone")
