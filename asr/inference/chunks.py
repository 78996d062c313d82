"""A streaming encoder for many streams at once: samples go in in pieces of any size, frames come out by the chunk."""

import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from asr.audio.reading import Samples
from asr.core.errors import InputError
from asr.core.records import MIN_SAMPLES, SAMPLE_RATE
from asr.inference.encoding import Network, in_precision
from asr.models.cache import FRAMES_DONE, SharedCache
from asr.models.frontend import HOP, LEAD, WINDOW

USUAL_CHUNK_MS, MAX_CHUNK_MS = 320, 10_000
BATCH_FRAMES = {"cpu": 1024, "cuda": 32_768}


def chunk_frames(network: Network, chunk_ms: int | None) -> int:
    """`chunk_ms` in encoder frames. By default, the trained size nearest the usual one."""
    if not network.chunks:
        raise InputError(
            "this model cannot stream: each of its frames attends to the whole clip and its convolutions look ahead. "
            "Train one with model.encoder.chunks, as experiment=librispeech_960_streaming does"
        )
    frame_ms = 1000 * HOP * network.subsampling // SAMPLE_RATE
    if chunk_ms is None:
        return min(filter(None, network.chunks), key=lambda frames: abs(frames * frame_ms - USUAL_CHUNK_MS))
    if not (isinstance(chunk_ms, int) and 0 < chunk_ms <= MAX_CHUNK_MS and chunk_ms % frame_ms == 0):
        raise InputError(f"chunk_ms must be a multiple of {frame_ms} up to {MAX_CHUNK_MS:,}, got {chunk_ms}")
    return chunk_ms // frame_ms


class Intake:
    """One stream's samples that no chunk has used up. Its two ends are mirrored, as the front end does to a clip."""

    def __init__(self, slot: int) -> None:
        self.slot = slot  # its row in the encoder's caches
        self.samples, self.used, self.ended = 0, 0, False  # samples in all, and feature frames encoded
        self.pieces: list[Samples] = []

    def add(self, samples: Samples, last: bool = False) -> None:
        if self.ended:
            raise InputError("this stream has ended; start another")
        self.pieces += [samples] if len(samples) else []
        self.samples, self.ended = self.samples + len(samples), last

    def ready(self, frames: int) -> int:
        """The feature frames of its next chunk of that size; 0 until it is all there."""
        if self.ended:
            return min((self.samples + HOP // 2) // HOP - self.used, frames) if self.samples >= MIN_SAMPLES else 0
        return frames * (self.samples >= max((self.used + frames) * HOP + LEAD, MIN_SAMPLES))

    def take(self, frames: int, out: Samples) -> int:
        real, held = self.ready(frames), self.pieces[0] if len(self.pieces) == 1 else np.concatenate(self.pieces)
        if not self.used:
            held = np.concatenate([held[LEAD - 1 :: -1], held])
        out[:] = held[: len(out)] if len(held) >= len(out) else np.pad(held, (0, len(out) - len(held)), "symmetric")
        self.pieces, self.used = [held[real * HOP :]], self.used + real
        return real


class ChunkEncoder:
    """All streams' caches lie in one set of tensors, so a step takes any of them together."""

    def __init__(self, network: Network, chunk_ms: int | None, ctc: bool, precision: str) -> None:
        self.network, self.ctc, self.precision = network, ctc, precision
        self.frames = chunk_frames(network, chunk_ms)
        self.features = self.frames * network.subsampling
        self.chunk_ms = 1000 * HOP * self.features // SAMPLE_RATE
        # How far past a frame's end the audio must have come: the rest of its chunk, and of the last window.
        self.right_context_ms = 1000 * (HOP * (self.features - network.subsampling) + LEAD) / SAMPLE_RATE
        self.caches = network.initial_cache(0, self.frames)
        self.free: list[int] = []

    @torch.inference_mode()
    def start(self) -> Intake:
        if not self.free:
            size = len(self.caches[FRAMES_DONE])
            more = self.network.initial_cache(size // 2 + 1, self.frames)
            self.caches = {name: torch.cat([part, more[name]]) for name, part in self.caches.items()}
            self.free += range(size, len(self.caches[FRAMES_DONE]))
        self.free.remove(slot := min(self.free))  # so that live streams stay neighbours
        intake = Intake(slot)
        weakref.finalize(intake, self.free.append, intake.slot)
        return intake

    @torch.inference_mode()
    def step(self, intakes: Sequence[Intake]) -> list[Tensor]:
        """The frames [T, H] of one chunk from each stream, all of which must be ready."""
        network, encoded, ordered = self.network, {}, sorted(intakes, key=lambda intake: intake.slot)
        most = max(BATCH_FRAMES["cpu" if network.device.type == "cpu" else "cuda"] // self.frames, 1)
        size = -(-len(intakes) // -(-len(intakes) // most))
        for batch in (ordered[first : first + size] for first in range(0, len(intakes), size)):
            if new := [intake.slot for intake in batch if not intake.used]:
                for part in self.caches.values():
                    part[new] = 0
            audio = np.empty((len(batch), (self.features - 1) * HOP + WINDOW), np.float32)
            lengths = [intake.take(self.features, row) for intake, row in zip(batch, audio, strict=True)]
            features = network.frontend.of_windows(torch.from_numpy(audio).to(network.device).unfold(1, WINDOW, HOP))
            cache = SharedCache(self.caches, [intake.slot for intake in batch])
            with in_precision(network, self.precision):
                frames = network.encode_chunk(features, torch.tensor(lengths), cache, self.ctc)
            for intake, row, length in zip(batch, frames.float(), lengths, strict=True):
                encoded[intake] = row if length == self.features else row[: -(-length // network.subsampling)]
        return [encoded[intake] for intake in intakes]
