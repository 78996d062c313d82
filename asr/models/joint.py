"""Joint networks: two projections, applied once per frame and per label, and what follows their sum."""

import torch
from torch import Tensor, nn

from asr.core.errors import InputError

ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_}


class AdditiveJoint(nn.Module):
    """The sum of the two projections is the logits (Graves 2012). Pruning calls this the trivial joiner."""

    def __init__(self, encoder_dim: int, predictor_dim: int, outputs: int) -> None:
        super().__init__()
        self.encoder_projection = nn.Linear(encoder_dim, outputs)
        self.predictor_projection = nn.Linear(predictor_dim, outputs)

    def output_layer(self) -> tuple[Tensor | None, Tensor | None, str | None]:
        """Weight, bias and activation, for the fused losses."""
        return None, None, None

    def forward(self, encoder: Tensor, predictor: Tensor) -> Tensor:
        return encoder + predictor


class FeedForwardJoint(AdditiveJoint):
    def __init__(self, encoder_dim: int, predictor_dim: int, outputs: int, dim: int, activation: str = "relu") -> None:
        super().__init__(encoder_dim, predictor_dim, dim)
        if activation not in ACTIVATIONS:
            raise InputError(f"unknown joint activation '{activation}'; choose relu or tanh")
        self.activation = activation
        self.output = nn.Linear(dim, outputs)

    def output_layer(self) -> tuple[Tensor, Tensor, str]:
        return self.output.weight, self.output.bias, self.activation

    def forward(self, encoder: Tensor, predictor: Tensor) -> Tensor:
        hidden = ACTIVATIONS[self.activation](encoder + predictor)
        return self.output.forward(hidden)  # without the hooks' cost, at every step of a search
