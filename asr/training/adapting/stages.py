"""An encoder in two stages. Its lower blocks are frozen, so what they give for a clip is computed once and kept."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr import accelerate
from asr.audio.samples import Samples
from asr.inference import Recognizer
from asr.inference.encoding import ClipEncoder, Progress, in_precision
from asr.models import Conformer, Encoded, Transducer
from asr.store import StoredModel


class LowerBlocks:
    """The first `count` blocks of `origin`'s Conformer, on the CPU, with their frames kept in the folder `cache`."""

    def __init__(self, origin: StoredModel, count: int, precision: str, cache: str) -> None:
        lower = origin.with_first_blocks(count)
        self.count = count
        if precision == "int8":
            network = accelerate.for_inference(lower.build(), in_int8=True)
        else:  # the layers for inference would keep a second copy of each weight
            network = accelerate.for_training(lower.build())
        self.encoder = ClipEncoder(network, precision=precision, cache=cache)

    def encode(self, network: Transducer, clips: Sequence[Samples]) -> Encoded:
        """What the whole encoder of `network`, which has these lower blocks, gives for `clips`."""
        assert isinstance(network.encoder, Conformer)
        frames = self.encoder.unprojected(clips)
        lengths = torch.tensor([len(each) for each in frames])
        return network.encoder.finish(Encoded.from_padded(pad_sequence(frames, batch_first=True), lengths), self.count)

    def serving(self, recognizer: Recognizer) -> Recognizer:
        """A copy of `recognizer`, whose network has these lower blocks, that uses the kept frames."""
        served = copy.copy(recognizer)
        served.encoder = _StagedEncoder(recognizer.encoder, self)
        return served


class _StagedEncoder(ClipEncoder):
    CLIPS = 8  # at a time

    def __init__(self, whole: ClipEncoder, lower: LowerBlocks) -> None:
        super().__init__(whole.network, whole.ctc, whole.precision)
        self.lower = lower

    @torch.inference_mode()
    def unprojected(self, clips: Sequence[Samples], progress: Progress = None) -> list[Tensor]:
        assert isinstance(self.network, Transducer)
        frames: list[Tensor] = []
        for first in range(0, len(clips), self.CLIPS):
            with in_precision(self.network, self.precision):
                encoded = self.lower.encode(self.network, clips[first : first + self.CLIPS])
            padded = encoded.packing.pad(encoded.rows)
            frames += [row[:length] for row, length in zip(padded, encoded.lengths.tolist(), strict=True)]
        return frames
