"""Tries an encoder on made-up features, so that a slip in a new one is named before training starts."""

import torch

from asr.core.errors import InputError
from asr.models.encoder import Encoder


def check_encoder(encoder: Encoder, bins: int) -> None:
    """Its frames must be as wide as its `dim` and as many as its `output_length`, down to one feature frame."""
    was_training = encoder.training
    encoder.eval()
    for length in (16 * encoder.subsampling, 16 * encoder.subsampling + 1, 1):
        _check_length(encoder, bins, length)
    encoder.train(was_training)


@torch.no_grad()
def _check_length(encoder: Encoder, bins: int, length: int) -> None:
    name = type(encoder).__name__
    try:
        encoded = encoder(torch.ones(1, length, bins), torch.tensor([length]))
    except RuntimeError as error:
        if length > 1:
            raise  # its author needs the traceback
        cause = str(error).splitlines()[0]
        raise InputError(f"the encoder {name} must take even one feature frame, so pad its input: {cause}") from None
    width = encoded.rows.shape[1]
    if width != encoder.dim:
        raise InputError(f"the encoder {name} has a dim of {encoder.dim}, but its frames are {width} wide")
    promised = encoder.output_length(length)
    given = min(int(encoded.lengths[0]), encoded.packing.valid.shape[1])
    if given != promised or not given:
        raise InputError(
            f"the encoder {name} gives {given} frames for {length} feature frames, and its output_length says "
            f"{promised}; they must be equal, and at least 1"
        )
