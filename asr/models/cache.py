"""What a streaming encoder keeps between chunks."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

StreamState = dict[str, Tensor]  # batch-first tensors by name, all zeros in a new stream

FRAMES_DONE = "frames_done"  # int64 [B]: the encoder frames of the earlier chunks
KEYS = ".keys"  # how the name of an attention layer's keys and values ends


class Cache:
    """The state of one batch of streams. A step replaces each tensor with its next."""

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        self.state = dict(state)

    def __getitem__(self, name: str) -> Tensor:
        return self.state[name]

    def __setitem__(self, name: str, value: Tensor) -> None:
        self.state[name] = value

    def extend(self, name: str, new: Tensor) -> Tensor:
        """The frames kept under `name`, followed by `new` [B, T, D]. The newest are then kept in their place."""
        joined = torch.cat([self[name].to(new.dtype), new], 1)
        self[name] = joined[:, new.shape[1] :]
        return joined

    def order_keys(self, mask: Tensor) -> Tensor:
        """Put `mask` [B, left + T], oldest frame first, in the order of `extend_keys`, before FRAMES_DONE moves on."""
        return mask

    def extend_keys(self, name: str, new: Tensor) -> Tensor:
        """As `extend`, for attention, to which the frames' order means nothing."""
        return self.extend(name, new)


class SharedCache(Cache):
    """The rows `slots`, ascending, of tensors that hold many streams, changed in place.

    Keys are most of a cache. They lie in a ring with room for one more chunk, so only the new ones are written, and
    those of neighbouring streams are read where they lie.
    """

    def __init__(self, state: Mapping[str, Tensor], slots: Sequence[int]) -> None:
        super().__init__(state)
        self.slots = torch.tensor(slots, device=next(iter(state.values())).device)
        are_neighbours = slots[-1] - slots[0] < len(slots)
        self.span = slice(slots[0], slots[-1] + 1) if are_neighbours else None

    def __getitem__(self, name: str) -> Tensor:
        return self.state[name][self.span] if self.span else self.state[name].index_select(0, self.slots)

    def __setitem__(self, name: str, value: Tensor) -> None:
        self.state[name].index_copy_(0, self.slots, value.to(self.state[name].dtype))

    def order_keys(self, mask: Tensor) -> Tensor:
        size = mask.shape[1]
        self.ring = (self[FRAMES_DONE][:, None] + torch.arange(size, device=mask.device)) % size  # each frame's place
        return torch.empty_like(mask).scatter_(1, self.ring, mask)

    def extend_keys(self, name: str, new: Tensor) -> Tensor:
        newest_places = self.ring[:, -new.shape[1] :]
        self.state[name][self.slots[:, None], newest_places] = new.to(self.state[name].dtype)
        return self[name].to(new.dtype)
