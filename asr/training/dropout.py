"""For the passes in a run that must not be random."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn


@contextmanager
def without_dropout(network: nn.Module) -> Iterator[None]:
    """Evaluation mode, but for LSTMs, which have no gradient in that mode on a GPU. Frozen parts keep their mode."""
    layers = [layer for layer in network.modules() if layer.training and not isinstance(layer, nn.LSTM)]
    for layer in layers:
        layer.training = False
    try:
        yield
    finally:
        for layer in layers:
            layer.training = True
