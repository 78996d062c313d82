"""A model that may write only some of its labels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from asr.decoding.search import SearchModel, State


class Restricted:
    """`model` without the `barred` labels. Any search can take it in the model's place.

    Their probability goes to the other labels and not to the blank, so speech is written another way and not dropped.
    """

    def __init__(self, model: SearchModel, barred: Sequence[int]) -> None:
        self._model = model
        self.vocab_size = model.vocab_size
        self.topology = model.topology
        mask = torch.zeros(model.vocab_size)
        mask[list(barred)] = -torch.inf
        self._mask = mask.to(model.device)

    @property
    def device(self) -> torch.device:
        return self._model.device

    def initial_state(self, batch: int) -> State:
        return self._model.initial_state(batch)

    def predict(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        return self._model.predict(tokens, state)

    def join(self, encoder: Tensor, predictor: Tensor) -> Tensor:
        return self.restrict(self._model.join(encoder, predictor))

    def restrict(self, logits: Tensor) -> Tensor:
        """The joint's or the CTC head's `logits` [n, C], with the barred labels' at minus infinity."""
        labels = logits[:, : self.vocab_size]
        allowed = labels + self._mask
        regained = labels.logsumexp(1, keepdim=True) - allowed.logsumexp(1, keepdim=True)
        return torch.cat([allowed + regained, logits[:, self.vocab_size :]], 1)
