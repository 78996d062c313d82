"""From a batch's order to its tensors. This runs in the loader's workers."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from asr.audio.reading import Samples, read_utterance
from asr.audio.shards import read_ahead
from asr.core.errors import InputError
from asr.core.records import SAMPLE_RATE, ByteRange, Utterance
from asr.data.augment import WaveformAugment
from asr.data.batches import BatchOrder
from asr.data.speed import change_speed, length_at
from asr.text.tokenizer import Tokenizer

MIN_SAMPLES = SAMPLE_RATE // 100  # one feature frame


@dataclass
class Batch:
    ids: list[str]
    audio: Tensor  # float32 [B, S]
    samples: Tensor  # int64 [B]
    labels: Tensor  # int64 [B, U]
    label_lengths: Tensor  # int64 [B]
    weights: Tensor  # float32 [B]: multiplies each utterance's loss; 0 for a filler or an unreadable file
    seed: int
    unreadable: list[str]  # a message for each such file

    def pin_memory(self) -> "Batch":
        self.audio = self.audio.pin_memory()
        return self

    def clips(self) -> list[Samples]:
        """Each utterance's samples on the host, without the padding."""
        audio = self.audio.numpy(force=True)
        return [row[:length] for row, length in zip(audio, self.samples.tolist(), strict=True)]


class BatchReader(Dataset[Batch]):
    def __init__(self, tokenizer: Tokenizer, augment: WaveformAugment) -> None:
        self.tokenizer = tokenizer
        self.augment = augment

    def __getitem__(self, order: BatchOrder) -> Batch:
        for utterance in order.utterances:
            if order.read_ahead and isinstance(utterance.member, ByteRange):
                read_ahead(utterance.audio, utterance.member)
        rng = np.random.default_rng(order.seed)
        labels = self.tokenizer.encode([utterance.text for utterance in order.utterances])
        pairs = list(zip(order.utterances, order.speeds, strict=True))
        # Each clip goes straight into its row. Keeping them all until the end costs page faults.
        width = max(length_at(speed, round(utterance.duration * SAMPLE_RATE)) for utterance, speed in pairs)
        width = max(width, MIN_SAMPLES) + round(self.augment.silence_seconds * SAMPLE_RATE)
        audio = np.zeros((len(pairs), width), np.float32)
        samples = [MIN_SAMPLES] * len(pairs)
        weights = [0.0] * len(pairs)
        unreadable = []
        for row, (utterance, speed) in enumerate(pairs):
            try:
                clip = self.augment(self._read(utterance, speed, labels[row]), rng)
            except InputError as error:  # the row stays, so that every rank still takes this step
                unreadable.append(f"{utterance.id}: {error}")
                labels[row] = []
                continue
            if len(clip) > audio.shape[1]:  # resampling can round up
                audio = np.pad(audio, ((0, 0), (0, len(clip) - audio.shape[1])))
            audio[row, : len(clip)] = clip
            samples[row] = len(clip)
            weights[row] = order.weight
        return Batch(
            [utterance.id for utterance in order.utterances],
            torch.from_numpy(np.ascontiguousarray(audio[:, : max(samples)])),
            torch.tensor(samples),
            pad_sequence([torch.tensor(row, dtype=torch.int64) for row in labels], batch_first=True),
            torch.tensor([len(row) for row in labels]),
            torch.tensor(weights),
            order.seed,
            unreadable,
        )

    def _read(self, utterance: Utterance, speed: float, labels: list[int]) -> Samples:
        if self.tokenizer.unknown in labels:
            raise InputError(f"the tokenizer lacks {' '.join(self.tokenizer.lacking([utterance.text]))}")
        samples = change_speed(torch.from_numpy(read_utterance(utterance)), speed).numpy()
        if len(samples) < MIN_SAMPLES:
            raise InputError(f"{utterance.audio} holds no audio")
        return samples
