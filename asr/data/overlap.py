"""Audio that is in two splits, which makes a WER on one of them too good.

Two utterances share audio if they are overlapping stretches of one recording, whatever its files are called, or if
they have the same words and length and one sounds like a copy of the other, as after re-encoding or cutting out.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asr.audio.reading import Samples, read_utterance
from asr.core.errors import InputError
from asr.core.records import Channel, Utterance
from asr.data.corpus import Corpus, Shared
from asr.data.index import Index, Row, letters_of, short_hash
from asr.data.splits import is_for_training

MARGIN_SECONDS = 0.3  # neighbouring segments often share this much padding
EXAMPLES = 3

LENGTH_TOLERANCE = 0.15  # seconds that a codec may add
MIN_COMPARED_SECONDS = 0.5
MAX_COMPARED_SECONDS = 10.0
COMPARED_RATE = 8000
CANDIDATES = 3  # the nearest in length, of those with the same words
MAX_COMPARED_SPLIT = 50_000  # utterances; a larger one is no dev or test set, and listening to it would take hours
SAME_SOUND = 0.4  # `likeness` is over 0.55 for a 24 kbit/s MP3 copy, and under 0.3 for two takes of one phrase


class Clip(NamedTuple):
    utterance: Utterance
    digest: int | None
    start: float
    letters: str

    @classmethod
    def of(cls, row: Row) -> "Clip":
        return cls(row.utterance, row.digest, row.digest_start, letters_of(row.utterance.text))

    @property
    def recordings(self) -> list[str | int]:
        """What its recording is known by: the digest of its samples, and its path if it has a file to itself."""
        names: list[str | int] = [] if self.utterance.member or self.utterance.cut else [self.utterance.audio]
        return names if self.digest is None else [*names, self.digest]

    @property
    def end(self) -> float:
        return self.start + self.utterance.duration


def _all_clips(index: Index) -> list[Clip]:
    return [Clip.of(row) for batch in index.scan() for row in index.rows_in(batch)]


def _clips_like(others: Sequence[Clip], index: Index) -> list[Clip]:
    """Those with the recording or the words of one of `others`. No other row becomes a Python object."""
    digests = pa.array({clip.digest for clip in others}, pa.uint64())
    letters = pa.array({short_hash(clip.letters) for clip in others}, pa.uint64())
    paths = pa.array({clip.utterance.audio.removeprefix(index.root) for clip in others}, pa.large_string())
    clips: list[Clip] = []
    for batch in index.scan():
        is_like = pc.or_(pc.is_in(batch["digest"], digests), pc.is_in(batch["letters"], letters))
        if digests.null_count or batch["digest"].null_count:
            is_like = pc.or_(is_like, pc.is_in(batch["audio"], paths))
        if pc.any(is_like).as_py():
            clips += map(Clip.of, index.rows_in(batch.filter(is_like)))
    return clips


def overlap_warning(corpus: Corpus, train: Sequence[str], split: str, trained_on: Corpus | None = None) -> str | None:
    """A sentence to show beside a WER on `split`, if it shares audio with the splits `train`.

    Those are `corpus`'s own, unless `trained_on` is another. What `asr prepare` found is not looked for again.
    """
    if trained_on is None or trained_on.folder.resolve() == corpus.folder.resolve():
        if split in train:
            return f"{split} is itself training data, so its WER is too low."
        trained_on = corpus
        stored = corpus.splits[split].shared
        if stored is not None:
            return _sentence(corpus, split, {name: stored[name] for name in train if name in stored})
    found = {}
    for name in train:
        if pairs := shared_audio(corpus.index(split), trained_on.index(name)):
            found[name if trained_on is corpus else f"{name} of {trained_on.folder}"] = summarise(pairs)
    return _sentence(corpus, split, found)


def _sentence(corpus: Corpus, split: str, found: Mapping[str, Shared]) -> str | None:
    if not found:
        return None
    parts = [f"{shared.utterances:,} also in {name} (such as {shared.examples})" for name, shared in found.items()]
    size = corpus.splits[split].utterances
    return f"{split} overlaps training data, so its WER is too low: of its {size:,} utterances, {'; '.join(parts)}."


def summarise(pairs: Mapping[str, str]) -> Shared:
    examples = [key if key == other else f"{key} = {other}" for key, other in list(pairs.items())[:EXAMPLES]]
    return Shared(utterances=len(pairs), examples=", ".join(examples))


def find_overlaps(splits: Mapping[str, Index]) -> dict[str, dict[str, dict[str, str]]]:
    """For each split that is not named for training, its `shared_audio` with each other split that has some."""
    overlaps = {}
    for split in (split for split in splits if not is_for_training(split)):
        found = {other: shared_audio(splits[split], splits[other]) for other in splits if other != split}
        overlaps[split] = {other: pairs for other, pairs in found.items() if pairs}
    return overlaps


def shared_audio(index: Index, other_index: Index) -> dict[str, str]:
    """The id of each utterance of `index` that shares audio with one of `other_index`, and that one's id."""
    if len(index) <= len(other_index):
        clips = _all_clips(index)
        others = _clips_like(clips, other_index)
    else:
        others = _all_clips(other_index)
        clips = _clips_like(others, index)
    recordings = {recording for clip in clips for recording in clip.recordings}
    texts = {clip.letters for clip in clips if clip.letters} if len(index) <= MAX_COMPARED_SPLIT else set()
    by_recording = defaultdict(list)
    by_text = defaultdict(list)
    for other in others:
        for recording in recordings.intersection(other.recordings):
            by_recording[recording].append(other)
        if other.letters in texts:
            by_text[other.letters].append(other.utterance)
    timelines = {recording: _Timeline(found) for recording, found in by_recording.items()}
    for found in by_text.values():
        found.sort(key=_duration)

    pairs = {}
    for clip in clips:
        stretches = (timelines[recording].overlapping(clip) for recording in clip.recordings if recording in timelines)
        match = next(filter(None, stretches), None) or _copy_of(clip.utterance, by_text.get(clip.letters, []))
        if match:
            pairs[clip.utterance.id] = match.id
    return pairs


