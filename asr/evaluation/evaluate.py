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
from asr.evaluation.provenance import Version, open_one_version, overlap_with_training
from asr.evaluation.tuning import Weights, as_overrides, spread, tune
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
    tune_size: int | None = None  # how many of its utterances are used; None is all


@dataclass(frozen=True)
class _Decoded:
    """One split's transcripts, and how fast they came."""

    split: str
    utterances: Sequence[Utterance]
    transcripts: dict[str, Transcript]
    rtfx: float
    cached_clips: int


@dataclass(frozen=True)
class _Scored:
    """All that is stored about one split."""

    decoded: _Decoded
    score: Score
    entry: dict[str, Any]  # for results.json
    notes: list[str]  # for the report


def transcripts_for(
    recognizer: Recognizer, utterances: Sequence[Utterance], label: str | None
) -> dict[str, Transcript]:
    """By id. Each rank decodes a share and gets the whole. An unreadable file is an error, not a lower WER."""
    rank, ranks = rank_and_count()
    share = sorted(utterances, key=lambda utterance: -utterance.duration)[rank::ranks]
    own = {}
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
    word_times = {}  # read first, so that a bad file is refused before the work
    if job.times:
        for split, utterances in splits.items():
            word_times[split] = read_ctm(job.times, [utterance.id for utterance in utterances if utterance.text])

    global_rank, ranks = rank_and_count()
    on_gpus = ranks > 1 and pick_device(job.device).type == "cuda"
    recognizer, version = open_one_version(job.model, job.overrides, f"cuda:{rank}" if on_gpus else job.device)
    tuned_weights = None
    if job.tune:
        tuned_weights = _tuned_weights(recognizer, spread(corpus.read(job.tune), job.tune_size), job)
        recognizer = recognizer.with_weights(tuned_weights)
    all_decoded = [_decode(recognizer, corpus, split, utterances) for split, utterances in splits.items()]
    if global_rank > 0:
        return {}

    scored = {}
    for decoded in all_decoded:
        result = _score(decoded.utterances, decoded.transcripts, job.normaliser)
        entry = result.as_dict() | _about_split(job, corpus, decoded)
        entry |= _about_model(job, recognizer, version, tuned_weights)
        if job.times:
            words = {key: transcript.words for key, transcript in decoded.transcripts.items()}
            entry["delay_ms"] = emission_delay(word_times[decoded.split], words) | {"reference": str(job.times)}
        notes = _notes(job, corpus, decoded.split, version, tuned_weights)
        scored[decoded.split] = _Scored(decoded, result, entry, notes)

    entries = {split: results.entry for split, results in scored.items()}
    with outputs.replacing() as scratch:
        for results in scored.values():
            _write_split(scratch, results)
        earlier = read_results(job.out) if (job.out / RESULTS).exists() else {}
        write_json(scratch / RESULTS, {"splits": earlier | entries})
    return entries


def _decode(recognizer: Recognizer, corpus: Corpus, split: str, utterances: Sequence[Utterance]) -> _Decoded:
    """Every rank must call this."""
    reused_before = recognizer.encoder.reused
    began = time.perf_counter()
    transcripts = transcripts_for(recognizer, utterances, split)
    rtfx = corpus.splits[split].seconds / (time.perf_counter() - began)
    cached_clips = sum(from_all_ranks(recognizer.encoder.reused - reused_before))
    return _Decoded(split, utterances, transcripts, rtfx, cached_clips)


def _score(utterances: Sequence[Utterance], transcripts: dict[str, Transcript], normaliser: str) -> Score:
    references = {utterance.id: utterance.text for utterance in utterances}
    return score(references, {key: transcript.text for key, transcript in transcripts.items()}, normaliser)


def _about_split(job: Evaluation, corpus: Corpus, decoded: _Decoded) -> dict[str, Any]:
    info = corpus.splits[decoded.split]
    return {
        "rtfx": decoded.rtfx,
        "cached_clips": decoded.cached_clips,
        "seconds": info.seconds,
        "partial": info.partial,
        "expected_utterances": info.expected_utterances,
        "labelled_by": info.labelled_by,
        "overlap": overlap_with_training(job.model, corpus, decoded.split),
    }


def _about_model(
    job: Evaluation, recognizer: Recognizer, version: Version, tuned_weights: Weights | None
) -> dict[str, Any]:
    return {
        "model": str(job.model),
        "checkpoint": str(version.checkpoint) if version.checkpoint else None,
        "step": version.step,
        "decoder": recognizer.decoder,
        "tuned": {"split": job.tune, "size": job.tune_size, "weights": tuned_weights} if job.tune else None,
        "merge": recognizer.search.merge,
        **asdict(recognizer.options),
        "device": str(recognizer.network.device),
        "processes": rank_and_count()[1],
    }


def _notes(job: Evaluation, corpus: Corpus, split: str, version: Version, tuned_weights: Weights | None) -> list[str]:
    """Sentences for the top of the split's report. Those that qualify its WER are logged too."""
    at_step = f" at step {version.step:,}" if version.step else ""
    notes = [f"Model {job.model}{at_step}, decoded with {' '.join(job.overrides) or 'the default settings'}."]
    if tuned_weights is not None:
        notes.append(f"Tuning on {job.tune} chose {as_overrides(tuned_weights)}.")
    warnings = []
    if split == job.tune:
        warnings.append(f"The weights were tuned on {split} itself, so its WER is too low for other speech.")
    info = corpus.splits[split]
    if info.labelled_by:
        warnings.append(f"{split} is model-labelled by {info.labelled_by}: its WER measures agreement with that model.")
    if info.utterances != info.expected_utterances:
        sizes = f"{info.utterances:,} utterances, where the whole split has {info.expected_utterances:,}"
        warnings.append(f"{split} has {sizes}: its WER cannot be compared with published ones.")
    for warning in warnings:
        log.warning(warning)
    return notes + warnings


def _tuned_weights(recognizer: Recognizer, utterances: Sequence[Utterance], job: Evaluation) -> Weights:
    """Every rank gets all transcripts, so they all choose alike."""
    labels = iter([job.tune])  # only the first pass, which encodes, shows its progress

    def error_rate(trial: Recognizer) -> float:
        transcripts = transcripts_for(trial, utterances, next(labels, None))
        return _score(utterances, transcripts, job.normaliser).wer

    return tune(recognizer, error_rate, given_keys(job.overrides))


def _write_split(folder: Path, results: _Scored) -> None:
    split = results.decoded.split
    utterances = results.decoded.utterances
    transcripts = results.decoded.transcripts
    write_transcripts(folder / f"{split}.ref.tsv", {utterance.id: utterance.text for utterance in utterances})
    write_transcripts(folder / f"{split}.hyp.tsv", {key: transcript.text for key, transcript in transcripts.items()})
    records = ({"id": key} | as_record(transcript) for key, transcript in transcripts.items())
    write_text(folder / f"{split}.hyp.jsonl", "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in records))
    speakers = {utterance.id: utterance.speaker for utterance in utterances}
    write_report(folder / f"{split}.html", split, results.score, speakers, results.notes, results.entry["overlap"])
