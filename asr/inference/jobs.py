"""Inputs on their way through a recogniser, gathered into groups that are recognised together."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from asr.audio.channels import separate_voices
from asr.audio.samples import Channels
from asr.core.errors import InputError
from asr.core.records import SAMPLE_RATE
from asr.decoding import Fusion
from asr.inference.joining import Joiner
from asr.inference.segmenting import Window, sections

GROUP_SECONDS = 600
GROUP_JOBS = 256


@dataclass(eq=False)
class Job:
    """One input. A long one lasts through several groups."""

    pieces: Iterable[Channels]  # its audio, which is read only as it is needed
    fusion: Fusion | None  # its own scorers, if it has hotwords of its own
    joiner: Joiner
    samples: int = 0  # read so far
    has_ended: bool = False
    error: InputError | None = None


@dataclass
class Group:
    """The windows of consecutive jobs. Only the last job may go on into the next group."""

    windows: dict[Job, list[Window]] = field(default_factory=dict)
    seconds: float = 0.0  # of the recordings, with what the windows leave out


def in_groups(jobs: Iterable[Job], cut: Callable[[Window], list[Window]]) -> Iterator[Group]:
    """Read the jobs' audio, a bounded amount at a time. `cut` makes windows of one voice of one section."""
    group = Group()
    for job in jobs:
        for section in _read_sections(job):
            windows = group.windows.setdefault(job, [])
            for voice in separate_voices(section):
                windows += cut(Window(voice.samples, job.samples, voice.channel))
            job.samples += section.shape[1]
            group.seconds += section.shape[1] / SAMPLE_RATE
            if group.seconds >= GROUP_SECONDS:
                yield group
                group = Group()
        job.has_ended = True
        group.windows.setdefault(job, [])
        if len(group.windows) >= GROUP_JOBS:
            yield group
            group = Group()
    yield group


def _read_sections(job: Job) -> Iterator[Channels]:
    """Bad input ends its own job and no other."""
    try:
        yield from sections(job.pieces)
    except InputError as error:
        job.error = error
