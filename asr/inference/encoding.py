"""From whole clips to their encoder frames, in batches of bounded size, through a cache if one is asked for."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import safetensors.torch
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr.audio.reading import Samples
from asr.core.files import atomic
from asr.core.records import SAMPLE_RATE
from asr.decoding import SearchModel
from asr.models import LogMel
from asr.models.cache import Cache, StreamState

BATCH_SECONDS = {"cpu": 60, "cuda": 1200}

Progress = Callable[[float], object] | None


class Network(SearchModel, Protocol):
    """`Transducer` documents these."""

    frontend: LogMel
    utterance_seconds: float | None

    @property
    def subsampling(self) -> int: ...

    @property
    def chunks(self) -> tuple[int, ...]: ...

    def encode(self, features: Tensor, lengths: Tensor, project: bool = True) -> tuple[Tensor, Tensor]: ...

    def project(self, frames: Tensor, ctc: bool = False) -> Tensor: ...

    def initial_cache(self, batch: int, room: int = 0) -> StreamState: ...

    def encode_chunk(self, features: Tensor, lengths: Tensor, cache: Cache, ctc: bool) -> Tensor: ...

    def fingerprint(self) -> str: ...


def in_precision(network: Network, precision: str) -> torch.autocast:
    return torch.autocast(network.device.type, torch.bfloat16, enabled=precision == "bfloat16")


class ClipEncoder:
    """A cached entry is named after its encoder and its samples, so it serves any head and cannot go stale."""

    def __init__(
        self, network: Network, ctc: bool = False, precision: str = "float32", cache: str | None = None
    ) -> None:
        self.network, self.ctc, self.precision = network, ctc, precision
        self.folder = Path(cache, f"{network.fingerprint()[:16]}-{precision}") if cache else None
        self.reused = 0

    @torch.inference_mode()
    def __call__(self, clips: Sequence[Samples], progress: Progress = None) -> list[Tensor]:
        """Frames [T, H] for each clip, which must be long enough for one feature frame."""
        if not (encoded := self.unprojected(clips, progress)):
            return []
        return list(self.network.project(torch.cat(encoded).float(), self.ctc).split(list(map(len, encoded))))

    @torch.inference_mode()
    def unprojected(self, clips: Sequence[Samples], progress: Progress = None) -> list[Tensor]:
        network, encoded = self.network, {}
        paths = (
            [self.folder / f"{hashlib.sha256(c.data).hexdigest()[:32]}.safetensors" for c in clips]
            if self.folder
            else []
        )
        for index, path in enumerate(paths):
            with suppress(FileNotFoundError, safetensors.SafetensorError):
                encoded[index] = safetensors.torch.load(path.read_bytes())["frames"].to(network.device)
                self.reused += 1
                if progress:
                    progress(len(clips[index]) / SAMPLE_RATE)
        waiting = sorted(set(range(len(clips))) - encoded.keys(), key=lambda index: -len(clips[index]))
        budget = BATCH_SECONDS["cpu" if network.device.type == "cpu" else "cuda"] * SAMPLE_RATE
        while waiting:
            size = max(budget // len(clips[waiting[0]]), 1)
            batch, waiting = waiting[:size], waiting[size:]
            audio = pad_sequence([torch.from_numpy(clips[index]) for index in batch], batch_first=True)
            features, lengths = network.frontend(audio.to(network.device), torch.tensor([len(clips[i]) for i in batch]))
            with in_precision(network, self.precision):
                frames, lengths = network.encode(features, lengths, project=False)
            for index, row, length in zip(batch, frames, lengths.tolist(), strict=True):
                encoded[index] = row[:length]
                if paths:
                    # Another process may be writing the same entry.
                    with suppress(FileExistsError, FileNotFoundError), atomic(paths[index]) as scratch:
                        scratch.write_bytes(safetensors.torch.save({"frames": encoded[index].cpu().contiguous()}))
            if progress:
                progress(sum(len(clips[index]) for index in batch) / SAMPLE_RATE)
        return [encoded[index] for index in range(len(clips))]
