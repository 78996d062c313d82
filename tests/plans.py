"""An epoch of made-up utterances."""

import numpy as np

from asr.core.records import Utterance
from asr.data.batches import Batching, EpochPlan


def make_plan(epoch=0, seed=0, size=500):
    rng = np.random.default_rng(1)
    durations, tokens = rng.uniform(1, 20, size), rng.integers(0, 90, size)
    utterances = [Utterance(str(i), "", "", duration) for i, duration in enumerate(durations)]
    return EpochPlan(utterances, durations, tokens, Batching(100, 600, [0.9, 1.0, 1.1], seed), epoch), tokens
