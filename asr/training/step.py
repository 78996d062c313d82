"""The forward pass of training, from waveforms to losses."""

import torch
from omegaconf import DictConfig
from torch.fx.experimental import _config as shape_config
from torch.nn.utils.rnn import pad_sequence

from asr.core.devices import has_bfloat16, pick_device
from asr.core.errors import InputError
from asr.data.augment import SpecAugment
from asr.data.loading import Batch
from asr.inference.encoding import ClipEncoder
from asr.models import Conformer, Transducer
from asr.models.packing import Packing
from asr.training.criterion import Criterion, Encoded, Losses


def training_setup(trainer: DictConfig) -> tuple[torch.device, str]:
    """The kind of device that the `trainer` group asks for, and its precision, in Lightning's words."""
    device = pick_device({"auto": None, "gpu": "cuda"}.get(trainer.accelerator, trainer.accelerator))
    return device, str(trainer.precision or ("bf16-mixed" if has_bfloat16(device) else "32-true"))


def tune_encoder(encoder: Conformer, run: DictConfig) -> None:
    """Apply `run.recompute` and `run.compile`."""
    encoder.recompute = run.recompute
    if not run.compile:
        return
    backend = "inductor" if run.compile is True else run.compile
    if backend not in torch.compiler.list_backends(exclude_tags=()):
        raise InputError(f"run.compile must be true or a back end of torch.compile; got {backend}")
    shape_config.use_duck_shape = False  # sizes that are equal in the first batch need not stay so
    for block in encoder.blocks:  # block by block, so that one graph serves every layer and every length
        block.compile(dynamic=True, backend=backend)


def batch_losses(
    network: Transducer, augment: SpecAugment, criterion: Criterion, batch: Batch, done: float, views: int | None = None
) -> Losses:
    """`done` is the share of the run so far. `views` replaces the number that the criterion asks for by then."""
    views = views or criterion.views(done)
    features, lengths = network.frontend(batch.audio, batch.samples)
    features, lengths = network.normalise(features).repeat(views, 1, 1), lengths.repeat(views)
    encoded = Encoded(*network.encoder(augment.at(done)(features, lengths), lengths))
    return criterion(network, encoded, batch.labels, batch.label_lengths, done)


def cached_losses(network: Transducer, frozen: ClipEncoder, criterion: Criterion, batch: Batch, done: float) -> Losses:
    clips = [row[:length].numpy(force=True) for row, length in zip(batch.audio, batch.samples, strict=True)]
    frames = frozen.unprojected(clips)
    padded, lengths = pad_sequence(frames, batch_first=True), torch.tensor(list(map(len, frames)))
    packing = Packing(lengths, padded.shape[1], padded.device)
    return criterion(network, Encoded(packing.pack(padded), lengths, packing), batch.labels, batch.label_lengths, done)
