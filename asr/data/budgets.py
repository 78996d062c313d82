"""Cut utterances into batches within two budgets. It is compiled, since a launch does this for a whole epoch."""

import numba
import numpy as np
from numpy.typing import NDArray


@numba.njit(cache=True)
def cut_into_batches(
    seconds: NDArray[np.float64], tokens: NDArray[np.int64], most_seconds: float, most_tokens: float
) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.int64]]:
    """For each batch of consecutive utterances: how many it has, the longest one's seconds, and the most tokens."""
    clips = np.zeros(len(seconds), np.int64)
    longest = np.zeros(len(seconds), np.float64)
    most = np.zeros(len(seconds), np.int64)
    batch = 0
    for index in range(len(seconds)):
        size = clips[batch] + 1
        is_too_long = size * max(longest[batch], seconds[index]) > most_seconds
        if size > 1 and (is_too_long or size * max(most[batch], tokens[index]) > most_tokens):
            batch += 1
        clips[batch] += 1
        longest[batch] = max(longest[batch], seconds[index])
        most[batch] = max(most[batch], tokens[index])
    return clips[: batch + 1], longest[: batch + 1], most[: batch + 1]
