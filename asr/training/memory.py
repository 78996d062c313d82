"""How much memory training needs, measured on two small batches and extended in a line.

Measuring the real step keeps the figures right for every encoder, topology and precision, with no formula to
keep in step with the code. It counts tensors, not the process's own few hundred megabytes.
"""

import math
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import psutil
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from asr import accelerate
from asr.core.errors import InputError
from asr.core.markdown import markdown_table
from asr.core.records import SAMPLE_RATE
from asr.core.topology import Topology
from asr.data.loading import Batch
from asr.models import Encoded, Transducer
from asr.settings.compose import instantiate, plain
from asr.settings.schema import Train
from asr.store.model_folder import build_network
from asr.training.criterion import Criterion
from asr.training.heads import Transcripts, TransducerHead
from asr.training.optim import MuonAdamW
from asr.training.step import batch_losses, training_device, training_precision

MAX_SECONDS = 600
MAX_LABELS = 10_000
PROBE_SECONDS = 30  # in the smaller batch
CHARACTERS = 30  # the size that a character vocabulary is taken to have
DEFAULT_BAND = 5
AUTOCAST = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class Line(NamedTuple):
    """Bytes for a batch of n clips."""

    fixed: float
    per_clip: float

    def at(self, clips: int) -> int:
        return round(self.fixed + self.per_clip * clips)

    def largest(self, budget: float) -> int:
        return max(int((budget - self.fixed) / self.per_clip), 0)


class Probe:
    """Training steps of `settings`'s model on noise, in clips of `seconds` with `labels` labels each."""

    def __init__(
        self, settings: Train, vocab_size: int, seconds: float, labels: int, band: int | None, device: torch.device
    ) -> None:
        self.device = device
        self.dtype = AUTOCAST.get(training_precision(settings.trainer))
        self.seconds = seconds
        self.labels = labels
        self.criterion: Criterion = replace(instantiate(settings.loss), band=band)
        self.augment = instantiate(settings.data.spec_augment)
        model = plain(settings.model) | {"trivial_head": band is not None}
        self.network: Transducer = build_network(model, vocab_size).to(self.device)
        accelerate.for_training(self.network, recompute=settings.run.recompute)
        # The weights, their gradient and their average; then one moment for Muon, or two for AdamW.
        matrices = MuonAdamW(self.network, settings.optim.muon, 0.0, 0.0, []).matrices
        self.state = sum((5 - (p in matrices)) * p.nbytes for p in self.network.parameters())
        for parameter in self.network.parameters():
            parameter.grad = torch.zeros_like(parameter)

    def batch(self, clips: int) -> Batch:
        labels = torch.randint(self.network.vocab_size, (clips, self.labels))
        samples = round(self.seconds * SAMPLE_RATE)
        return Batch(
            ids=[""] * clips,
            audio=torch.randn(clips, samples, device=self.device) / 10,
            samples=torch.full((clips,), samples),
            labels=labels,
            label_lengths=torch.full((clips,), self.labels),
            weights=torch.ones(clips),
            seed=0,
            unreadable=[],
        )

    def step(self, clips: int) -> Callable[[], object]:
        """Everything from the waveforms to the gradients."""

        def forward() -> Tensor:
            return batch_losses(self.network, self.augment, self.criterion, self.batch(clips), 1.0).total.sum()

        return lambda: self._autocast(forward).backward()

    def joint(self, clips: int) -> Callable[[], object]:
        """The predictor, the joint and the transducer loss, on encoder frames that already exist."""
        batch = self.batch(clips)
        encoder = self.network.encoder
        lengths = encoder.output_length(self.network.frontend.frames(batch.samples))
        encoded = Encoded.from_padded(torch.randn(clips, int(lengths[0]), encoder.dim, device=self.device), lengths)
        encoded.rows.requires_grad_()
        head = TransducerHead(self.network, self.criterion)

        def forward() -> Tensor:
            terms = head.terms(encoded, Transcripts(batch.labels, batch.label_lengths), done=1.0)
            return torch.cat([term.loss for term in terms.values()]).sum()

        return lambda: self._autocast(forward).backward()

    def _autocast(self, forward: Callable[[], Tensor]) -> Tensor:
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype is not None):
            return forward()

    def line(self, work: Callable[[int], Callable[[], object]], fixed: int = 0) -> Line:
        """A GPU's tiles are larger, and only a larger batch fills them."""
        few = math.ceil(PROBE_SECONDS * (1 if self.device.type == "cpu" else 4) / self.seconds)
        while (high := self._peak(work, 2 * few)) is None:  # a small GPU
            if few == 1:
                raise InputError(f"{self.device} cannot hold two clips of {self.seconds:.0f} s; try run.recompute=true")
            few //= 2
        low = peak_bytes(work(few), self.device)
        per_clip = max(high - low, 1) / few
        return Line(fixed + low - few * per_clip, per_clip)

    def _peak(self, work: Callable[[int], Callable[[], object]], clips: int) -> int | None:
        """None if the device runs out of memory."""
        try:
            return peak_bytes(work(clips), self.device)
        except torch.OutOfMemoryError:
            return None


