"""What the rest of the toolkit asks of an encoder. Subclass `Encoder` to bring your own."""

from typing import NamedTuple, TypeVar

from torch import Tensor, nn

from asr.models.cache import Cache, StreamState
from asr.models.packing import Packing

Length = TypeVar("Length", int, Tensor)


def subsampled(length: Length, factor: int) -> Length:
    """The frames that remain of `length` when each `factor` of them, and any that are left over, become one."""
    return (length + factor - 1) // factor


class Encoded(NamedTuple):
    """A batch's encoder frames, laid end to end so that no later layer works on padding."""

    rows: Tensor  # [N, dim]
    lengths: Tensor  # int64 [B], on the host
    packing: Packing  # between these rows and a padded batch

    @classmethod
    def from_padded(cls, frames: Tensor, lengths: Tensor) -> "Encoded":
        """From `frames` [B, T, dim] and their `lengths` [B] on the host."""
        packing = Packing(lengths, frames.shape[1], frames.device)
        return cls(packing.pack(frames), lengths, packing)


class Encoder(nn.Module):
    """Turns feature frames into fewer encoder frames.

    A subclass takes `bins` as an argument, sets `dim` and `subsampling`, and defines `forward`. The rest is optional.
    """

    dim: int  # the width of its frames
    subsampling: int  # feature frames for each of its frames
    chunks: tuple[int, ...] = ()  # the chunk sizes, in its frames, at which it can stream; 0 is the whole clip
    lead: int = 0  # feature frames that come before the audio in a stream's first chunk; see `NemoConformer`

    def forward(self, features: Tensor, lengths: Tensor) -> Encoded:
        """Encode normalised `features` [B, T, bins], whose `lengths` [B] are on the host.

        What lies past a length is arbitrary, and must not affect the utterance's frames.
        """
        raise NotImplementedError

    def output_length(self, length: Length) -> Length:
        """The encoder frames that `length` feature frames give."""
        return subsampled(length, self.subsampling)

    def initialise(self) -> None:
        """Set the weights from which training starts, if PyTorch's own will not do."""

    def output_scale(self) -> float:
        """About the root mean square of its frames. Fine-tuning scales the new layers that read them by it."""
        return 1.0

    def repeated_blocks(self) -> list[nn.Module]:
        """The layers to which `run.compile` and `run.recompute` apply."""
        return []

    def initial_cache(self, batch: int, room: int = 0) -> StreamState:
        """The state of `batch` new streams. A `SharedCache` needs `room` for the keys of one more chunk."""
        raise NotImplementedError

    def step(self, features: Tensor, lengths: Tensor, cache: Cache) -> Tensor:
        """Encode each stream's next chunk of `features` [B, T, bins] as [B, T', dim], and move `cache` on.

        Only a stream's last chunk may have fewer than T real frames.
        """
        raise NotImplementedError
