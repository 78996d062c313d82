"""Plain records that pass between the layers."""

from dataclasses import dataclass, field
from typing import NamedTuple

SAMPLE_RATE = 16_000
MIN_SAMPLES = SAMPLE_RATE // 10  # no word is shorter

Channel = int | tuple[int, ...] | None  # one, the mean of several, or the mean of all


class ByteRange(NamedTuple):
    """Where an audio file lies within a shard."""

    offset: int
    size: int
    checksum: int | None = None  # CRC-32


class ParquetCell(NamedTuple):
    """Where an audio file lies within a compressed Parquet file."""

    column: str
    row_group: int
    row: int
    checksum: int | None = None  # CRC-32


class Utterance(NamedTuple):
    """One transcribed clip: `duration` seconds of the file `audio`, from `start`, or all of it if that is None."""

    id: str
    audio: str
    text: str
    duration: float = 0.0
    start: float | None = None
    speaker: str | None = None
    channel: Channel = None
    member: ByteRange | ParquetCell | None = None  # if `audio` is a shard, the file within it
    cut: str | None = None  # a mixed or transformed Lhotse cut as JSON; `audio` is then its first file


class Token(NamedTuple):
    """A label that search wrote on encoder frame `start`. It covers the frames before `end`."""

    label: int
    start: int
    end: int
    log_prob: float


class Scores(NamedTuple):
    """The parts of a result's score, in nats, each with its weight and sign applied."""

    model: float = 0.0  # the log-probability of the alignments that search followed
    lm: float = 0.0
    ilm: float = 0.0
    hotwords: float = 0.0
    length: float = 0.0
    blank: float = 0.0

    @property
    def total(self) -> float:
        return sum(self)


class Hypothesis(NamedTuple):
    tokens: tuple[Token, ...]  # with the times of the likeliest alignment
    scores: Scores

    @property
    def score(self) -> float:
        return self.scores.total


@dataclass(frozen=True)
class Word:
    """Times are seconds from the start of the audio. `confidence` is the probability of its least likely piece."""

    word: str
    start: float
    end: float
    confidence: float
    written: float = field(default=0.0, repr=False)  # the end of the frame on which its last piece was written
    channel: int | None = None  # counting from 0; only where a recording's channels carry different speech


@dataclass(frozen=True)
class Transcript:
    text: str
    words: tuple[Word, ...]
    seconds: float  # of audio
    scores: Scores | None = None
    merge: str | None = None  # which alignments `scores` sums
    nbest: tuple["Transcript", ...] = ()  # on request: distinct texts, this one first
