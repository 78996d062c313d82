"""The forward pass of training, from waveforms to losses."""

from collections.abc import Sequence

import torch
from torch.nn.utils.rnn import pad_sequence

from asr import accelerate
from asr.core.devices import has_bfloat16, pick_device
from asr.data.augment import SpecAugment
from asr.data.loading import Batch
from asr.inference.encoding import ClipEncoder
from asr.models import Encoded, Transducer
from asr.settings import schema
from asr.training.criterion import Criterion, Losses
from asr.training.heads import Head

COMPILE_FROM_HOURS = 1_000  # of audio on each GPU; a shorter run would not win back the time that compiling takes


def batch_losses(
    network: Transducer,
    augment: SpecAugment,
    criterion: Criterion,
    batch: Batch,
    done: float,
    views: int | None = None,
    further: Sequence[Head] = (),
) -> Losses:
    """`done` is the share of the run so far. `views` replaces the number that the criterion asks for by then."""
    views = views or criterion.views(done)
    features, lengths = network.frontend(batch.audio, batch.samples)  # [B, T, bins]
    features = network.normalise(features).repeat(views, 1, 1)
    lengths = lengths.repeat(views)
    features = augment.at(done)(features, lengths)
    encoded = network.encoder(features, lengths)
    return criterion(network, encoded, batch.labels, batch.label_lengths, done, further)


def cached_losses(network: Transducer, frozen: ClipEncoder, criterion: Criterion, batch: Batch, done: float) -> Losses:
    """As `batch_losses`, with the frames of a `frozen` encoder that keeps them on disk."""
    frames = frozen.unprojected(batch.clips())
    encoded = Encoded.from_padded(pad_sequence(frames, batch_first=True), torch.tensor(list(map(len, frames))))
    return criterion(network, encoded, batch.labels, batch.label_lengths, done)


def training_device(trainer: schema.Trainer) -> torch.device:
    """The kind of device that the `trainer` group asks for."""
    return pick_device({"auto": None, "gpu": "cuda"}.get(trainer.accelerator, trainer.accelerator))


def training_precision(trainer: schema.Trainer) -> str:
    """In Lightning's words."""
    return str(trainer.precision or ("bf16-mixed" if has_bfloat16(training_device(trainer)) else "32-true"))


def accelerate_network(network: Transducer, run: schema.Run, hours_per_device: float) -> None:
    """Convert `network` for training on its device, as `run.compile` and `run.recompute` ask."""
    compiles = run.compile
    if compiles is None:  # the compiler picks its kernels by timing them, so two launches can round differently
        is_worth_it = hours_per_device >= COMPILE_FROM_HOURS and not torch.are_deterministic_algorithms_enabled()
        compiles = is_worth_it and accelerate.can_compile_for_gpu(network.device)
    compiler = "inductor" if compiles is True else compiles or None
    accelerate.for_training(network, compiler, recompute=run.recompute, cuda_graphs=run.compile is not False)
