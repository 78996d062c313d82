"""The folder that `asr decode` writes: claiming it, reading it, showing it, and comparing two."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from asr.core.errors import InputError
from asr.core.files import read_text
from asr.core.markdown import markdown_table
from asr.core.ownership import Origin, Outputs, Status
from asr.scoring.counts import compare, score
from asr.scoring.normalisers import NORMALISERS
from asr.scoring.transcripts import read_transcripts

RESULTS = "results.json"
ENDINGS = ("ref.tsv", "hyp.tsv", "hyp.jsonl", "html")  # of each split's files


def claim_results(folder: Path, splits: Iterable[str], origin: Origin, replace: bool = False) -> Outputs:
    def recognise(name: str) -> Status:
        with suppress(InputError, OSError):
            if name in (RESULTS, *_file_names(read_results(folder))):
                return Status.STALE
        return Status.FOREIGN

    outputs = Outputs(folder, "decode", replace, recognise)
    outputs.claim([RESULTS], Origin())
    outputs.claim(_file_names(splits), origin)
    return outputs


def _file_names(splits: Iterable[str]) -> list[str]:
    return [f"{split}.{ending}" for split in splits for ending in ENDINGS]


def read_results(folder: Path) -> dict[str, Any]:
    """Each split's entry."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        splits = json.loads(read_text(folder / RESULTS))["splits"]
        if all("wer" in entry and entry.get("normaliser", "plain") in NORMALISERS for entry in splits.values()):
            return splits
    raise InputError(f"{folder / RESULTS} was not written by `asr decode`")


def recorded_overlap(transcripts: Path) -> str | None:
    """For a split's transcripts in a results folder, the warning that `asr decode` gave with its WER."""
    with suppress(InputError, OSError):
        for split, entry in read_results(transcripts.parent).items():
            if transcripts.name in _file_names([split]):
                return entry.get("overlap")
    return None


def results_table(results: dict[str, Any]) -> str:
    """CER comes first if any split is in a script without spaces."""
    lead, other = ("cer", "wer") if any(entry["headline"] == "cer" for entry in results.values()) else ("wer", "cer")
    rates = [f"{lead.upper()} %", "95 % interval", f"{other.upper()} %"]
    rows = [["Split", *rates, "Errors", "Words", "Sub", "Del", "Ins", "RTFx", "Utterances"]]
    delays = [["Split", "Delay in ms", "Mean", "Median", "90th percentile", "Words"]]
    for split, entry in results.items():
        rates = [f"{entry[lead]:.2f}", "{:.2f} to {:.2f}".format(*entry[f"{lead}_interval"]), f"{entry[other]:.2f}"]
        counts = (f"{entry[key]:,}" for key in ("errors", "words", "substitutions", "deletions", "insertions"))
        speed = f"{entry['rtfx']:,.1f}" + " (cached)" * bool(entry["cached_clips"])
        partial = f" of {entry['expected_utterances']:,} (partial split)" if entry["partial"] else ""
        rows.append([_marked(split, entry), *rates, *counts, speed, f"{entry['utterances']:,}{partial}"])
        for kind in ("per_word", "last_word") if "delay_ms" in entry else ():
            figures = ("-" if value is None else f"{value:,.0f}" for value in entry["delay_ms"][kind].values())
            delays.append([split, kind.replace("_", " "), *figures])
    steps = [
        f"Decoded with {entry['checkpoint']}, at step {entry['step']:,}." for entry in results.values() if entry["step"]
    ]
    return _with_notes([rows, delays], [*steps[:1], *_overlaps(results)])


def compare_folders(a: Path, b: Path, normaliser: str | None) -> dict[str, Any]:
    """For each split that both hold. The normaliser is by default the one that both recorded."""
    entries = (read_results(a), read_results(b))
    compared = {}
    for split in (split for split in entries[0] if split in entries[1]):
        names = [normaliser or entry[split].get("normaliser", "plain") for entry in entries]
        if names[0] != names[1]:
            raise InputError(f"{split} was normalised as {names[0]} in {a} and {names[1]} in {b}; give --normaliser")
        texts = [[read_transcripts(folder / f"{split}.{side}.tsv") for side in ("ref", "hyp")] for folder in (a, b)]
        compared[split] = compare(*(score(said, written, names[0]) for said, written in texts))
        overlaps = {run: entry[split].get("overlap") for run, entry in zip("AB", entries, strict=True)}
        compared[split]["overlap"] = "\n".join(f"{run}: {text}" for run, text in overlaps.items() if text) or None
        compared[split]["labelled_by"] = entries[0][split].get("labelled_by") or entries[1][split].get("labelled_by")
    if not compared:
        raise InputError(f"{a} and {b} share no split")
    return compared


def comparison_table(compared: dict[str, Any]) -> str:
    rows = [["Split", "WER A", "WER B", "B - A", "95 % interval", "p", "Verdict"]]
    for split, entry in compared.items():
        low, high = entry["interval"]
        verdict = "B is better" if high < 0 else "A is better" if low > 0 else "no clear difference"
        figures = f"{entry['wer_a']:.2f}", f"{entry['wer_b']:.2f}", f"{entry['difference']:+.2f}"
        rows.append([_marked(split, entry), *figures, f"{low:+.2f} to {high:+.2f}", f"{entry['p']:.3f}", verdict])
    return _with_notes([rows], _overlaps(compared))


def _marked(split: str, entry: dict[str, Any]) -> str:
    marks = ["model-labelled"] * bool(entry.get("labelled_by")) + ["overlaps training"] * bool(entry["overlap"])
    return f"{split} ({', '.join(marks)})" if marks else split


def _overlaps(entries: dict[str, Any]) -> list[str]:
    return [entry["overlap"] for entry in entries.values() if entry["overlap"]]


def _with_notes(tables: Sequence[Sequence[Sequence[str]]], notes: Sequence[str]) -> str:
    return "\n\n".join([*(markdown_table(table) for table in tables if len(table) > 1), *notes])