def plan_memory(settings: Train, seconds: float, labels: int | None, budget: int | None) -> dict[str, Any]:
    characters = settings.tokenizer.kind == "char"
    labels = round(seconds * (15 if characters else 5)) if labels is None else labels
    if not (0.5 <= seconds <= MAX_SECONDS and 0 <= labels <= MAX_LABELS):
        raise InputError(f"clips must have 0.5 to {MAX_SECONDS} s and 0 to {MAX_LABELS:,} labels")
    if not Topology(**plain(settings.loss.topology)).has_joint:
        raise InputError("a CTC model has no joint to plan for")
    device = training_device(settings.trainer)
    precision = training_precision(settings.trainer)
    budget = device_memory(device) if budget is None else budget
    vocab_size = CHARACTERS if characters else settings.tokenizer.vocab_size
    figures = {"device": device.type, "precision": precision, "budget": budget, "seconds": seconds, "labels": labels}
    bands = {"full": None, "pruned": settings.loss.band or DEFAULT_BAND}
    if settings.loss.topology.kind == "tdt" and 1 not in settings.loss.topology.durations:
        del bands["pruned"]
    for name, band in bands.items():
        probe = Probe(settings, vocab_size, seconds, labels, band, device)
        joint = probe.line(probe.joint)
        step = probe.line(probe.step, probe.state)
        clips = step.largest(budget)
        frames = probe.network.encoder.output_length(math.ceil(seconds * 100))
        logits = frames * min(band or labels + 1, labels + 1) * (vocab_size + probe.network.topology.special_outputs)
        figures[name] = {
            "unfused_logits_per_clip": logits * (probe.dtype or torch.float32).itemsize,
            "joint": joint._asdict(),
            "step": step._asdict(),
            "largest_batch": clips,
            "batch_seconds": clips * seconds,
        }
    return figures


def plan_table(figures: dict[str, Any]) -> str:
    def megabytes(line: dict[str, float]) -> str:
        return f"{line['fixed'] / 1e6:,.0f} + {line['per_clip'] / 1e6:,.1f} per clip"

    rows = [["Loss", "Joint and loss, MB", "Whole step, MB", "Largest batch", "Logits if held whole, MB"]]
    for name, entry in ((name, figures[name]) for name in ("full", "pruned") if name in figures):
        largest = f"{entry['largest_batch']:,} clips (data.batch_seconds={entry['batch_seconds']:.0f})"
        unfused = f"{entry['unfused_logits_per_clip'] / 1e6:,.1f} per clip"
        rows.append([name, megabytes(entry["joint"]), megabytes(entry["step"]), largest, unfused])
    heading = "Clips of {seconds:g} s and {labels} labels, on {device} in {precision}".format(**figures)
    return f"{heading}, within {figures['budget'] / 1e9:.1f} GB\n\n{markdown_table(rows)}"


def device_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total


def peak_bytes(work: Callable[[], object], device: torch.device) -> int:
    """The most that `work` adds to the tensors in memory."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    with _TensorCounter() as counter:
        work()
    return counter.peak


class _TensorCounter(TorchDispatchMode):
    """The CPU allocator keeps no statistics, so this follows each storage that an operation creates."""

    live = peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def storages(tree: Any) -> dict[int, torch.UntypedStorage]:
            return {id(s): s for s in (x.untyped_storage() for x in tree_leaves(tree) if isinstance(x, Tensor))}

        given = storages((args, kwargs))
        result = func(*args, **(kwargs or {}))
        for key, storage in storages(result).items():
            if key not in given:
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self.live += size
        self.peak = max(self.peak, self.live)
