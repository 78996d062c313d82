"""Time, memory and utterance lengths, for every suite."""

import ctypes
import gc
import random
import re
import statistics
import string
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from asr.core.devices import pick_device

Work = Callable[[], object]
Row = dict[str, Any]

SECONDS_PER_SIDE, MOST_ROUNDS, SLOW_SECONDS = 1.0, 9, 3.0
STEADY_ROUNDS = 3
# SentencePiece on LibriSpeech's train-clean-5, whose text gives at most 4,611 pieces.
CHARACTERS_PER_PIECE = {500: 2.69, 1024: 3.21, 8192: 4.19}
CHARACTERS_PER_SECOND = 14.6


class Clip(NamedTuple):
    seconds: float
    characters: int

    def labels(self, pieces: int) -> int:
        return max(round(self.characters / CHARACTERS_PER_PIECE[pieces]), 1)


class Bench:
    def __init__(self, device: str | None, shapes: Path, audio: Path, only: str, toy: bool) -> None:
        self.toy = toy
        self.device, self.audio, self.only = pick_device(device), audio, re.compile(only)
        if shapes.exists():
            rows = [line.split("\t") for line in shapes.read_text().splitlines()]
            self.texts = [text for *_, text in rows]
            self.shapes, self.corpus = shapes.stem, [Clip(float(seconds), len(text)) for _, seconds, text in rows]
        else:
            rng = random.Random(0)
            lengths = [rng.triangular(2, 17, 16) for _ in range(1500)]
            words = ["".join(rng.choices(string.ascii_uppercase, k=rng.randint(2, 7))) for _ in range(5000)]
            self.texts = [" ".join(rng.choices(words, k=round(2.7 * seconds))) for seconds in lengths]
            self.shapes, self.corpus = "seeded", [Clip(s, round(s * CHARACTERS_PER_SECOND)) for s in lengths]

    def wants(self, case: str, batch: int) -> bool:
        return bool(self.only.search(f"{case}, batch {batch}"))

    def clips(self, batch: int, bucketed: bool = False) -> list[Clip]:
        """A random draw, or neighbours in length around the median, which leave a peer almost no padding."""
        if bucketed:
            return sorted(self.corpus)[len(self.corpus) // 2 :][:batch]
        return random.Random(batch).sample(self.corpus, batch)

    def free_bytes(self) -> int:
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
            return torch.cuda.mem_get_info(self.device)[0]
        return _kilobytes("/proc/meminfo", "MemAvailable")

    def compare(self, case: str, batch: int, peer: str, ours: Work, theirs: Work | None, *, rest: float = 0) -> Row:
        """The median of alternating rounds, after one to warm up and one to measure memory. A slow peer runs once.

        Where both sides return a list, one result per utterance, the row counts those that are equal.
        `rest` is the seconds before each timed call, for a peer whose own threads go on spinning after its work.
        """
        sides = {"ours": ours} | ({"peer": theirs} if theirs else {})
        row = self.row(case, batch, peer)
        times: dict[str, list[float]] = {name: [] for name in sides}
        results: dict[str, object] = {}
        for name, work in sides.items():
            seconds, row[f"{name}_mb"] = self._extra_megabytes(partial(_keep, results, name, work))
            if name == "peer" and seconds > SLOW_SECONDS:
                times[name].append(seconds)
            else:
                row[f"{name}_mb"] = self._extra_megabytes(work)[1]
                work()  # the allocator settles again
        if isinstance(found := results["ours"], list) and isinstance(expected := results.get("peer"), list):
            row["equal"] = f"{sum(a == b for a, b in zip(found, expected, strict=True))} of {len(found)}"
        for _ in range(1 if self.toy else MOST_ROUNDS):
            for name, work in sides.items():
                if sum(times[name]) < SECONDS_PER_SIDE:
                    time.sleep(rest)
                    times[name].append(self.seconds(work))
        return row | {f"{name}_s": statistics.median(values) for name, values in times.items()}

    def compare_steady(
        self, case: str, batch: int, peer: str, ours: Work, theirs: Work | None, settling: int = 2, steps: int = 4
    ) -> Row:
        """Each side's median over steps that follow one another, as in training, after some to settle the allocator."""
        row = self.row(case, batch, peer)
        settling, steps, rounds = (0, 1, 1) if self.toy else (settling, steps, STEADY_ROUNDS)
        for name, work in ({"ours": ours} | ({"peer": theirs} if theirs else {})).items():
            self.seconds(partial(_repeat, work, settling))
            together = steps if self.device.type == "cuda" else 1  # a GPU runs one step while the next is launched
            times = [self.seconds(partial(_repeat, work, together)) / together for _ in range(rounds)]
            row[f"{name}_s"] = statistics.median(times)
            row[f"{name}_mb"] = self._extra_megabytes(work)[1]
        return row

    def row(self, case: str, batch: int, peer: str) -> Row:
        row = {"case": case, "batch": batch, "peer": peer, "device": self.device.type, "peer_s": None, "peer_mb": None}
        return row | {"shapes": self.shapes, "threads": torch.get_num_threads(), "torch": torch.__version__}

    def seconds(self, work: Work) -> float:
        self._synchronise()
        began = time.perf_counter()
        work()
        self._synchronise()
        return time.perf_counter() - began

    def _synchronise(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def _extra_megabytes(self, work: Work) -> tuple[float, float]:
        """Seconds, and the peak over the level before: allocated bytes on a GPU, resident bytes on Linux."""
        gc.collect()
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)
            before = torch.cuda.memory_allocated(self.device)
            return self.seconds(work), (torch.cuda.max_memory_allocated(self.device) - before) / 1e6
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before = _kilobytes("/proc/self/status", "VmRSS")
        return self.seconds(work), (_kilobytes("/proc/self/status", "VmHWM") - before) / 1e6

    @staticmethod
    def describe(row: Row) -> str:
        if "operators" in row:
            text = f"{row['case']}: {row['operators']:,g} operators, {row['waits']:g} waits"
            return text + (f"; {row['launches']:,} launches with the blocks as graphs" if "launches" in row else "")
        if "compilations" in row:
            return f"{row['case']}: {row['compilations']} compilations in {row['batches']} batches"
        if "table" in row:
            return f"{row['case']}:\n{row['table']}"
        text = f"{row['case']}, batch {row['batch']}: {row['ours_s']:.4f} s, {row['ours_mb']:,.0f} MB"
        if row.get("audio_seconds"):
            text += f" ({row['audio_seconds'] / row['ours_s']:,.0f} audio seconds per second)"
        if row.get("flop"):
            rate = row["flop"] / row["ours_s"]
            text += f" ({rate / 1e12:,.0f} TFLOP/s, {rate / row['peak_flops']:.0%} of a large product's)"
        if row.get("limit_s"):
            text += f" ({row['ours_s'] / row['limit_s']:.1f}x the product limit)"
        if row["peer_s"]:
            text += f"; {row['peer']} {row['peer_s']:.4f} s, {row['peer_mb']:,.0f} MB"
            speed, memory = row["peer_s"] / row["ours_s"], row["ours_mb"] / max(row["peer_mb"], 1)
            text += f"; {speed:.2f}x the speed in {memory:.2f} of the memory"
        return text + (f"; {row['equal']} equal" if "equal" in row else "")


def peak_bytes(pid: int) -> int:
    """Resident, for another process; 0 once it has ended."""
    with suppress(OSError, StopIteration):
        return _kilobytes(f"/proc/{pid}/status", "VmHWM")
    return 0


def _repeat(work: Work, times: int) -> None:
    for _ in range(times):
        work()


def _keep(results: dict[str, object], name: str, work: Work) -> None:
    results[name] = result if isinstance(result := work(), list) else None


def _kilobytes(path: str, field: str) -> int:
    """A field of a /proc file, in bytes."""
    return 1024 * next(int(line.split()[1]) for line in Path(path).read_text().splitlines() if line.startswith(field))
