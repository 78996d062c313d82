"""NeMo's buffered streaming of Parakeet: its audio buffer, its encoder, and its search going on from chunk to chunk."""

from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from nemo.collections.asr.parts.utils.rnnt_utils import batched_hyps_to_hypotheses
from nemo.collections.asr.parts.utils.streaming_utils import ContextSize, StreamingBatchedAudioBuffer

from asr.audio.samples import Samples
from asr.core.records import SAMPLE_RATE, Token
from asr.store import open_model
from asr.store.shards import WEIGHTS
from benchmarks.nemo_peer import NemoParakeet

FRAME = 1280  # samples


class NemoBuffers:
    def __init__(self, model: Path, left: float, chunk: float, right: float) -> None:
        """The three lengths are in seconds, and are rounded down to frames."""
        stored = open_model(model)
        self.tokenizer = stored.tokenizer
        self.peer = NemoParakeet(stored.build(), safetensors.torch.load_file(stored.source / WEIGHTS))
        self.context = ContextSize(*(int(seconds * SAMPLE_RATE / FRAME) * FRAME for seconds in (left, chunk, right)))

    def offline(self, samples: Samples) -> str:
        return self._text(self.peer([samples])[0])

    @torch.inference_mode()
    def live(self, samples: Samples) -> str:
        peer = self.peer
        audio = torch.from_numpy(samples)[None]
        buffer = StreamingBatchedAudioBuffer(1, self.context, audio.dtype, audio.device)
        labels: list[int] = []
        state = None
        start = 0
        end = self.context.chunk + self.context.right
        while start < len(samples):
            piece = audio[:, start:end]
            is_last = end >= len(samples)
            buffer.add_audio_batch_(piece, torch.tensor([piece.shape[1]]), is_last, torch.tensor([is_last]))
            features, lengths = peer.frontend(input_signal=buffer.samples, length=buffer.context_size_batch.total())
            frames, lengths = peer.encoder(audio_signal=features, length=lengths)
            sizes = buffer.context_size_batch.subsample(FRAME)
            counts = lengths - sizes.left if is_last else sizes.chunk
            found, state = peer.search.computer(peer.project(frames.mT)[:, int(sizes.left) :], counts, state)
            labels += batched_hyps_to_hypotheses(found)[0].y_sequence.tolist()
            start = end
            end += self.context.chunk
        return self._text(labels)

    def _text(self, labels: Sequence[int]) -> str:
        return self.tokenizer.text([Token(label, 0, 0, 0.0) for label in labels])
