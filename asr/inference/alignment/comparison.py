"""A text beside the words that the model heard: where they differ, whatever their case and punctuation."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from rapidfuzz.distance import Indel

from asr.core.records import Word
from asr.inference.alignment.anchors import SMALL_GAP, Gap, find_gaps, slid_to_breaks
from asr.inference.phrasing import SENTENCE_END, letters
from asr.scoring.normalisers import NORMALISERS, plain

SIMILAR = 0.6  # the share of their letters that a word and a mishearing of it have in common


def say_the_same(one: str, other: str) -> bool:
    """As "to-day" and "today" do and, in English, "25" and "twenty five", or "Mr." and "mister"."""
    if letters(one) == letters(other):
        return True
    first, second = (NORMALISERS["whisper"](plain(text)).replace(" ", "") for text in (one, other))
    return first == second != ""


class Comparison:
    """`text` holds the words that have letters."""

    def __init__(self, text: str, heard: Sequence[Word]) -> None:
        self.text: list[str] = []
        self._text_breaks = [1.0]
        for line in text.splitlines():
            for word in filter(letters, line.split()):
                self.text.append(word)
                self._text_breaks.append(1.0 if SENTENCE_END.search(word) else 0.0)
            self._text_breaks[-1] += 0.5
        self.heard = heard
        self._heard_breaks = [1.0, *(min(after.start - word.end, 1.0) for word, after in pairwise(heard)), 1.0]
        self._text_keys = [letters(word) for word in self.text]
        self._heard_keys = [letters(word.word) for word in heard]

    def gaps(self) -> list[Gap]:
        """In order. Everything between them agrees word for word."""
        gaps = [part for gap in find_gaps(self._text_keys, self._heard_keys) for part in self._peeled(gap)]
        for index, gap in enumerate(gaps):
            before = gaps[index - 1] if index else Gap(range(0), range(0))
            after = gaps[index + 1] if index + 1 < len(gaps) else None
            if not gap.heard:
                room = range(before.text.stop, after.text.start if after else len(self.text))
                gaps[index] = _moved(gap, slid_to_breaks(self._text_keys, gap.text, room, self._text_breaks))
            elif not gap.text:
                room = range(before.heard.stop, after.heard.start if after else len(self.heard))
                gaps[index] = _moved(gap, slid_to_breaks(self._heard_keys, gap.heard, room, self._heard_breaks))
        return gaps

    def text_of(self, gap: Gap) -> str:
        return " ".join(self.text[place] for place in gap.text)

    def heard_in(self, gap: Gap) -> tuple[Word, ...]:
        return tuple(self.heard[place] for place in gap.heard)

    def _peeled(self, gap: Gap) -> Iterator[Gap]:
        """A misheard word at either end of a wide gap is no part of it."""
        last_words = []
        while self._is_wide(gap) and self._are_similar(gap.text[0], gap.heard[0]):
            yield Gap(gap.text[:1], gap.heard[:1])
            gap = Gap(gap.text[1:], gap.heard[1:])
        while self._is_wide(gap) and self._are_similar(gap.text[-1], gap.heard[-1]):
            last_words.append(Gap(gap.text[-1:], gap.heard[-1:]))
            gap = Gap(gap.text[:-1], gap.heard[:-1])
        yield gap
        yield from reversed(last_words)

    def _is_wide(self, gap: Gap) -> bool:
        return bool(gap.text and gap.heard) and gap.size > SMALL_GAP

    def _are_similar(self, text: int, heard: int) -> bool:
        return Indel.normalized_similarity(self._text_keys[text], self._heard_keys[heard]) >= SIMILAR


def _moved(gap: Gap, shift: int) -> Gap:
    return Gap(*(range(side.start + shift, side.stop + shift) for side in gap))
