"""Inputs on their way through a recogniser, gathered into groups that are recognised together."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from asr.audio.channels import separate_voices
from asr.audio.samples import Channels
from asr.core.errors import InputError
from asr.core.records import SAMPLE_RATE
from asr.decoding import Fusion
from asr.inference.encoding import Progress
from asr.inference.joining import Joiner
from asr.inference.segmenting import Window, sections

GROUP_SECONDS = {"cpu": 600, "cuda": 3600}
GROUP_JOBS = 256
READERS = 4  # threads; more would only wait for Python's lock
JOBS_AHEAD = 64

Cut = Callable[[Window], list[Window]]


@dataclass(eq=False)
class Job:
    """One input. A long one lasts through several groups."""

    pieces: Iterable[Channels]  # its audio, which is read only as it is needed
    fusion: Fusion | None  # its own scorers, if it has hotwords of its own
    joiner: Joiner
    samples: int = 0  # read so far
    error: InputError | None = None


@dataclass
class Group:
    """The windows of consecutive jobs. Only the last job may go on into the next group."""

    windows: dict[Job, list[Window]] = field(default_factory=dict)
    seconds: float = 0.0  # of the recordings, with what the windows leave out
    ended: list[Job] = field(default_factory=list)  # the jobs of which no later group holds anything
    next_is_at_hand: bool = False  # whether threads are already reading the next group

    def each_window(self) -> list[tuple[Job, Window]]:
        return [(job, window) for job, own in self.windows.items() for window in own]

    def in_seconds_of_recording(self, progress: Progress) -> Progress:
        """The encoder reports the seconds of its windows, which leave pauses out and count each voice."""
        if progress is None:
            return None
        window_samples = sum(len(window.samples) for _, window in self.each_window())
        if not window_samples:
            progress(self.seconds)
            return None
        return lambda seconds: progress(seconds * self.seconds * SAMPLE_RATE / window_samples)


class _Section(NamedTuple):
    windows: list[Window]
    samples: int


class _Reading(NamedTuple):
    """A job whose first section is being read by another thread."""

    job: Job
    first: Future[_Section | None]
    rest: Iterator[_Section]

    def sections(self) -> Iterator[_Section]:
        if first := self.first.result():
            yield first
            yield from self.rest


def in_groups(jobs: Iterable[Job], cut: Cut, on_cpu: bool, is_list: bool) -> Iterator[Group]:
    """Read the jobs' audio, a bounded amount at a time. `cut` makes windows of one voice of one section.

    A GPU recognises faster than one core reads, so there threads read ahead. That needs inputs that were given as a
    list, since a generator may close a file or reuse a buffer once it is asked for the next input.
    """
    seconds = GROUP_SECONDS["cpu" if on_cpu else "cuda"]
    read_ahead = is_list and not on_cpu
    group = Group()
    readings = _read_ahead(jobs, cut) if read_ahead else ((job, _cut_sections(job, cut)) for job in jobs)
    for job, own_sections in readings:
        for section in own_sections:
            group.windows.setdefault(job, []).extend(section.windows)
            job.samples += section.samples
            group.seconds += section.samples / SAMPLE_RATE
            if group.seconds >= seconds:
                group.next_is_at_hand = read_ahead
                yield group
                group = Group()
        group.windows.setdefault(job, [])
        group.ended.append(job)
        if len(group.windows) >= GROUP_JOBS:
            group.next_is_at_hand = read_ahead
            yield group
            group = Group()
    yield group


def _read_ahead(jobs: Iterable[Job], cut: Cut) -> Iterator[tuple[Job, Iterator[_Section]]]:
    with ThreadPoolExecutor(READERS) as readers:
        waiting: deque[_Reading] = deque()
        for job in jobs:
            own_sections = _cut_sections(job, cut)
            waiting.append(_Reading(job, readers.submit(next, own_sections, None), own_sections))
            if len(waiting) > JOBS_AHEAD:
                oldest = waiting.popleft()
                yield oldest.job, oldest.sections()
        while waiting:
            oldest = waiting.popleft()
            yield oldest.job, oldest.sections()


def _cut_sections(job: Job, cut: Cut) -> Iterator[_Section]:
    """Bad input ends its own job and no other."""
    start = 0
    try:
        for section in sections(job.pieces):
            voices = [Window(voice.samples, start, voice.channel) for voice in separate_voices(section)]
            yield _Section([window for voice in voices for window in cut(voice)], section.shape[1])
            start += section.shape[1]
    except InputError as error:
        job.error = error
