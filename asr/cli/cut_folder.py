"""What `asr segment` and `asr label` share: their options, and the prepared folder that they write."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from asr.cli.arguments import add_device, add_replace
from asr.core.errors import InputError
from asr.core.records import Utterance

if TYPE_CHECKING:
    from asr.core.ownership import Outputs
    from asr.recordings.finding import Recording
    from asr.recordings.selecting import Selection

log = logging.getLogger(__name__)

DATA_HELP = "the prepared folder to write; the audio stays where it is"


def add_cutting_options(parser: ArgumentParser) -> None:
    parser.add_argument("--split", default="train", help="the name of the split to write (default: train)")
    add_device(parser)
    parser.add_argument(
        "--devices", type=int, default=1, metavar="N", help="share the recordings among N GPUs or CPU processes"
    )
    add_replace(parser)


def cut_into_folder(
    arguments: Namespace,
    recordings: Sequence["Recording"],
    *,
    data: Path,
    source: Path,
    overrides: Sequence[str],
    confidence: float | None = None,
) -> int:
    """With a `confidence`, the model writes the transcripts. Returns the exit status, which is 1 if a file is bad."""
    from asr.cli.commands.prepare import write_corpus
    from asr.cli.transcript_folder import settings_digest
    from asr.core.files import write_text
    from asr.core.ownership import text_digest
    from asr.core.ranks import on_every_rank
    from asr.data.sources import Source
    from asr.recordings.job import Cutting, cut_recordings
    from asr.store import model_digest

    labelled_by = None if confidence is None else arguments.model.as_posix()
    report = f"{arguments.split}.left-out.txt"
    outputs = _claim(arguments, data, source, report)
    job = Cutting(
        model=arguments.model,
        overrides=overrides,
        device=arguments.device,
        recordings=recordings,
        data=data,
        settings_digest=text_digest([model_digest(arguments.model), settings_digest(overrides)]),
        confidence=confidence,
    )
    results = on_every_rank(arguments.devices, cut_recordings, job)
    if results is None:  # only the first rank has them
        return 0

    selections = {}
    for recording, result in zip(recordings, results, strict=True):
        if isinstance(result, InputError):
            log.error("asr %s: error: %s", arguments.command, result)
        else:
            selections[recording] = result
    with outputs.replacing() as scratch:
        write_text(scratch / report, "".join(_report_lines(*pair) for pair in selections.items()))
    utterances = [utterance for pair in selections.items() for utterance in _utterances(*pair)]
    if not utterances:
        raise InputError(f"no speech could be kept; see {data / report}")
    corpus = Source({arguments.split: utterances}, path=source, labelled_by=labelled_by)
    write_corpus(arguments.command, corpus, data, replace=arguments.replace, split_is_named=True)
    kept = _kept(list(selections.values()))
    print(f"{kept}; {data / report} says what was left out")
    return int(len(selections) < len(recordings))


def _claim(arguments: Namespace, data: Path, source: Path, report: str) -> "Outputs":
    """Refuses, before the work, a split that holds something else. Its report shows where it came from."""
    from asr.core.ownership import Input, Origin, Outputs
    from asr.data.corpus import Corpus
    from asr.data.splits import check_split_name

    check_split_name(arguments.split)
    origin = Origin([Input(source), Input(f"asr {arguments.command}")])
    outputs = Outputs(data, "segment or label", arguments.replace)
    outputs.elsewhere = "another --split"
    outputs.claim([report], origin)
    is_taken = False
    with suppress(InputError):  # it is no prepared folder yet
        is_taken = arguments.split in Corpus(data).splits
    if is_taken and not arguments.replace and not (data / report).exists():
        raise InputError(f"{data} has a split {arguments.split} already; choose another --split, or add --replace")
    return outputs


def _utterances(recording: "Recording", selection: "Selection") -> list[Utterance]:
    """An id ends with the channel, if it has one, and its start in milliseconds."""
    return [
        Utterance(
            id=f"{recording.name}{'' if clip.channel is None else f'-c{clip.channel}'}-{round(1000 * clip.start):08}",
            audio=str(recording.audio),
            text=clip.text,
            duration=round(clip.end - clip.start, 3),
            start=clip.start,
            channel=clip.channel,
        )
        for clip in selection.clips
    ]


def _report_lines(recording: "Recording", selection: "Selection") -> str:
    return f"{recording.audio}: {_kept([selection])}\n" + "".join(f"  {doubt}\n" for doubt in selection.doubts)


def _kept(selections: Sequence["Selection"]) -> str:
    kept = sum(len(clip.text.split()) for selection in selections for clip in selection.clips)
    return f"kept {kept:,} of {sum(selection.words for selection in selections):,} words"
