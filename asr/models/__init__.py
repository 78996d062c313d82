"""The networks, in plain PyTorch layers. `asr.accelerate` makes a built one faster.

A stored model's config may name the classes in `__all__`.
"""

from asr.models.conformer import Conformer
from asr.models.encoder import Encoded, Encoder
from asr.models.frontend import LogMel
from asr.models.joint import AdditiveJoint, FeedForwardJoint
from asr.models.nemo_conformer import NemoConformer
from asr.models.predictors import LSTMPredictor, StatelessPredictor, TransformerPredictor
from asr.models.transducer import Transducer

__all__ = [
    "AdditiveJoint",
    "Conformer",
    "Encoded",
    "Encoder",
    "FeedForwardJoint",
    "LSTMPredictor",
    "LogMel",
    "NemoConformer",
    "StatelessPredictor",
    "Transducer",
    "TransformerPredictor",
]
