"""Each optional speed-up of the training step, on and off, and a profile of the step as it is by default.

A row's "peer" is our own step with one thing changed. The batches keep changing shape, as they do in an epoch.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

from asr.core.devices import TRITON, has_bfloat16
from asr.core.records import SAMPLE_RATE
from asr.settings.compose import compose
from benchmarks.measure import Bench, Clip, Row, Work
from benchmarks.train import make_batch, our_step

PRESET = ["experiment=librispeech_960_rnnt", "data.dir=DATA", "run.dir=RUN"]
TOY = ["model.encoder.layers=1", "model.encoder.dim=32", "model.encoder.subsampling_channels=8"]
BATCH_SECONDS = {"cuda": 300, "cpu": 30}
SETTLING, STEPS, PROFILE_ROWS = 4, 12, 20


class Switch(NamedTuple):
    overrides: Sequence[str] = ()
    precision: str | None = None
    context: Callable[[], AbstractContextManager[Any]] = nullcontext


SWITCHES = {
    "Triton off": Switch(context=lambda: patch.object(TRITON, "device_type", "none")),
    "cuDNN on": Switch(context=lambda: patch("asr.models.layers.avoids_cudnn", lambda x: False)),
    "float32": Switch(precision="float32"),
    "optim=adamw": Switch(["optim=adamw"]),
    "run.recompute=true": Switch(["run.recompute=true"]),
    "run.compile=true": Switch(["run.compile=true"]),  # last, since compiling can take minutes
}


def run(bench: Bench) -> Iterator[Row]:
    batches = [make_batch(clips, bench.device) for clips in _changing_shapes(bench)]
    audio_seconds = sum(int(batch.samples.sum()) for batch in batches) / SAMPLE_RATE / len(batches)
    usual = "bfloat16" if has_bfloat16(bench.device) else "float32"

    def step(switch: Switch) -> Work:
        overrides = [text.replace("compile=true", "compile=eager") if bench.toy else text for text in switch.overrides]
        work = our_step(compose("train", [*PRESET, *TOY * bench.toy, *overrides]), batches, switch.precision or usual)

        def switched() -> None:
            with switch.context():
                work()

        return switched

    default, clips = step(Switch()), len(batches[0].ids)
    if bench.wants(case := "profile of one step", clips):
        yield {"case": case, "table": _profile(bench, default)}
    for name, switch in SWITCHES.items():
        if bench.wants(case := f"train step, librispeech_960_rnnt, against {name}", clips):
            row = bench.compare_steady(case, clips, name, default, step(switch), SETTLING, STEPS)
            yield row | {"audio_seconds": audio_seconds}


def _changing_shapes(bench: Bench) -> list[list[Clip]]:
    """Batches of about equal audio, each of clips of another length."""
    if bench.toy:
        return [[Clip(1.0, 15)] * 2]
    by_length, count = sorted(bench.corpus), SETTLING + STEPS
    typical = by_length[len(by_length) // (2 * count) :: len(by_length) // count][:count]
    return [[clip] * round(BATCH_SECONDS[bench.device.type] / clip.seconds) for clip in reversed(typical)]


def _profile(bench: Bench, step: Work) -> str:
    for _ in range(0 if bench.toy else SETTLING):
        bench.seconds(step)
    with torch.profiler.profile() as profile:
        bench.seconds(step)
    cost = "self_device_time_total" if bench.device.type == "cuda" else "self_cpu_time_total"
    return profile.key_averages().table(sort_by=cost, row_limit=PROFILE_ROWS, max_name_column_width=50)
