"""From whole clips to their encoder frames, in batches of bounded size, through a cache if one is asked for."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr.audio.samples import Samples
from asr.core.devices import upload
from asr.core.records import SAMPLE_RATE
from asr.decoding import SearchModel
from asr.inference.frame_cache import FrameCache
from asr.models import LogMel
from asr.models.cache import Cache, StreamState

BATCH_SECONDS = {"cpu": 60, "cuda": 1200}

Progress = Callable[[float], object] | None  # it is called with the seconds of audio done since its last call


class Network(SearchModel, Protocol):
    """What inference needs of a model, in PyTorch or in ONNX Runtime. `Transducer` documents each."""

    frontend: LogMel
    utterance_seconds: float | None

    @property
    def subsampling(self) -> int: ...

    @property
    def chunks(self) -> tuple[int, ...]: ...

    @property
    def is_causal(self) -> bool: ...

    def encode(self, features: Tensor, lengths: Tensor, project: bool = True) -> tuple[Tensor, Tensor]: ...

    def project(self, frames: Tensor, ctc: bool = False) -> Tensor: ...

    def initial_cache(self, batch: int, room: int = 0) -> StreamState: ...

    def encode_chunk(self, features: Tensor, lengths: Tensor, cache: Cache, ctc: bool) -> Tensor: ...

    def fingerprint(self) -> str: ...


def in_precision(network: Network, precision: str) -> torch.autocast:
    return torch.autocast(network.device.type, torch.bfloat16, enabled=precision == "bfloat16")


class ClipEncoder:
    """Runs the front end and the encoder on whole clips.

    With a `cache` folder, each clip's frames are stored there under the encoder's name, so they serve any head.
    """

    def __init__(
        self, network: Network, ctc: bool = False, precision: str = "float32", cache: str | None = None
    ) -> None:
        self.network = network
        self.ctc = ctc
        self.precision = precision
        self.cache = FrameCache(Path(cache, f"{network.fingerprint()[:16]}-{precision}")) if cache else None
        self.reused = 0  # clips that came from the cache

    @torch.inference_mode()
    def __call__(self, clips: Sequence[Samples], progress: Progress = None) -> list[Tensor]:
        """Frames [T, H] for each clip, projected for the search. A clip must be long enough for one feature frame."""
        encoded = self.unprojected(clips, progress)
        if not encoded:
            return []
        projected = self.network.project(torch.cat(encoded).float(), self.ctc)
        return list(projected.split([len(frames) for frames in encoded]))

    @torch.inference_mode()
    def unprojected(self, clips: Sequence[Samples], progress: Progress = None) -> list[Tensor]:
        """The encoder's own output [T, D] for each clip."""
        encoded: dict[int, Tensor] = {}
        for index, clip in enumerate(clips):
            frames = self.cache.load(clip) if self.cache else None
            if frames is not None:
                encoded[index] = frames.to(self.network.device)
        self.reused += len(encoded)
        if progress and encoded:
            progress(sum(len(clips[index]) for index in encoded) / SAMPLE_RATE)

        for batch in self._batches({index: len(clip) for index, clip in enumerate(clips) if index not in encoded}):
            for index, frames in zip(batch, self._encode([clips[index] for index in batch]), strict=True):
                encoded[index] = frames
                if self.cache:
                    self.cache.store(clips[index], frames)
            if progress:
                progress(sum(len(clips[index]) for index in batch) / SAMPLE_RATE)
        return [encoded[index] for index in range(len(clips))]

    def _batches(self, lengths: dict[int, int]) -> Iterator[list[int]]:
        """The keys of `lengths`, longest first, in batches that fit the device's budget once they are padded."""
        budget = BATCH_SECONDS["cpu" if self.network.device.type == "cpu" else "cuda"] * SAMPLE_RATE
        if self.precision == "int8":  # quantising would magnify the rounding that differs from one batch to another
            budget = 0
        waiting = sorted(lengths, key=lambda index: -lengths[index])
        while waiting:
            size = max(budget // lengths[waiting[0]], 1)
            yield waiting[:size]
            waiting = waiting[size:]

    def _encode(self, clips: Sequence[Samples]) -> list[Tensor]:
        device = self.network.device
        audio = pad_sequence([upload(torch.from_numpy(clip), device) for clip in clips], batch_first=True)
        samples = torch.tensor([len(clip) for clip in clips])
        features, lengths = self.network.frontend(audio, samples)
        with in_precision(self.network, self.precision):
            frames, lengths = self.network.encode(features, lengths, project=False)
        return [row[:length] for row, length in zip(frames, lengths.tolist(), strict=True)]
