"""A streaming encoder for many streams at once: samples go in in pieces of any size, frames come out by the chunk."""

import math
import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from asr.audio.samples import Samples
from asr.core.errors import InputError
from asr.core.records import MIN_SAMPLES, SAMPLE_RATE
from asr.inference.encoding import Network, in_precision
from asr.models.cache import FRAMES_DONE, SharedCache
from asr.models.frontend import HOP, LEAD, WINDOW

USUAL_CHUNK_MS = 320
MAX_CHUNK_MS = 10_000
BATCH_FRAMES = {"cpu": 1024, "cuda": 32_768}

# A causal model writes a word's last pieces after their sound, so it needs frames beyond the end of the audio.
FLUSH_SAMPLES = SAMPLE_RATE * 4 // 10


def chunk_frames(network: Network, chunk_ms: int | None) -> int:
    """`chunk_ms` in encoder frames. By default, the trained size nearest the usual one."""
    if not network.chunks:
        raise InputError(
            "this model's encoder cannot stream: each frame attends to the whole clip and its convolutions look ahead. "
            "Train one with model.encoder.chunks, as experiment=librispeech_960_streaming does"
        )
    frame_ms = 1000 * HOP * network.subsampling // SAMPLE_RATE
    if chunk_ms is None:
        trained = [frames for frames in network.chunks if frames]  # 0 is the whole clip
        return min(trained, key=lambda frames: abs(frames * frame_ms - USUAL_CHUNK_MS))
    if not (isinstance(chunk_ms, int) and 0 < chunk_ms <= MAX_CHUNK_MS and chunk_ms % frame_ms == 0):
        raise InputError(f"chunk_ms must be a multiple of {frame_ms} up to {MAX_CHUNK_MS:,}, got {chunk_ms}")
    return chunk_ms // frame_ms


class Intake:
    """One stream's samples that no chunk has used up. Its two ends are mirrored, as the front end does to a clip.

    For a centred front end it starts with `silence` samples instead, which also fill the encoder's lead.
    """

    def __init__(self, slot: int, silence: int = 0) -> None:
        self.silence = silence
        self.slot = slot  # its row in the encoder's caches
        self.samples = 0  # received in all
        self.encoded_features = 0  # feature frames
        self.has_ended = False
        self._pieces: list[Samples] = []

    def add(self, samples: Samples) -> None:
        if len(samples):
            self._pieces.append(samples)
            self.samples += len(samples)

    def end(self) -> None:
        """No more audio will come. Silence follows it, in which the model can finish its last word."""
        self._pieces.append(np.zeros(FLUSH_SAMPLES, np.float32))
        self.has_ended = True

    def ready(self, features: int) -> int:
        """How many feature frames its next chunk has: `features`, fewer at the end, or 0 until all of it is there."""
        if self.samples < MIN_SAMPLES:
            return 0
        if self.has_ended:
            rounding = self.silence - WINDOW // 2 if self.silence else HOP // 2
            in_all = (self.samples + FLUSH_SAMPLES + rounding) // HOP
            return min(in_all - self.encoded_features, features)
        needed = (self.encoded_features + features - 1) * HOP + WINDOW - (self.silence or LEAD)
        return features if self.samples >= needed else 0

    def take(self, features: int, out: Samples) -> int:
        """Fill `out` with the samples of the next chunk, and return how many feature frames that has."""
        count = self.ready(features)
        held = self._pieces[0] if len(self._pieces) == 1 else np.concatenate(self._pieces)
        if not self.encoded_features:
            held = np.pad(held, (self.silence, 0)) if self.silence else np.pad(held, (LEAD, 0), "symmetric")
        out[:] = held[: len(out)] if len(held) >= len(out) else np.pad(held, (0, len(out) - len(held)), "symmetric")
        self._pieces = [held[count * HOP :]]
        self.encoded_features += count
        return count


class ChunkEncoder:
    """All streams' caches lie in one set of tensors, so a step takes any of them together."""

    def __init__(self, network: Network, chunk_ms: int | None, ctc: bool, precision: str) -> None:
        self.network = network
        self.ctc = ctc
        self.precision = precision
        self.frames = chunk_frames(network, chunk_ms)  # encoder frames in a chunk
        self.features = self.frames * network.subsampling  # feature frames in a chunk
        self.chunk_ms = 1000 * HOP * self.features // SAMPLE_RATE
        self.silence = HOP * (network.subsampling - 1) + WINDOW // 2 if network.frontend.is_centred else 0
        # How far past a frame's end the audio must have come: the rest of its chunk, and of the last window.
        ahead = HOP * (self.features - network.subsampling - 1) + WINDOW - (self.silence or LEAD)
        self.right_context_ms = 1000 * max(ahead, 0) / SAMPLE_RATE
        self.caches = network.initial_cache(0, self.frames)
        self.free: list[int] = []

    @torch.inference_mode()
    def start(self) -> Intake:
        """A new stream. Its row in the caches is free again once nothing refers to it."""
        if not self.free:
            size = len(self.caches[FRAMES_DONE])
            more = self.network.initial_cache(size // 2 + 1, self.frames)
            self.caches = {name: torch.cat([part, more[name]]) for name, part in self.caches.items()}
            self.free += range(size, len(self.caches[FRAMES_DONE]))
        slot = min(self.free)  # so that live streams stay neighbours
        self.free.remove(slot)
        intake = Intake(slot, self.silence)
        weakref.finalize(intake, self.free.append, slot)
        return intake

    def is_ready(self, intake: Intake) -> bool:
        """Whether the stream holds its next chunk."""
        return intake.ready(self.features) > 0

    @torch.inference_mode()
    def step(self, intakes: Sequence[Intake]) -> list[Tensor]:
        """The frames [T, H] of one chunk from each stream, all of which must be ready."""
        largest_batch = max(BATCH_FRAMES["cpu" if self.network.device.type == "cpu" else "cuda"] // self.frames, 1)
        batches = math.ceil(len(intakes) / largest_batch)
        batch_size = math.ceil(len(intakes) / batches)
        by_slot = sorted(intakes, key=lambda intake: intake.slot)
        encoded: dict[Intake, Tensor] = {}
        for first in range(0, len(by_slot), batch_size):
            batch = by_slot[first : first + batch_size]
            encoded.update(zip(batch, self._encode(batch), strict=True))
        return [encoded[intake] for intake in intakes]

    def _encode(self, batch: Sequence[Intake]) -> list[Tensor]:
        network = self.network
        new_slots = [intake.slot for intake in batch if not intake.encoded_features]
        if new_slots:
            for part in self.caches.values():
                part[new_slots] = 0
        audio = np.empty((len(batch), (self.features - 1) * HOP + WINDOW), np.float32)
        lengths = [intake.take(self.features, row) for intake, row in zip(batch, audio, strict=True)]
        features = network.frontend.of_windows(torch.from_numpy(audio).to(network.device).unfold(1, WINDOW, HOP))
        cache = SharedCache(self.caches, [intake.slot for intake in batch])
        with in_precision(network, self.precision):
            frames = network.encode_chunk(features, torch.tensor(lengths), cache, self.ctc)
        return [
            row if length == self.features else row[: math.ceil(length / network.subsampling)]
            for row, length in zip(frames.float(), lengths, strict=True)
        ]
