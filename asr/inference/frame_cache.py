"""An encoder's frames on disk, one file for each clip."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
from torch import Tensor

from asr.audio.samples import Samples
from asr.core.files import atomic


class FrameCache(NamedTuple):
    """`folder` belongs to one encoder. An entry is named after its clip's samples, so it cannot go stale."""

    folder: Path

    def entry(self, clip: Samples) -> Path:
        return self.folder / f"{hashlib.sha256(clip.data).hexdigest()[:32]}.safetensors"

    def load(self, clip: Samples) -> Tensor | None:
        """None if the entry is missing or damaged."""
        with suppress(FileNotFoundError, safetensors.SafetensorError):
            return safetensors.torch.load(self.entry(clip).read_bytes())["frames"]
        return None

    def store(self, clip: Samples, frames: Tensor) -> None:
        # Another process may be writing the same entry.
        with suppress(FileExistsError, FileNotFoundError), atomic(self.entry(clip)) as scratch:
            scratch.write_bytes(safetensors.torch.save({"frames": frames.cpu().contiguous()}))
