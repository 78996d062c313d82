"""Prediction networks.

Each has three methods. `forward` reads whole transcripts for training. `initial_state` and `step` serve
search: the state is a flat tuple of batch-first tensors that starts as zeros, and the first token that
`step` reads is the blank, whose id is `vocab_size`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asr.core.errors import InputError

State = tuple[Tensor, ...]


class WindowPredictor(nn.Module):
    """A function of the last `context` tokens, and of whether the last one has come an even number of times running.

    A window alone cannot count repeats: one more "0" after "0 0" leaves it as it was, so the joint would give
    the same answer before and after writing it. The parity changes with every repeat.

    The state is int64 [B, context + 1]: the window, as token + 1 with 0 for the blank, then the parity.
    """

    def __init__(self, vocab_size: int, dim: int, context: int, dropout: float) -> None:
        super().__init__()
        if context < 1:
            raise InputError(f"the predictor's context must be 1 or more, got {context}")
        self.vocab_size = vocab_size
        self.dim = dim
        self.context = context
        self.embedding = nn.Embedding(vocab_size + 1, dim)
        self.parity = nn.Embedding(2, dim)
        self.dropout = nn.Dropout(dropout)

    def summarise(self, window: Tensor, parity: Tensor) -> Tensor:
        """Embedded `window` [..., context, dim] and `parity` [..., dim] as one vector [..., dim]."""
        raise NotImplementedError

    def forward(self, labels: Tensor) -> Tensor:
        """`labels` [B, U] as the output after each prefix, [B, U + 1, dim]."""
        history = F.pad(labels + 1, (self.context, 0))
        last = history[:, self.context - 1 :]
        position = torch.arange(last.shape[1], device=labels.device)
        run_start = (position * (last != last.roll(1, 1))).cummax(1).values
        return self._output(history.unfold(1, self.context, 1), (position - run_start) % 2)

    def initial_state(self, batch: int) -> State:
        return (torch.zeros(batch, self.context + 1, dtype=torch.int64, device=self.parity.weight.device),)

    def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        (history,) = state
        window = history[:, :-1]
        parity = history[:, -1]
        newest = (tokens + 1) % (self.vocab_size + 1)
        is_repeat = (newest == window[:, -1]) & (newest > 0)
        parity = (1 - parity) * is_repeat
        window = torch.cat([window[:, 1:], newest[:, None]], 1)
        return self._output(window, parity), (torch.cat([window, parity[:, None]], 1),)

    def _output(self, window: Tensor, parity: Tensor) -> Tensor:
        return self.dropout(self.summarise(self.embedding(window), self.parity(parity)))


class StatelessPredictor(WindowPredictor):
    """One layer over the concatenated embeddings."""

    def __init__(self, vocab_size: int, dim: int, context: int = 2, dropout: float = 0.1) -> None:
        super().__init__(vocab_size, dim, context, dropout)
        self.mix = nn.Linear(context * dim, dim)

    def summarise(self, window: Tensor, parity: Tensor) -> Tensor:
        return F.relu(self.mix(window.flatten(-2)) + parity)


class TransformerPredictor(WindowPredictor):
    """A Transformer over the window (Zhang et al. 2020), read at the last token."""

    def __init__(
        self, vocab_size: int, dim: int, context: int = 4, layers: int = 1, heads: int = 4, dropout: float = 0.1
    ) -> None:
        super().__init__(vocab_size, dim, context, dropout)
        if heads < 1 or dim % heads:
            raise InputError(f"the predictor's dim ({dim}) must be a multiple of its heads ({heads})")
        self.position = nn.Parameter(torch.randn(context, dim))
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(dim, heads, 2 * dim, 0.0, batch_first=True) for _ in range(layers))
        )

    def summarise(self, window: Tensor, parity: Tensor) -> Tensor:
        tokens = (window + self.position + parity[..., None, :]).reshape(-1, self.context, self.dim)
        return self.layers(tokens)[:, -1].reshape(parity.shape)


class LSTMPredictor(nn.Module):
    """The state is the hidden and cell vectors, each [B, layers, dim]."""

    def __init__(self, vocab_size: int, dim: int, layers: int = 1, dropout: float = 0.1) -> None:
        super().__init__()
        self.vocab_size = vocab_size
        self.dim = dim
        self.embedding = nn.Embedding(vocab_size + 1, dim, padding_idx=vocab_size)
        self.lstm = nn.LSTM(dim, dim, layers, batch_first=True)
        self.dropout = nn.Dropout(dropout)

    def forward(self, labels: Tensor) -> Tensor:
        tokens = F.pad(labels, (1, 0), value=self.vocab_size)
        output, _ = self.lstm(self.embedding(tokens))
        return self.dropout(output)

    def initial_state(self, batch: int) -> State:
        return tuple(self.embedding.weight.new_zeros(batch, self.lstm.num_layers, self.dim) for _ in range(2))

    def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        before = tuple(part.transpose(0, 1).contiguous() for part in state)
        output, after = self.lstm(self.embedding(tokens)[:, None], before)
        return output[:, 0], tuple(part.transpose(0, 1) for part in after)
