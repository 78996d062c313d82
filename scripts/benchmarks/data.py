"""The loader's speed on one core, beside Lhotse's, and the time from launch to the first step on a large index."""

import dataclasses
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import soundfile
import torch
from lhotse import CutSet
from lhotse.dataset import (
    AudioSamples,
    DynamicBucketingSampler,
    K2SpeechRecognitionDataset,
    PerturbSpeed,
    PerturbVolume,
)
from lhotse.shar import SharWriter

from asr.audio.reading import read_audio
from asr.audio.shards import close_shards
from asr.core.records import SAMPLE_RATE, Utterance
from asr.data.batch_source import Share
from asr.data.corpus import CONTENTS, Corpus, contents, index_path, manifest_path
from asr.data.index import BATCH_ROWS, SCHEMA, write_index
from asr.data.prepare import prepare
from asr.data.shards import shar
from asr.data.sources import DEMO_CORPUS, Source
from asr.settings.compose import train_settings
from asr.store.checkpoint import CHECKPOINTS, newest_checkpoint
from asr.text.tokenizer import Tokenizer
from asr.training.corpora import read_splits
from asr.training.training_set import TrainingSet
from benchmarks.measure import Bench, Row

FILES = 600
SHARD_ROWS = 200
BATCH_SECONDS = 300
ROUNDS = 3
LAUNCHES = {281_000: [8], 30_000_000: [8, 12]}  # utterances, and the numbers of workers that resume

Epoch = Callable[[], float]  # goes through the corpus, and returns the seconds of audio that it gave


def run(bench: Bench) -> Iterator[Row]:
    torch.set_num_threads(1)  # as in a worker
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        loose = write_corpus(bench, scratch / "loose")
        tokenizer = Tokenizer.train(bench.texts, "unigram", 500)
        for noise in (False, True):
            if bench.wants(case := "loader, loose FLAC" + ", noise" * noise, BATCH_SECONDS):
                settings = [f"data.noise.dir={loose}", "data.noise.splits=[train]"] * noise
                yield _rates(bench, case, {"ours": our_epoch(loose, tokenizer, *settings)})
        for codec in ("flac", "wav", "opus"):
            if bench.wants(case := f"loader, Shar, {codec}", BATCH_SECONDS):
                shards, data = write_shards(loose, codec)
                epoch = our_epoch(data, tokenizer)
                row = _rates(bench, case, {"ours": epoch, "peer": lhotses_epoch(shards, loose)})
                yield row | {"case": f"{case}, {_files_opened(epoch)} files opened for {FILES} utterances"}
        for size in LAUNCHES:
            if bench.wants(f"launch, {size:,} utterances", 1):
                yield from launches(bench, write_large_index(write_shards(loose, "flac")[1], size), size)


def write_corpus(bench: Bench, data: Path) -> Path:
    """FLAC files of real lengths, cut from the speech in `bench.audio`, or else from the demo's."""
    data.mkdir()
    files = sorted(bench.audio.rglob("*.flac")) or [DEMO_CORPUS / "john.opus"]
    speech = np.concatenate([read_audio(file) for file in files])
    rng = np.random.default_rng(0)
    listed = []
    for index, clip in enumerate(bench.corpus[:FILES]):
        start = int(rng.integers(len(speech) - 20 * SAMPLE_RATE))
        soundfile.write(data / f"{index}.flac", speech[start : start + int(clip.seconds * SAMPLE_RATE)], SAMPLE_RATE)
        listed.append(Utterance(str(index), str(data / f"{index}.flac"), bench.texts[index]))
    prepare("table", Source({"train": listed}), data)
    return data


def write_shards(loose: Path, codec: str) -> tuple[Path, Path]:
    """Shar as Lhotse writes it, and its prepared folder."""
    shards = loose.with_name(codec)
    data = loose.with_name(f"{codec}-data")
    if not shards.exists():
        shards.mkdir()
        options = {"shard_size": SHARD_ROWS, "warn_unused_fields": False}
        with SharWriter(shards, {"recording": codec}, **options) as writer:
            for cut in CutSet.from_file(manifest_path(loose, "train")):
                writer.write(cut)
        prepare("shar", shar(shards, "train"), data)
    return shards, data


def our_epoch(data: Path, tokenizer: Tokenizer, *overrides: str) -> Epoch:
    settings = train_settings([f"data.batch_seconds={BATCH_SECONDS}", *overrides])
    source = TrainingSet(settings, read_splits(Corpus(data), "train", "train"), tokenizer)
    reader = source.reader()
    return lambda: sum(int(reader[order].samples.sum()) for order in source.orders(0, 0, Share(0, 1, 1))) / SAMPLE_RATE


