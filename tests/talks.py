"""Long recordings in the toy language, whose sentences have known times."""

from typing import NamedTuple

import numpy as np
from tones import PITCHES, speak


class Talk(NamedTuple):
    samples: np.ndarray
    sentences: list[str]
    starts: list[float]
    ends: list[float]

    def said_between(self, start, end):
        """The sentences that overlap that time."""
        spans = zip(self.sentences, self.starts, self.ends, strict=True)
        return " ".join(text for text, first, last in spans if first + 0.1 < end and start < last - 0.1)


def sentence(rng, words=5):
    """No word follows itself, since the toy models miscount repeats."""
    return " ".join(list(PITCHES)[index] for index in np.cumsum(rng.integers(1, 4, words)) % 4)


def talk(count, seed=0, pause=1.6):
    rng = np.random.default_rng(seed)
    sentences = [sentence(rng) for _ in range(count)]
    parts = []
    for index, text in enumerate(sentences):
        parts += [speak(text, seed=index), rng.normal(0, 0.003, round(16_000 * pause)).astype(np.float32)]
    edges = np.cumsum([0, *map(len, parts)]) / 16_000
    return Talk(np.concatenate(parts), sentences, edges[:-1:2].tolist(), edges[1::2].tolist())
