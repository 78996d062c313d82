"""Output layers that start at the labels' frequencies.

Among hundreds of pieces, most outputs are rare and the blank is most of every path. Left to learn that, the hidden
layers turn into a constant within the first steps, since they move far faster than a bias, and the run then spends
epochs writing blanks before it finds the speech again.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from asr.core.records import SAMPLE_RATE
from asr.models import FeedForwardJoint, Transducer
from asr.models.frontend import HOP

MANY_PIECES = 100  # an alphabet aligns without this
SMOOTHING = 0.1  # added to each count
WEIGHT_SCALE = 0.1  # of PyTorch's starting weights, whose noise would hide the frequencies


@torch.no_grad()
def start_at_label_frequencies(network: Transducer, label_counts: NDArray[np.int64], seconds: float) -> None:
    """`label_counts` [V] are how often each label occurs in the `seconds` of training audio."""
    if network.vocab_size < MANY_PIECES:
        return
    counts = torch.from_numpy(label_counts) + SMOOTHING
    frames = seconds * SAMPLE_RATE / (HOP * network.subsampling)
    if network.ctc is not None:  # in CTC a label takes a frame from the blanks
        _start(network.ctc, _logits(counts, blanks=max(frames - float(counts.sum()), frames / 10)))
    if not network.topology.has_joint:
        return
    logits = _logits(counts, blanks=frames)
    joint = network.joint
    if isinstance(joint, FeedForwardJoint):
        _start(joint.output, logits)
    for additive in (network.trivial, None if isinstance(joint, FeedForwardJoint) else joint):
        if additive is not None:
            _start(additive.predictor_projection, logits)
            additive.encoder_projection.weight.mul_(WEIGHT_SCALE)


def _logits(counts: Tensor, blanks: float) -> Tensor:
    """[V + 1], with the blank last."""
    logits = torch.cat([counts, counts.new_tensor([blanks])]).log()
    return logits - logits.median()


def _start(layer: nn.Linear, logits: Tensor) -> None:
    layer.weight.mul_(WEIGHT_SCALE)
    layer.bias[: len(logits)] = logits
