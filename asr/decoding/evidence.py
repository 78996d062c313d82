"""Where the model hears speech. Scorers reward only words that begin there.

So an LM or a hotword can change what the model writes, but cannot make it write into silence or noise.
"""

import numpy as np
from numba import njit

from asr.decoding.state import NONE, Arrays
from asr.decoding.transfers import Array

MOST_BLANK = 0.5  # the probability that the step itself may give the blank
LEAST_SPEECH = 0.9  # the probability that a beam must give speech
RECENT_FRAMES = 8  # a hypothesis that has written a label within so many frames is still in speech


@njit(cache=True)
def beam_hears_speech(arrays: Arrays, blank_scores: Array) -> Array:
    """For each due row, whether it expects a label, and its beam as a whole is in speech.

    `blank_scores` are the rows' log-probabilities [n, blanks]. One hypothesis alone cannot be trusted: once it has
    written an unlikely "I" into silence, the predictor makes it sure that more words follow.
    """
    blank_probabilities = np.exp(blank_scores).sum(1)
    heard = np.zeros(len(blank_scores), np.bool_)
    for stream in arrays.streams:
        best_score = arrays.hypotheses[stream.first_slot].score
        total = 0.0
        in_speech = 0.0
        row = stream.first_row
        for slot in range(stream.first_slot, stream.first_slot + stream.size):
            hypothesis = arrays.hypotheses[slot]
            is_due = row < stream.end_row and arrays.due_slots[row] == slot
            weight = np.exp(hypothesis.score - best_score)
            total += weight
            if hypothesis.label != NONE and stream.frame - hypothesis.label_frame <= RECENT_FRAMES:
                in_speech += weight
            elif is_due:
                in_speech += weight * (1 - blank_probabilities[row])
            row += is_due
        heard[stream.first_row : stream.end_row] = in_speech >= LEAST_SPEECH * total
    return heard & (blank_probabilities <= MOST_BLANK)


def ctc_hears_speech(blank_score: float) -> bool:
    """CTC's scores depend on no hypothesis, so the blank's log-probability on the frame is enough to decide."""
    return bool(blank_score <= np.log(MOST_BLANK))
