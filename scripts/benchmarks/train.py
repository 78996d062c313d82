"""A whole training step, from waveforms to the optimiser, beside NeMo's Conformer with k2's pruned loss and AdamW."""

import importlib.util
import itertools
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from asr.config import compose, instantiate, plain
from asr.data.loading import Batch
from asr.devices import has_bfloat16
from asr.records import SAMPLE_RATE
from asr.store.folder import build_network
from asr.training.optim import MuonAdamW
from asr.training.step import batch_losses
from benchmarks.loss_peers import pruned_peer
from benchmarks.measure import Bench, Clip, Row
from benchmarks.nemo_model import NemoModel

PIECES, BATCH = 500, 8
SIZES = {"4 x 144": (4, 144, 15, 32), "16 x 256": (16, 256, 31, 64)}  # layers, dim, kernel, subsampling channels
NEMO_ARCHITECTURE = ["model.encoder.positions=relative", "model.encoder.conv_norm=batch", "optim=adamw"]


def run(bench: Bench) -> Iterator[Row]:
    if not importlib.util.find_spec("nemo"):
        raise SystemExit("the train suite needs NeMo: run `make peers`")
    precisions = ["float32", *["bfloat16"] * has_bfloat16(bench.device)]
    for size, precision, architecture in itertools.product(SIZES, precisions, ["default", "identical"]):
        if not bench.wants(case := f"train step, {size}, {precision}, {architecture} architecture", BATCH):
            continue
        keys = ("layers", "dim", "kernel", "subsampling_channels")
        overrides = [f"model.encoder.{key}={value}" for key, value in zip(keys, SIZES[size], strict=True)]
        identical = architecture == "identical"
        config = compose("train", ["data.dir=DATA", "run.dir=RUN", *overrides, *NEMO_ARCHITECTURE * identical])
        batch = make_batch(bench.clips(BATCH, bucketed=True), bench.device)

        network = build_network(plain(config.model), PIECES).to(bench.device)
        forward = partial(
            batch_losses, network, instantiate(config.data.spec_augment), instantiate(config.loss), batch, 1.0
        )
        optimizer = MuonAdamW(network, config.optim.muon, 1e-4, 0.05, config.optim.betas)
        ours = Step(network, lambda forward=forward: forward().total.sum(), optimizer, precision)  # type: ignore[misc]
        peer = NemoModel(config, PIECES, bench.device, identical).to(bench.device)
        theirs = Step(peer, partial(peer, batch), torch.optim.AdamW(peer.parameters(), 1e-4, fused=True), precision)

        row = bench.compare_steady(case, BATCH, f"NeMo + {pruned_peer(bench.device)[0]}", ours, theirs)
        row["ours_mb"], row["peer_mb"] = row["ours_mb"] + ours.held_mb(), row["peer_mb"] + theirs.held_mb()
        yield row | {"audio_seconds": int(batch.samples.sum()) / SAMPLE_RATE}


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
        self.parameters, self.loss, self.optimizer, self.precision = (
            list(model.parameters()),
            loss,
            optimizer,
            precision,
        )

    def __call__(self) -> None:
        with torch.autocast(self.parameters[0].device.type, torch.bfloat16, enabled=self.precision == "bfloat16"):
            loss = self.loss()
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters, 5.0, error_if_nonfinite=True)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def held_mb(self) -> float:
        """The weights and the optimiser's state, which stay between steps."""
        moments = [value for state in self.optimizer.state.values() for value in state.values()]
        return sum(tensor.nbytes for tensor in [*self.parameters, *moments]) / 1e6