def lhotses_epoch(shards: Path, loose: Path) -> Epoch:
    """The same speeds and gains. It is given its buckets' limits, and does not tokenise."""
    transforms = [PerturbSpeed([0.9, 1.1], p=2 / 3), PerturbVolume(p=1, scale_low=0.5, scale_high=2)]
    dataset = K2SpeechRecognitionDataset(cut_transforms=transforms, input_strategy=AudioSamples())
    limits = statistics.quantiles(sorted({each.duration for each in Corpus(loose).read("train")}), n=10)

    def epoch() -> float:
        cuts = CutSet.from_shar(in_dir=shards, shuffle_shards=True).resample(SAMPLE_RATE)
        sampler = DynamicBucketingSampler(cuts, max_duration=BATCH_SECONDS, shuffle=True, duration_bins=limits)
        return sum(int(dataset[batch]["supervisions"]["num_samples"].sum()) for batch in sampler) / SAMPLE_RATE

    return epoch


def _rates(bench: Bench, case: str, sides: dict[str, Epoch]) -> Row:
    """Each side's processor seconds for an hour of audio: the median of alternating rounds, after one to warm up."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(1 + ROUNDS):
        for name, epoch in sides.items():
            began = time.process_time()
            hours = epoch() / 3600
            times[name].append((time.process_time() - began) / hours)
    row = bench.row(case, BATCH_SECONDS, "Lhotse") | {"audio_seconds": 3600, "ours_mb": 0, "peer_mb": 0}
    return row | {f"{name}_s": statistics.median(values[1:]) for name, values in times.items()}


def _files_opened(epoch: Epoch) -> int:
    events: Counter[str] = Counter()
    close_shards()
    is_counting = True  # a hook cannot be removed, and must not slow the later rounds
    sys.addaudithook(lambda event, _: events.update([event]) if is_counting else None)
    epoch()
    is_counting = False
    return events["open"]


def write_large_index(data: Path, size: int) -> Path:
    """The rows of `data` again and again, each with an id of its own."""
    corpus = Corpus(data)
    index = corpus.index("train")
    (rows,) = index.scan()

    def batches() -> Iterator[pa.RecordBatch]:
        for first in range(0, size, BATCH_ROWS):
            numbers = np.arange(first, min(first + BATCH_ROWS, size))
            ids = pa.array(numbers + 10**15).cast(SCHEMA.field("id").type)
            yield rows.take(numbers % len(rows)).set_column(SCHEMA.get_field_index("id"), "id", ids)

    large = data.with_name(f"data-{size}")
    large.mkdir()
    write_index(index_path(large, "train"), batches(), index.summary)
    info = corpus.splits["train"]
    info = dataclasses.replace(info, utterances=size, expected_utterances=size, seconds=info.seconds * size / len(rows))
    (large / CONTENTS).write_text(json.dumps(contents("shar", {"train": info})))
    return large


def launches(bench: Bench, data: Path, size: int) -> Iterator[Row]:
    run_dir = data / "run"
    settings = ["model/encoder=tiny", "data.batch_seconds=100", "data.dev=[]", "trainer.log_every_n_steps=1"]
    command = [sys.executable, "-m", "asr", "train", *settings, f"data.dir={data}", f"run.dir={run_dir}"]
    for workers in (0, *LAUNCHES[size]):
        if workers and (checkpoint := newest_checkpoint(run_dir / CHECKPOINTS)):
            checkpoint.progress["consumed"] = int(0.9 * checkpoint.progress["batches"])
            checkpoint.save()
        rows = _rows(run_dir)
        began = time.perf_counter()
        with psutil.Popen([*command, f"data.num_workers={workers}"], stderr=subprocess.DEVNULL) as job:
            peak = 0
            while _rows(run_dir) <= rows:
                assert job.poll() is None, (run_dir / "train.log").read_text()
                time.sleep(0.2)
                peak = max(peak, job.memory_info().rss)
            seconds = time.perf_counter() - began
            together = sum(process.memory_full_info().pss for process in (job, *job.children()))
            job.terminate()
        case = f"{'resume at 90 % of an epoch' if workers else 'launch'}, {size:,} utterances, {workers} workers"
        yield bench.row(f"{case}, {peak / 1e6:,.0f} MB in the main one", 1, "") | {
            "ours_s": seconds,
            "ours_mb": together / 1e6,
        }


def _rows(run_dir: Path) -> int:
    return sum(len(path.read_text().splitlines()[1:]) for path in run_dir.glob("metrics.csv"))
