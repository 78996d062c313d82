"""Where two long sequences of words agree, in time that grows about linearly with their length.

Runs of words that occur exactly once in each are the anchors. What lies between two anchors is short, and is matched
by edit distance.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

ANCHOR_WORDS = (12, 6, 3)  # the longer ones, which are surer, are looked for first
SMALL_GAP = 3  # words; a wider one is more than a slip of the model
CONVINCING_WORDS = 4  # fewer than this can agree by chance


class Run(NamedTuple):
    """`length` words that agree, from these places."""

    text: int
    heard: int
    length: int


class Gap(NamedTuple):
    """Places of words that do not agree. One side may be empty."""

    text: range
    heard: range

    @property
    def size(self) -> int:
        return max(len(self.text), len(self.heard))


def find_gaps(text: Sequence[str], heard: Sequence[str]) -> list[Gap]:
    """In order. Everything between them agrees word for word."""
    gaps = [Gap(range(len(text)), range(len(heard)))]
    for length in ANCHOR_WORDS:
        gaps = [part for gap in gaps for part in _around(_anchors(text, heard, gap, length), gap)]
    gaps = [part for gap in gaps for part in _around(_common_runs(text, heard, gap), gap)]
    return _without_chance_agreement(gaps)


def _around(runs: Sequence[Run], whole: Gap) -> Iterator[Gap]:
    """What `runs` leave of `whole`."""
    edges = [Run(whole.text.start, whole.heard.start, 0), *runs, Run(whole.text.stop, whole.heard.stop, 0)]
    for before, after in pairwise(edges):
        gap = Gap(range(before.text + before.length, after.text), range(before.heard + before.length, after.heard))
        if gap.size:
            yield gap


def _anchors(text: Sequence[str], heard: Sequence[str], gap: Gap, length: int) -> list[Run]:
    in_text = _unique_runs(text, gap.text, length)
    in_heard = _unique_runs(heard, gap.heard, length)
    shared = [Run(place, in_heard[words], length) for words, place in in_text.items() if words in in_heard]
    anchors: list[Run] = []
    for run in _longest_in_order(shared):
        if not anchors or min(run.text - anchors[-1].text, run.heard - anchors[-1].heard) >= length:
            anchors.append(run)
    return anchors


def _unique_runs(words: Sequence[str], places: range, length: int) -> dict[tuple[str, ...], int]:
    """Each run of `length` words that occurs once, with its place, in order."""
    found: dict[tuple[str, ...], int | None] = {}
    for place in range(places.start, places.stop - length + 1):
        run = tuple(words[place : place + length])
        found[run] = None if run in found else place
    return {run: place for run, place in found.items() if place is not None}


def _longest_in_order(runs: Sequence[Run]) -> list[Run]:
    """Of runs in the order of the text, the most that were also heard in that order, by patience sorting."""
    last_of_length: list[Run] = []
    previous: dict[Run, Run | None] = {}
    for run in runs:
        length = bisect_left(last_of_length, run.heard, key=lambda other: other.heard)
        previous[run] = last_of_length[length - 1] if length else None
        last_of_length[length : length + 1] = [run]
    chain = last_of_length[-1:]
    while chain and (before := previous[chain[-1]]):
        chain.append(before)
    return chain[::-1]


def _common_runs(text: Sequence[str], heard: Sequence[str], gap: Gap) -> list[Run]:
    steps = Levenshtein.opcodes(text[gap.text.start : gap.text.stop], heard[gap.heard.start : gap.heard.stop])
    return [
        Run(gap.text.start + step.src_start, gap.heard.start + step.dest_start, step.src_end - step.src_start)
        for step in steps
        if step.tag == "equal"
    ]


def _without_chance_agreement(gaps: Sequence[Gap]) -> list[Gap]:
    """Unrelated passages share words such as "of the". So two wide gaps are one unless enough agrees between them."""
    kept: list[Gap] = []
    last_wide = None  # its place in `kept`
    evidence = 0.0
    for gap in gaps:
        if kept:
            evidence += gap.text.start - kept[-1].text.stop
        if gap.size <= SMALL_GAP:
            evidence -= gap.size / 2
            kept.append(gap)
            continue
        if last_wide is not None and evidence < CONVINCING_WORDS:
            first = kept[last_wide]
            del kept[last_wide:]
            gap = Gap(range(first.text.start, gap.text.stop), range(first.heard.start, gap.heard.stop))
        last_wide = len(kept)
        evidence = 0.0
        kept.append(gap)
    return kept


def slid_to_breaks(words: Sequence[str], places: range, room: range, breaks: Sequence[float]) -> int:
    """By how many words to move the extra words at `places`, within `room`, so that they lie between clear breaks.

    If an extra sentence begins with the same word as the next, either can be called the extra one. `breaks[n]` says
    how clear the break before word n is.
    """
    earliest = 0
    while places.start + earliest > room.start and (
        words[places.start + earliest - 1] == words[places.stop + earliest - 1]
    ):
        earliest -= 1
    latest = 0
    while places.stop + latest < room.stop and words[places.start + latest] == words[places.stop + latest]:
        latest += 1
    shifts = sorted(range(earliest, latest + 1), key=abs)
    return max(shifts, key=lambda shift: breaks[places.start + shift] + breaks[places.stop + shift])
