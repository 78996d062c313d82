"""How much audio a device takes at once, and how many such batches make an optimiser step."""

import math
from typing import NamedTuple

import lightning
import torch

from asr.core.errors import InputError
from asr.core.ranks import from_all_ranks
from asr.settings import schema
from asr.training import memory
from asr.training.training_set import TrainingSet

USABLE_GPU_SHARE = 0.8  # the rest is for fragmentation, gradient buckets and dev WER
USABLE_HOST_SHARE = 0.5
MIN_STEPS_PER_EPOCH = 20  # for an automatic batch size with no `data.step_seconds`


def size_batches(settings: schema.Train, training_set: TrainingSet, trainer: lightning.Trainer) -> None:
    """Settle `data.batch_seconds=auto` and the trainer's accumulation. All ranks call this, and get the same."""
    data = settings.data
    ranks = trainer.world_size
    if data.step_seconds:
        seconds = data.batch_seconds
        if seconds == "auto":
            seconds = _fitting_batch(settings, training_set, trainer).seconds_of_a_split_step
        plan = training_set.plan(0)
        parts = max(data.step_seconds / seconds, plan.most_tokens / data.batch_tokens)
        parts = min(parts, plan.most_clips)  # no part is smaller than one utterance
        trainer.accumulate_grad_batches = max(math.ceil(parts / ranks), trainer.accumulate_grad_batches)
    elif data.batch_seconds == "auto":
        fitting = _fitting_batch(settings, training_set, trainer)
        enough_steps = math.ceil(training_set.durations.sum() / (MIN_STEPS_PER_EPOCH * ranks))
        data.batch_seconds = min(int(fitting.clips * fitting.seconds), enough_steps)
        data.batch_tokens = fitting.clips * fitting.labels


def describe_step(data: schema.Data, trainer: lightning.Trainer) -> str:
    slots = trainer.world_size * trainer.accumulate_grad_batches
    step_seconds = data.step_seconds or data.batch_seconds * slots
    return (
        f"steps of {step_seconds:g} s: batches of {step_seconds / slots:.4g} s, "
        f"{trainer.accumulate_grad_batches} accumulated, on {trainer.world_size} x {trainer.strategy.root_device.type}"
    )


class Capacity(NamedTuple):
    """Every device holds this many `clips` of the worst kind: the longest `seconds`, with the most `labels`."""

    clips: int
    seconds: float
    labels: int

    @property
    def seconds_of_a_split_step(self) -> float:
        """A step is split between whole clips, so a device's part can pass its share by one, or to twice the share."""
        return max(self.clips - 1, self.clips / 2) * self.seconds


def _fitting_batch(settings: schema.Train, training_set: TrainingSet, trainer: lightning.Trainer) -> Capacity:
    """Measurements differ between ranks, and so can their GPUs, so the least counts."""
    seconds = float(training_set.durations.max()) / min(settings.data.speeds)
    labels = max(int(training_set.tokens.max()), 1)
    try:
        clips: int | InputError = _fitting_clips(settings, training_set.tokenizer.size, seconds, labels, trainer)
    except InputError as error:  # the other ranks would wait for this one
        clips = error
    found = from_all_ranks(clips)
    if failure := next((clips for clips in found if isinstance(clips, InputError)), None):
        raise failure
    return Capacity(min(clips for clips in found if isinstance(clips, int)), seconds, labels)


def _fitting_clips(settings: schema.Train, pieces: int, seconds: float, labels: int, trainer: lightning.Trainer) -> int:
    device = trainer.strategy.root_device
    if device.type == "cuda":  # other programs may hold some of it
        budget = USABLE_GPU_SHARE * (torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device))
    else:
        budget = USABLE_HOST_SHARE * memory.device_memory(device) / trainer.num_devices
    torch.manual_seed(settings.seed)
    probe = memory.Probe(settings, pieces, seconds, labels, settings.loss.band, device)
    clips = probe.line(probe.step, probe.state).largest(budget)
    if not clips:
        raise InputError(f"one clip of {seconds:.0f} s does not fit in {budget / 1e9:.1f} GB; try run.recompute=true")
    return clips
