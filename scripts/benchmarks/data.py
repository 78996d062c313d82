"""The loader's speed on one core, and the time from launch to the first step on a manifest of 960 h."""

import gzip
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import torch

from asr.audio.reading import read_audio
from asr.core.records import SAMPLE_RATE, Utterance
from asr.data.augment import WaveformAugment
from asr.data.batches import BatchOrder
from asr.data.corpus import Corpus, manifest_path
from asr.data.loading import BatchReader
from asr.data.prepare import prepare
from asr.data.sources import DEMO_CORPUS, Source
from asr.store.checkpoint import CHECKPOINTS, newest_checkpoint
from asr.text.tokenizer import Tokenizer
from benchmarks.measure import Bench, Row

FILES, LIBRISPEECH_960 = 64, 281_000


def run(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        utterances = write_corpus(bench, data)
        for noise in (False, True):
            if bench.wants(case := "loader, FLAC, speed and gain" + ", noise" * noise, FILES):
                augment = WaveformAugment(6, utterances * noise, 0.5)
                reader = BatchReader(Tokenizer.train(bench.texts, "unigram", 500), augment)
                order = BatchOrder(utterances, ([0.9, 1.0, 1.1] * FILES)[:FILES], 0, 1.0)
                threads = torch.get_num_threads()
                torch.set_num_threads(1)  # as in a worker
                row = bench.compare(case, FILES, "", lambda reader=reader, order=order: reader[order], None)  # type: ignore[misc]
                torch.set_num_threads(threads)
                yield row | {"audio_seconds": sum(utterance.duration for utterance in utterances)}
        template = [
            json.loads(line) for line in gzip.decompress(manifest_path(data, "train").read_bytes()).splitlines()
        ]
        for size in (LIBRISPEECH_960, 10 * LIBRISPEECH_960):
            if bench.wants(f"launch, {size:,} utterances", 1):
                yield from launches(bench, data, template, size)


def write_corpus(bench: Bench, data: Path) -> list[Utterance]:
    """FLAC files of real lengths, cut from the demo's speech."""
    data.mkdir()
    speech, rng, listed = read_audio(DEMO_CORPUS / "john.opus"), np.random.default_rng(0), []
    for index, clip in enumerate(bench.clips(FILES)):
        start = int(rng.integers(len(speech) - 20 * SAMPLE_RATE))
        soundfile.write(data / f"{index}.flac", speech[start : start + int(clip.seconds * SAMPLE_RATE)], SAMPLE_RATE)
        listed.append(Utterance(str(index), str(data / f"{index}.flac"), bench.texts[index]))
    prepare("table", Source({"train": listed}), data)
    return Corpus(data).read("train")


def launches(bench: Bench, data: Path, template: list[dict], size: int) -> Iterator[Row]:
    with gzip.open(manifest_path(data, "train"), "wt", compresslevel=1) as file:
        for index in range(size):
            cut = template[index % FILES]
            cut["id"], cut["supervisions"][0]["text"] = f"{index:016}", bench.texts[index % len(bench.texts)]
            print(json.dumps(cut), file=file)
    run_dir = data / f"run-{size}"
    for workers in (0, 2, 8):
        case = "resume at 90 % of an epoch" if workers else "launch"
        if workers and (checkpoint := newest_checkpoint(run_dir / CHECKPOINTS)):
            checkpoint.progress["consumed"] = int(0.9 * checkpoint.progress["batches"])
            checkpoint.save()
        settings = ["model/encoder=tiny", "data.batch_seconds=100", "data.dev=[]", "data.max_tokens_per_second=999"]
        settings += [
            f"data.dir={data}",
            f"run.dir={run_dir}",
            f"data.num_workers={workers}",
            "trainer.log_every_n_steps=1",
        ]
        began = time.perf_counter()
        with subprocess.Popen([sys.executable, "-m", "asr", "train", *settings], stderr=subprocess.DEVNULL) as job:
            rows = _rows(run_dir)
            while _rows(run_dir) <= rows:
                assert job.poll() is None, f"the run failed; see {run_dir}/train.log"
                time.sleep(0.05)
            seconds, megabytes = time.perf_counter() - began, _shared_megabytes(job.pid)
            job.terminate()
        name = f"{case}, {size:,} utterances, {workers} workers"
        yield {"case": name, "batch": 1, "peer": "", "device": bench.device.type} | {
            "ours_s": seconds,
            "ours_mb": megabytes,
            "peer_s": None,
            "peer_mb": None,
        }


def _rows(run_dir: Path) -> int:
    return sum(len(path.read_text().splitlines()[1:]) for path in run_dir.glob("metrics.csv"))


def _shared_megabytes(pid: int) -> float:
    """Of a process and its children, with each shared page counted once."""
    processes = [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    sizes = (re.findall(r"^Pss: +(\d+)", Path(f"/proc/{p}/smaps_rollup").read_text(), re.MULTILINE) for p in processes)
    return sum(int(size[0]) for size in sizes) * 1024 / 1e6
