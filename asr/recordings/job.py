"""Cutting many recordings, on several devices, so that the same command resumes."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from asr.audio.reading import stated_seconds
from asr.core.devices import pick_device
from asr.core.errors import InputError
from asr.core.files import write_json
from asr.core.ownership import file_digest, text_digest
from asr.core.progress_bar import audio_bar
from asr.core.ranks import from_all_ranks, rank_and_count
from asr.inference import open_recognizer
from asr.inference.formats.reading import read_transcript
from asr.recordings.cutting import Clip
from asr.recordings.finding import Recording
from asr.recordings.selecting import Selection, matching_speech, sure_speech

log = logging.getLogger(__name__)

DONE = ".asr-cuts"  # in the data folder: a file for each recording that is done
RULES = 2  # raise it when the same inputs come to give other cuts

Result = Selection | InputError


@dataclass(frozen=True)
class Cutting:
    """The arguments of `asr segment` and `asr label`."""

    model: Path
    overrides: Sequence[str]
    device: str | None
    recordings: Sequence[Recording]
    data: Path
    settings_digest: str  # of the model's weights and the overrides
    confidence: float | None  # that a word needs; None if the recordings have transcripts


def cut_recordings(local_rank: int, job: Cutting) -> list[Result]:
    """One process's part. Each gets the results of all, in the order of the recordings."""
    rank, ranks = rank_and_count()
    largest_first = sorted(job.recordings, key=lambda recording: -recording.audio.stat().st_size)
    results: dict[Recording, Result] = {}
    to_do: dict[Recording, Path] = {}
    for recording in largest_first[rank::ranks]:
        try:
            entry = _entry(job, recording)
        except (InputError, OSError) as error:
            results[recording] = InputError(str(error))
            continue
        if (stored := _load(entry)) is not None:
            results[recording] = stored
        else:
            to_do[recording] = entry
    done = sum(from_all_ranks(sum(isinstance(result, Selection) for result in results.values())))
    if done and rank == 0:
        log.info("%d of %d recordings are done already", done, len(job.recordings))

    if to_do:
        on_gpus = ranks > 1 and pick_device(job.device).type == "cuda"
        selections = _select(job, list(to_do), f"cuda:{local_rank}" if on_gpus else job.device, is_shown=rank == 0)
        for result, (recording, entry) in zip(selections, to_do.items(), strict=True):
            results[recording] = result
            if isinstance(result, Selection):
                write_json(entry, result._asdict())
    everyones = {recording: result for part in from_all_ranks(results) for recording, result in part.items()}
    return [everyones[recording] for recording in job.recordings]


def _select(job: Cutting, recordings: Sequence[Recording], device: str | None, is_shown: bool) -> Iterator[Result]:
    recognizer = open_recognizer(job.model, job.overrides, device)
    files = [recording.audio for recording in recordings]
    with audio_bar("audio heard", sum(map(stated_seconds, files)), disable=not is_shown) as bar:
        hearings = recognizer.hear(files, bar.update, for_alignment=job.confidence is None)
        for hearing, recording in zip(hearings, recordings, strict=True):
            if isinstance(hearing, InputError):
                yield hearing
            elif recording.transcript:
                try:
                    yield matching_speech(recognizer, hearing, read_transcript(recording.transcript))
                except InputError as error:
                    yield InputError(f"{recording.audio}: {error}")
            else:
                yield sure_speech(recognizer, recording.audio, hearing, job.confidence or 0.0)


def _entry(job: Cutting, recording: Recording) -> Path:
    """It is named after all that the result depends on, so it cannot go stale."""
    text = read_transcript(recording.transcript) if recording.transcript else None
    name = text_digest([RULES, job.settings_digest, job.confidence, file_digest(recording.audio), text])
    return job.data / DONE / f"{name}.json"


def _load(entry: Path) -> Selection | None:
    """None if the entry is missing or damaged."""
    with suppress(FileNotFoundError, ValueError, TypeError, KeyError):
        stored = json.loads(entry.read_bytes())
        return Selection([Clip(*clip) for clip in stored["clips"]], stored["words"], stored["doubts"])
    return None