class _Timeline:
    """The clips of one recording."""

    def __init__(self, clips: Iterable[Clip]) -> None:
        self.clips = sorted(clips, key=lambda clip: clip.start)
        self.latest_end = list(accumulate((clip.end for clip in self.clips), max))

    def overlapping(self, clip: Clip) -> Utterance | None:
        for index in reversed(range(bisect_left(self.clips, clip.end, key=lambda other: other.start))):
            if self.latest_end[index] <= clip.start:
                break
            other = self.clips[index]
            seconds = min(clip.end, other.end) - max(clip.start, other.start)
            enough = min(MARGIN_SECONDS, clip.utterance.duration / 2, other.utterance.duration / 2)
            if seconds > enough and _share_a_channel(clip.utterance.channel, other.utterance.channel):
                return other.utterance
        return None


def _share_a_channel(a: Channel, b: Channel) -> bool:
    if a is None or b is None:
        return True
    return not set(a if isinstance(a, tuple) else [a]).isdisjoint(b if isinstance(b, tuple) else [b])


def _duration(utterance: Utterance) -> float:
    return utterance.duration


def _copy_of(utterance: Utterance, same_words: Sequence[Utterance]) -> Utterance | None:
    """`same_words` is in order of duration."""
    middle = bisect_left(same_words, utterance.duration, key=_duration)
    near = list(same_words[max(middle - CANDIDATES, 0) : middle + CANDIDATES])
    near = [other for other in near if abs(other.duration - utterance.duration) <= LENGTH_TOLERANCE]
    near.sort(key=lambda other: abs(other.duration - utterance.duration))
    if not near or utterance.duration < MIN_COMPARED_SECONDS:
        return None
    samples = _opening(utterance)
    return next((other for other in near[:CANDIDATES] if likeness(samples, _opening(other)) > SAME_SOUND), None)


def _opening(utterance: Utterance) -> Samples:
    """Audio that has gone since it was prepared is like no other."""
    duration = min(utterance.duration, MAX_COMPARED_SECONDS)
    try:
        return read_utterance(utterance._replace(start=utterance.start or 0.0, duration=duration), COMPARED_RATE)
    except InputError:
        return np.zeros(1, np.float32)


def likeness(a: Samples, b: Samples) -> float:
    """The peak of the cross-correlation of the phases (GCC-PHAT): 1 for a copy, and near 0 for another recording."""
    size = 1 << max(len(a), len(b)).bit_length()
    cross = np.fft.rfft(a, size) * np.fft.rfft(b, size).conj()
    return float(np.abs(np.fft.irfft(cross / np.maximum(np.abs(cross), 1e-20))).max())
