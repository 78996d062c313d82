"""The training step of the 960 h preset at two batch sizes, a profile of it, and each speed-up turned off.

A row's "peer" is our own step with one thing changed. The batches keep changing shape, as they do in an epoch.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from asr.core.devices import has_bfloat16
from asr.core.records import SAMPLE_RATE
from asr.data.loading import Batch
from asr.settings.compose import train_settings
from benchmarks.measure import Bench, Clip, Row
from benchmarks.train import Step, make_batch, our_step

PRESET = "experiment=librispeech_960_rnnt"
TOY = ["model.encoder.layers=1", "model.encoder.dim=32", "model.encoder.subsampling_channels=8"]
BATCH_SECONDS = {"cuda": (300, 1200), "cpu": (30,)}  # the preset's step on eight GPUs, and on two
PEAK_SIZE = {"cuda": 16_384, "cpu": 1024}
SHAPES = 4
PROFILE_ROWS = 25


class Switch(NamedTuple):
    overrides: Sequence[str] = ()
    converted: bool = True


SWITCHES = {
    "run.compile=false": Switch(["run.compile=false"]),
    "plain PyTorch layers": Switch(converted=False),
}


def run(bench: Bench) -> Iterator[Row]:
    for seconds in BATCH_SECONDS[bench.device.type]:
        batches = [make_batch(clips, bench.device) for clips in _changing_shapes(bench, seconds)]
        clips = len(batches[0].ids)
        default = _step(bench, Switch(), batches)
        work = {"audio_seconds": _mean_seconds(batches), "flop": _flop(default.model, batches)}
        work["peak_flops"] = _peak_flops(bench)
        for name, switch in SWITCHES.items():
            if bench.wants(case := f"train step, librispeech_960_rnnt, {seconds} s, against {name}", clips):
                other = _step(bench, switch, batches)
                yield bench.compare_steady(case, clips, name, default, other, settling=SHAPES, steps=SHAPES) | work
                default.check()
        if bench.wants(case := f"profile of one step of {seconds} s", clips):
            yield {"case": case, "table": _profile(bench, default)}


def _step(bench: Bench, switch: Switch, batches: Sequence[Batch]) -> Step:
    settings = train_settings([PRESET, *TOY * bench.toy, *switch.overrides])
    return our_step(settings, batches, "bfloat16" if has_bfloat16(bench.device) else "float32", switch.converted)


def _changing_shapes(bench: Bench, seconds: float) -> list[list[Clip]]:
    """Batches of about equal audio, each of clips of another length."""
    if bench.toy:
        return [[Clip(1.0, 15)] * 2]
    by_length = sorted(bench.corpus)
    stride = len(by_length) // SHAPES
    typical = by_length[stride // 2 :: stride][:SHAPES]
    return [[clip] * round(seconds / clip.seconds) for clip in reversed(typical)]


def _mean_seconds(batches: Sequence[Batch]) -> float:
    return sum(int(batch.samples.sum()) for batch in batches) / SAMPLE_RATE / len(batches)


def _flop(network: Any, batches: Sequence[Batch]) -> float:
    """Of a mean step, counting only the encoder's blocks: their weights and attention, on both of CR-CTC's views."""
    encoder = network.encoder
    frames = torch.cat([batch.samples for batch in batches]) / (SAMPLE_RATE / 100 * encoder.subsampling)
    weights = sum(weight.numel() for weight in encoder.blocks.parameters() if weight.ndim > 1)
    attention = 2 * encoder.dim * len(encoder.blocks) * frames
    multiplications = 2 * float((frames * (weights + attention)).sum()) / len(batches)
    return 6 * multiplications  # a multiplication and an addition, once forwards and twice backwards


def _peak_flops(bench: Bench) -> float:
    """The rate of a large matrix product on this device, in the step's precision."""
    size = PEAK_SIZE[bench.device.type]
    matrix = torch.randn(size, size, device=bench.device, dtype=torch.bfloat16 if has_bfloat16(bench.device) else None)
    return 2 * size**3 / min(bench.seconds(lambda: matrix @ matrix) for _ in range(5))


def _profile(bench: Bench, step: Step) -> str:
    for _ in range(0 if bench.toy else SHAPES):
        bench.seconds(step)
    with torch.profiler.profile() as profile:
        bench.seconds(step)
    events = profile.key_averages()
    launches = sum(event.count for event in events if "LaunchKernel" in event.key or "GraphLaunch" in event.key)
    cost = "self_device_time_total" if bench.device.type == "cuda" else "self_cpu_time_total"
    compilations = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    table = events.table(sort_by=cost, row_limit=PROFILE_ROWS, max_name_column_width=50)
    return f"{launches:,} launches; {compilations} compilations so far\n{table}"
