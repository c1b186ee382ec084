"""The base of models that are not trained by gradients. As networks, they save and predict."""

from abc import abstractmethod
from typing import Any

from torch import Tensor

from gnnops.data import Batch, Schema
from gnnops.models.base import Network
from gnnops.models.parts.fingerprints import Learned


class Fitted(Network, Learned):
    def __init__(self, schema: Schema) -> None:
        super().__init__(schema, 1, 1)
        self.add_learned()

    @abstractmethod
    def outputs(self, batch: Batch) -> Tensor:
        """[B, outputs] in float64, as a network's head would give them."""

    def forward(self, batch: Any) -> Tensor:
        return self.outputs(self.prepare_batch(batch))

    def embed_nodes(self, batch: Batch) -> Tensor:
        raise ValueError(f"a {type(self).__name__} has no vectors, and is fitted by compare alone")
