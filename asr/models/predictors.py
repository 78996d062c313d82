"""Prediction networks.

Each has three methods. `forward` reads whole transcripts for training. `initial_state` and `step` serve
search: the state is a flat tuple of batch-first tensors that starts as zeros, and the first token that
`step` reads is the blank, whose id is `vocab_size`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asr.core.devices import FixedProduct
from asr.core.errors import InputError
from asr.models.layers import Dropout, unplanned_attention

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
        self.vocab_size, self.dim, self.context = vocab_size, dim, context
        self.embedding = nn.Embedding(vocab_size + 1, dim)
        self.parity = nn.Embedding(2, dim)
        self.dropout = Dropout(dropout)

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
        window, parity = state[0][:, :-1], state[0][:, -1]
        newest = (tokens + 1) % (self.vocab_size + 1)
        parity = (1 - parity) * ((newest == window[:, -1]) & (newest > 0))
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
        with unplanned_attention(tokens):
            return self.layers(tokens)[:, -1].reshape(parity.shape)


class LSTMPredictor(nn.Module):
    """The state is the hidden and cell vectors, each [B, layers, dim]."""

    def __init__(self, vocab_size: int, dim: int, layers: int = 1, dropout: float = 0.1) -> None:
        super().__init__()
        self.vocab_size, self.dim = vocab_size, dim
        self.embedding = nn.Embedding(vocab_size + 1, dim, padding_idx=vocab_size)
        self.lstm = nn.LSTM(dim, dim, layers, batch_first=True)
        self.dropout = Dropout(dropout)
        self.gates: list[FixedProduct] = []

    def fix_weights(self) -> None:
        """PyTorch's CPU LSTM rearranges all its weights for every token."""
        self.gates = [
            FixedProduct(torch.cat(tuple(layer[:2]), 1), layer[2] + layer[3]) for layer in self.lstm.all_weights
        ]

    def forward(self, labels: Tensor) -> Tensor:
        return self.dropout(self.lstm(self.embedding(F.pad(labels, (1, 0), value=self.vocab_size)))[0])

    def initial_state(self, batch: int) -> State:
        return tuple(self.embedding.weight.new_zeros(batch, self.lstm.num_layers, self.dim) for _ in range(2))

    def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        if self.gates:
            x, hiddens, cells = self.embedding(tokens), [], []
            for gates, hidden, cell in zip(self.gates, state[0].unbind(1), state[1].unbind(1), strict=True):
                admit, keep, new, show = gates(torch.cat([x, hidden], 1)).chunk(4, 1)
                cells.append(torch.addcmul(keep.sigmoid() * cell, admit.sigmoid(), new.tanh()))
                hiddens.append(x := show.sigmoid() * cells[-1].tanh())
            return x, (torch.stack(hiddens, 1), torch.stack(cells, 1))
        before = tuple(part.transpose(0, 1).contiguous() for part in state)
        output, after = self.lstm(self.embedding(tokens)[:, None], before)
        return output[:, 0], tuple(part.transpose(0, 1) for part in after)
