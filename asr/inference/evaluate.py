"""Decode prepared splits, score them, and store the results."""

import json
import logging
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from asr.data.corpus import Corpus
from asr.devices import pick_device
from asr.errors import InputError
from asr.files import write_json, write_text
from asr.inference.formats import as_record
from asr.inference.recognizer import Recognizer, open_recognizer
from asr.progress import audio_bar
from asr.ranks import from_all_ranks, rank_and_count
from asr.records import Transcript, Utterance
from asr.scoring import score
from asr.scoring.delay import emission_delay, read_ctm
from asr.scoring.report import write_report
from asr.scoring.results import RESULTS, read_results
from asr.scoring.transcripts import write_transcripts

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """The arguments of `asr decode`."""

    model: Path
    overrides: Sequence[str]
    device: str | None
    data: Path
    splits: Sequence[str]
    out: Path
    normaliser: str
    times: Path | None


def transcripts_for(
    recognizer: Recognizer, utterances: Sequence[Utterance], label: str | None
) -> dict[str, Transcript]:
    """By id. Each rank decodes a share and gets the whole. An unreadable file is an error, not a lower WER."""
    rank, ranks = rank_and_count()
    share, own = sorted(utterances, key=lambda utterance: -utterance.duration)[rank::ranks], {}
    with audio_bar(label, sum(utterance.duration for utterance in share), disable=not label or rank > 0) as bar:
        for result, utterance in zip(recognizer.transcribe_each(share, progress=bar.update), share, strict=True):
            own[utterance.id] = result
            if isinstance(result, InputError):
                break
    found: dict[str, Any] = {key: result for part in from_all_ranks(own) for key, result in part.items()}
    for key, result in found.items():
        if isinstance(result, InputError):
            raise InputError(f"utterance {key}: {result}")
    return {utterance.id: found[utterance.id] for utterance in utterances}


def evaluate(rank: int, job: Evaluation) -> dict[str, Any]:
    """One process's part of `asr decode`. With several, each takes the GPU of its local `rank`.

    Each split is written as it finishes. Other splits' entries in the folder are kept.
    """
    corpus, out, results = Corpus(job.data), job.out, read_results(job.out) if (job.out / RESULTS).exists() else {}
    splits = {split: corpus.read(split) for split in job.splits}
    times = {name: read_ctm(job.times, [u.id for u in split if u.text]) for name, split in splits.items() if job.times}
    on_gpus = rank_and_count()[1] > 1 and pick_device(job.device).type == "cuda"
    recognizer = open_recognizer(job.model, job.overrides, f"cuda:{rank}" if on_gpus else job.device)
    for split, utterances in splits.items():
        began, reused, info = time.perf_counter(), recognizer.encoder.reused, corpus.splits[split]
        transcripts = transcripts_for(recognizer, utterances, split)
        rtfx, reused = info.seconds / (time.perf_counter() - began), recognizer.encoder.reused - reused
        cached = sum(from_all_ranks(reused))
        if rank_and_count()[0] > 0:
            continue
        sides = {"ref": {u.id: u.text for u in utterances}, "hyp": {key: t.text for key, t in transcripts.items()}}
        result = score(sides["ref"], sides["hyp"], job.normaliser)
        entry = result.as_dict() | {
            "rtfx": rtfx,
            "cached_clips": cached,
            "seconds": info.seconds,
            "partial": info.partial,
            "expected_utterances": info.expected_utterances,
            "model": str(job.model),
            "decoder": recognizer.decoder,
            "merge": recognizer.search.merge,
            **asdict(recognizer.options),
            "device": str(recognizer.network.device),
            "processes": rank_and_count()[1],
        }
        if job.times:
            words = {key: transcript.words for key, transcript in transcripts.items()}
            entry["delay_ms"] = emission_delay(times[split], words) | {"reference": str(job.times)}
        notes = [f"Model {job.model}, decoded with {' '.join(job.overrides) or 'the default settings'}."]
        if info.utterances != info.expected_utterances:
            sizes = f"{info.utterances:,} utterances, where the whole split has {info.expected_utterances:,}"
            notes.append(f"{split} has {sizes}: its WER cannot be compared with published ones.")
            log.warning(notes[-1])

        if results.pop(split, None):  # so that the old figures never stand beside the new transcripts
            write_json(out / RESULTS, {"splits": results})
        for side, texts in sides.items():
            write_transcripts(out / f"{split}.{side}.tsv", texts)
        lines = (json.dumps({"id": key} | as_record(t), ensure_ascii=False) + "\n" for key, t in transcripts.items())
        write_text(out / f"{split}.hyp.jsonl", "".join(lines))
        write_report(out / f"{split}.html", split, result, {u.id: u.speaker for u in utterances}, notes)
        results[split] = entry
        write_json(out / RESULTS, {"splits": results})
    return {split: entry for split, entry in results.items() if split in splits}
