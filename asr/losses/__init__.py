"""Transducer losses, for this toolkit's models and for anyone else's. See docs/losses.md."""

from asr.core.topology import Topology
from asr.losses.arcs import Objective
from asr.losses.functional import PrunedLoss, fused_loss, pruned_loss, rnnt_loss, tdt_loss, transducer_loss
from asr.losses.tiles import OutputLayer

__all__ = [
    "Objective",
    "OutputLayer",
    "PrunedLoss",
    "Topology",
    "fused_loss",
    "pruned_loss",
    "rnnt_loss",
    "tdt_loss",
    "transducer_loss",
]
