"""A whole training step, from waveforms to the optimiser, beside each installed peer's Conformer with AdamW."""

import importlib.util
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from asr.core.devices import has_bfloat16
from asr.core.records import SAMPLE_RATE
from asr.data.loading import Batch
from asr.settings.compose import instantiate, plain, train_settings
from asr.settings.schema import Train
from asr.store.model_folder import build_network
from asr.training.optim import MuonAdamW
from asr.training.step import accelerate_network, batch_losses
from benchmarks.loss_peers import pruned_peer
from benchmarks.measure import Bench, Clip, Row
from benchmarks.peer_models import NemoModel, TransformersModel

PIECES = 500
SIZE_KEYS = ("layers", "dim", "kernel", "subsampling_channels")
SIZES = {(4, 144, 15, 32): 8, (16, 256, 31, 64): 8}  # and the clips in a batch
GPU_SIZES = {(16, 256, 31, 64): 48, (13, 512, 31, 128): 96}
TOY_SIZES = {(1, 32, 5, 8): 1}
NEMO_ARCHITECTURE = ["model.encoder.positions=relative", "model.encoder.conv_norm=batch", "optim=adamw"]
PEERS = {"NeMo": NemoModel, "transformers": TransformersModel}


def run(bench: Bench) -> Iterator[Row]:
    peers = [name for name in PEERS if importlib.util.find_spec(name.lower())]
    sizes = TOY_SIZES if bench.toy else GPU_SIZES if bench.device.type == "cuda" else SIZES
    precisions = ["float32", *["bfloat16"] * has_bfloat16(bench.device)]
    for size, precision, architecture in itertools.product(sizes, precisions, ["default", "identical"]):
        case, clips = f"train step, {size[0]} x {size[1]}, {precision}, {architecture} architecture", sizes[size]
        if not bench.wants(case, clips):
            continue
        overrides = [f"model.encoder.{key}={value}" for key, value in zip(SIZE_KEYS, size, strict=True)]
        identical = architecture == "identical"
        config = train_settings([*overrides, *NEMO_ARCHITECTURE * identical])
        batch = make_batch(bench.clips(clips, bucketed=True), bench.device)
        ours, audio = our_step(config, [batch], precision), {"audio_seconds": int(batch.samples.sum()) / SAMPLE_RATE}
        if not peers:
            yield bench.compare_steady(case, clips, "", ours, None) | audio
        for name in peers:
            peer = PEERS[name](config, PIECES, bench.device, identical).to(bench.device)
            theirs = Step(peer, partial(peer, batch), torch.optim.AdamW(peer.parameters(), 1e-4, fused=True), precision)
            row = bench.compare_steady(case, clips, f"{name} + {pruned_peer(bench.device)[0]}", ours, theirs)
            ours.check()
            theirs.check()
            row["ours_mb"], row["peer_mb"] = row["ours_mb"] + ours.held_mb(), row["peer_mb"] + theirs.held_mb()
            yield row | audio


def our_step(config: Train, batches: Sequence[Batch], precision: str, converted: bool = True) -> "Step":
    """Each call takes the next of `batches`, as at the end of a long run."""
    network = build_network(plain(config.model), PIECES).to(batches[0].audio.device)
    if converted:
        accelerate_network(network, config.run, hours_per_device=math.inf)
    augment = instantiate(config.data.spec_augment)
    criterion = instantiate(config.loss)
    turns = itertools.cycle(batches)

    def loss() -> Tensor:
        return batch_losses(network, augment, criterion, next(turns), done=1.0).total.sum()

    return Step(network, loss, MuonAdamW(network, config.optim.muon, 1e-4, 0.05, config.optim.betas), precision)


def make_batch(clips: list[Clip], device: torch.device) -> Batch:
    """Noise and random labels. As in a real bucket, the lengths spread over a tenth."""
    torch.manual_seed(0)
    samples = (
        torch.tensor([clip.seconds for clip in clips]) * torch.linspace(0.95, 1.05, len(clips)) * SAMPLE_RATE
    ).long()
    counts = torch.tensor([clip.labels(PIECES) for clip in clips])
    audio = torch.randn(len(clips), int(samples.max()), device=device) / 10
    labels = torch.randint(PIECES, (len(clips), int(counts.max())))
    return Batch([""] * len(clips), audio, samples, labels, counts, torch.ones(len(clips)), 0, [])


class Step:
    def __init__(
        self, model: nn.Module, loss: Callable[[], Tensor], optimizer: torch.optim.Optimizer, precision: str
    ) -> None:
        self.model = model
        self.parameters = list(model.parameters())
        self.loss = loss
        self.optimizer = optimizer
        self.precision = precision

    def __call__(self) -> None:
        with torch.autocast(self.parameters[0].device.type, torch.bfloat16, enabled=self.precision == "bfloat16"):
            loss = self.loss()
        loss.backward()
        self.gradient_norm = nn.utils.clip_grad_norm_(self.parameters, 5.0)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def check(self) -> None:
        if not self.gradient_norm.isfinite():
            raise RuntimeError("the gradient is not finite, so the timing means nothing")

    def held_mb(self) -> float:
        """The weights and the optimiser's state, which stay between steps."""
        moments = [value for state in self.optimizer.state.values() for value in state.values()]
        return sum(tensor.nbytes for tensor in [*self.parameters, *moments]) / 1e6
