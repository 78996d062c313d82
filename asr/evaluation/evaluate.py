"""Decode prepared splits, score them, and store the results."""

import json
import logging
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from asr.core.devices import pick_device
from asr.core.errors import InputError
from asr.core.files import write_json, write_text
from asr.core.ownership import Input, Origin, Outputs
from asr.core.progress_bar import audio_bar
from asr.core.ranks import from_all_ranks, rank_and_count
from asr.core.records import Transcript, Utterance
from asr.data.corpus import Corpus
from asr.evaluation.provenance import open_one_version, overlap_with_training
from asr.evaluation.tuning import Weights, as_overrides, tune
from asr.inference.formats import as_record
from asr.inference.recognizer import Recognizer
from asr.scoring import Score, score
from asr.scoring.delay import emission_delay, read_ctm
from asr.scoring.report import write_report
from asr.scoring.results import RESULTS, claim_results, read_results
from asr.scoring.transcripts import write_transcripts
from asr.settings.compose import given_keys
from asr.store import model_input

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
    replace: bool = False
    tune: str | None = None  # the split on which the fusion weights are chosen first


@dataclass(frozen=True)
class _Decoded:
    """One split's results."""

    utterances: Sequence[Utterance]
    transcripts: dict[str, Transcript]
    score: Score
    entry: dict[str, Any]  # for results.json
    notes: list[str]  # for the report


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


def claim_evaluation(out: Path, model: Path, data: Path, splits: Sequence[str], replace: bool = False) -> Outputs:
    """Refuses `out` if it holds these splits' results for another model or other data."""
    return claim_results(out, splits, Origin([model_input(model), Input(data)]), replace)


def evaluate(rank: int, job: Evaluation) -> dict[str, Any]:
    """One process's part of `asr decode`. With several, each takes the GPU of its local `rank`.

    The splits are stored together at the end. Other splits' results in the folder are kept.
    """
    corpus = Corpus(job.data)
    outputs = claim_evaluation(job.out, job.model, job.data, job.splits, job.replace)
    splits = {split: corpus.read(split) for split in job.splits}
    times = {name: read_ctm(job.times, [u.id for u in split if u.text]) for name, split in splits.items() if job.times}
    on_gpus = rank_and_count()[1] > 1 and pick_device(job.device).type == "cuda"
    recognizer, version = open_one_version(job.model, job.overrides, f"cuda:{rank}" if on_gpus else job.device)
    tuned = None
    if job.tune:
        weights = _tuned_weights(recognizer, corpus.read(job.tune), job)
        recognizer = recognizer.with_weights(weights)
        tuned = {"split": job.tune, "weights": weights}

    decoded = {}
    for split, utterances in splits.items():
        began, reused, info = time.perf_counter(), recognizer.encoder.reused, corpus.splits[split]
        transcripts = transcripts_for(recognizer, utterances, split)
        rtfx = info.seconds / (time.perf_counter() - began)
        cached = sum(from_all_ranks(recognizer.encoder.reused - reused))
        if rank_and_count()[0] > 0:
            continue
        references = {utterance.id: utterance.text for utterance in utterances}
        result = score(references, {key: transcript.text for key, transcript in transcripts.items()}, job.normaliser)
        entry = result.as_dict() | {
            "rtfx": rtfx,
            "cached_clips": cached,
            "seconds": info.seconds,
            "partial": info.partial,
            "expected_utterances": info.expected_utterances,
            "overlap": overlap_with_training(job.model, corpus, split),
            "model": str(job.model),
            "checkpoint": str(version.checkpoint) if version.checkpoint else None,
            "step": version.step,
            "decoder": recognizer.decoder,
            "tuned": tuned,
            "merge": recognizer.search.merge,
            **asdict(recognizer.options),
            "device": str(recognizer.network.device),
            "processes": rank_and_count()[1],
        }
        if job.times:
            words = {key: transcript.words for key, transcript in transcripts.items()}
            entry["delay_ms"] = emission_delay(times[split], words) | {"reference": str(job.times)}
        at_step = f" at step {version.step:,}" if version.step else ""
        notes = [f"Model {job.model}{at_step}, decoded with {' '.join(job.overrides) or 'the default settings'}."]
        if tuned:
            notes.append(f"Tuning on {job.tune} chose {as_overrides(weights)}.")
        if split == job.tune:
            notes.append(f"The weights were tuned on {split} itself, so its WER is too low for other speech.")
            log.warning(notes[-1])
        if info.utterances != info.expected_utterances:
            sizes = f"{info.utterances:,} utterances, where the whole split has {info.expected_utterances:,}"
            notes.append(f"{split} has {sizes}: its WER cannot be compared with published ones.")
            log.warning(notes[-1])
        decoded[split] = _Decoded(utterances, transcripts, result, entry, notes)

    entries = {split: results.entry for split, results in decoded.items()}
    if decoded:
        with outputs.replacing() as scratch:
            for split, results in decoded.items():
                _write_split(scratch, split, results)
            earlier = read_results(job.out) if (job.out / RESULTS).exists() else {}
            write_json(scratch / RESULTS, {"splits": earlier | entries})
    return entries


def _tuned_weights(recognizer: Recognizer, utterances: Sequence[Utterance], job: Evaluation) -> Weights:
    """Every rank gets all transcripts, so they all choose alike."""
    references = {utterance.id: utterance.text for utterance in utterances}
    labels = iter([job.tune])  # only the first pass, which encodes, shows its progress

    def error_rate(trial: Recognizer) -> float:
        transcripts = transcripts_for(trial, utterances, next(labels, None))
        return score(references, {key: result.text for key, result in transcripts.items()}, job.normaliser).wer

    return tune(recognizer, error_rate, given_keys(job.overrides))


def _write_split(folder: Path, split: str, results: _Decoded) -> None:
    transcripts = results.transcripts
    write_transcripts(folder / f"{split}.ref.tsv", {utterance.id: utterance.text for utterance in results.utterances})
    write_transcripts(folder / f"{split}.hyp.tsv", {key: transcript.text for key, transcript in transcripts.items()})
    records = ({"id": key} | as_record(transcript) for key, transcript in transcripts.items())
    write_text(folder / f"{split}.hyp.jsonl", "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in records))
    speakers = {utterance.id: utterance.speaker for utterance in results.utterances}
    write_report(folder / f"{split}.html", split, results.score, speakers, results.notes, results.entry["overlap"])
