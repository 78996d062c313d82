"""From a batch's order to its tensors. This runs in the loader's workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from asr.audio.reading import Samples, read_utterance
from asr.audio.shards import read_ahead
from asr.core.errors import InputError
from asr.core.labels import pad_labels
from asr.core.records import SAMPLE_RATE, ByteRange, Utterance
from asr.data.augment import WaveformAugment
from asr.data.batches import BatchOrder
from asr.data.speed import change_speed, length_at
from asr.data.splicing import Cuts, Splicing, Stretch, cut_into_words
from asr.text.tokenizer import Tokenizer

MIN_SAMPLES = SAMPLE_RATE // 100  # one feature frame

FrameLookup = Callable[[Samples], Tensor | None]  # a teacher's frames for a clip, if it has heard that clip


@dataclass
class Original:
    """An utterance before its augmentation, for a teacher."""

    speed: float  # at which the batch has it
    frames: Tensor | None  # the teacher's, if they are known
    samples: Tensor  # empty if they are
    stretches: Sequence[Stretch] = ()  # of which the batch's clip is made, if it is spliced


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
    originals: list[Original] = field(default_factory=list)  # one for each row, if the run has a teacher

    def pin_memory(self) -> "Batch":
        self.audio = self.audio.pin_memory()
        return self

    def clips(self) -> list[Samples]:
        """Each utterance's samples on the host, without the padding."""
        audio = self.audio.numpy(force=True)
        return [row[:length] for row, length in zip(audio, self.samples.tolist(), strict=True)]

    def label_rows(self) -> list[list[int]]:
        """Each utterance's labels, without the padding."""
        return [row[:length] for row, length in zip(self.labels.tolist(), self.label_lengths.tolist(), strict=True)]

    def with_labels(self, rows: list[list[int]]) -> "Batch":
        return replace(self, labels=pad_labels(rows), label_lengths=torch.tensor([len(row) for row in rows]))


class Row(NamedTuple):
    """One utterance as a batch has it."""

    clip: Samples
    labels: list[int]
    original: Original | None  # if the run has a teacher


class BatchReader(Dataset[Batch]):
    def __init__(
        self,
        tokenizer: Tokenizer,
        augment: WaveformAugment,
        known_frames: FrameLookup | None = None,
        splicing: Splicing | None = None,
    ) -> None:
        self.tokenizer = tokenizer
        self.augment = augment
        self.known_frames = known_frames
        self.splicing = splicing

    def __getitem__(self, order: BatchOrder) -> Batch:
        for utterance in order.utterances:
            if order.read_ahead and isinstance(utterance.member, ByteRange):
                read_ahead(utterance.audio, utterance.member)
        rng = np.random.default_rng(order.seed)
        pairs = list(zip(order.utterances, order.speeds, strict=True))
        longest = max(length_at(speed, round(utterance.duration * SAMPLE_RATE)) for utterance, speed in pairs)
        spellings = self.tokenizer.encode([utterance.text for utterance in order.utterances])
        width = max(longest, MIN_SAMPLES) + round(self.augment.silence_seconds * SAMPLE_RATE)
        batch = _BatchBuilder(order, width, has_teacher=self.known_frames is not None)
        for place, (utterance, speed) in enumerate(pairs):
            cuts = order.word_cuts[place] if order.word_cuts else None
            try:
                batch.put(place, self._row(utterance, spellings[place], speed, cuts, longest, rng))
            except InputError as error:  # its row stays empty, so that every rank still takes this step
                batch.unreadable.append(f"{utterance.id}: {error}")
        return batch.finish()

    def _row(
        self,
        utterance: Utterance,
        labels: list[int],
        speed: float,
        cuts: Cuts | None,
        room: int,
        rng: np.random.Generator,
    ) -> Row:
        """Splicing leaves the clip within `room` samples, at its `speed`."""
        recorded = self._read(utterance, speed, labels)
        clip = recorded
        stretches = []
        if self.splicing and cuts is not None and len(cuts):
            words = cut_into_words(len(recorded), labels, cuts, self.tokenizer)
            stretches = self.splicing(words, utterance.text, int(room * speed), rng)
            clip = np.concatenate([recorded[part.start : part.stop] for part in stretches])
            labels = [label for part in stretches for label in part.labels]
        clip = self.augment(change_speed(torch.from_numpy(clip), speed).numpy(), rng)
        return Row(clip, labels, self._original(recorded, speed, stretches))

    def _original(self, recorded: Samples, speed: float, stretches: list[Stretch]) -> Original | None:
        if not self.known_frames or len(recorded) < MIN_SAMPLES:
            return None
        frames = self.known_frames(recorded)
        unheard = torch.from_numpy(recorded) if frames is None else torch.empty(0)
        return Original(speed, frames, unheard, stretches)

    def _read(self, utterance: Utterance, speed: float, labels: list[int]) -> Samples:
        if self.tokenizer.unknown in labels:
            raise InputError(f"the tokenizer lacks {' '.join(self.tokenizer.lacking([utterance.text]))}")
        samples = read_utterance(utterance)
        if length_at(speed, len(samples)) < MIN_SAMPLES:
            raise InputError(f"{utterance.audio} holds no audio")
        return samples


class _BatchBuilder:
    """Every row starts as a moment of silence with no weight.

    Each clip goes straight into its row. Keeping them all until the end costs page faults.
    """

    def __init__(self, order: BatchOrder, width: int, has_teacher: bool) -> None:
        rows = len(order.utterances)
        self.order = order
        self.audio = np.zeros((rows, width), np.float32)
        self.samples = [MIN_SAMPLES] * rows
        self.labels: list[list[int]] = [[]] * rows
        self.weights = [0.0] * rows
        self.unreadable: list[str] = []
        self.originals = [Original(1.0, None, torch.zeros(MIN_SAMPLES))] * rows if has_teacher else []

    def put(self, place: int, row: Row) -> None:
        if len(row.clip) > self.audio.shape[1]:  # resampling can round up
            self.audio = np.pad(self.audio, ((0, 0), (0, len(row.clip) - self.audio.shape[1])))
        self.audio[place, : len(row.clip)] = row.clip
        self.samples[place] = len(row.clip)
        self.labels[place] = row.labels
        self.weights[place] = self.order.weight
        if row.original:
            self.originals[place] = row.original

    def finish(self) -> Batch:
        return Batch(
            ids=[utterance.id for utterance in self.order.utterances],
            audio=torch.from_numpy(np.ascontiguousarray(self.audio[:, : max(self.samples)])),
            samples=torch.tensor(self.samples),
            labels=pad_labels(self.labels),
            label_lengths=torch.tensor([len(row) for row in self.labels]),
            weights=torch.tensor(self.weights),
            seed=self.order.seed,
            unreadable=self.unreadable,
            originals=self.originals,
        )
