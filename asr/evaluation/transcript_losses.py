"""How unlikely a model finds each utterance's transcript, which shows the wrong ones.

The measure is how far the transcript's loss passes that of what the model heard. Noise, or a style that is new to the
model, raises both alike. So do the words with which both begin and end, which are left out to save time.
"""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from asr.audio.reading import read_utterance
from asr.core.errors import InputError
from asr.core.labels import pad_labels
from asr.core.records import MIN_SAMPLES, Utterance, Word
from asr.inference import Recognizer
from asr.losses import Objective, OutputLayer, fused_loss
from asr.losses.ctc import ctc_loss
from asr.models import Transducer
from asr.text.tokenizer import APOSTROPHES, case_fitting

LONGEST_SECONDS = 60
MOST_LABELS = 2_000
GROUP = 32  # utterances that are encoded and searched together
MARGIN_WORDS = 2  # that agree, on each side of a stretch
EXTRA_LABELS = 5  # or one doubtful word would put a short utterance above all others


class Verdict(NamedTuple):
    """`loss` is the transcript's and `own_loss` that of what was `heard`, in nats, on the stretch where they differ."""

    utterance: Utterance
    loss: float
    own_loss: float
    labels: int  # in the whole transcript
    heard: str

    @property
    def excess(self) -> float:
        """In nats for each label. It is infinite if the transcript cannot fit into the audio."""
        return self.loss if math.isinf(self.loss) else max(self.loss - self.own_loss, 0) / (self.labels + EXTRA_LABELS)


class _Stretch(NamedTuple):
    frames: slice
    labels_before: int
    labels_after: int


class Judge:
    """`alphabet` is the corpus's. What the model hears is put into its letter case, and keeps only its punctuation."""

    def __init__(self, recognizer: Recognizer, alphabet: str) -> None:
        if not isinstance(recognizer.network, Transducer):
            raise InputError("an exported folder gives no losses; name the model that it was exported from")
        self._network = recognizer.network
        self._recognizer = recognizer
        self._tokenizer = recognizer.tokenizer
        self._fit_text = str.lower if self._tokenizer.needs_lower_case([alphabet]) else str
        alphabet = self._fit_text(alphabet)
        self._alphabet = set(alphabet)
        self._fit_heard = case_fitting(alphabet)

    def verdicts(self, utterances: Sequence[Utterance]) -> Iterator[Verdict | InputError]:
        """One for each utterance, or why it has none."""
        for first in range(0, len(utterances), GROUP):
            yield from self._judge(utterances[first : first + GROUP])

    @torch.inference_mode()
    def _judge(self, utterances: Sequence[Utterance]) -> list[Verdict | InputError]:
        results: dict[int, Verdict | InputError] = {}
        clips = {}
        labels = self._tokenizer.encode([self._fit_text(utterance.text) for utterance in utterances])
        for number, utterance in enumerate(utterances):
            try:
                self._check(utterance, labels[number])
                clip = read_utterance(utterance)
                if len(clip) < MIN_SAMPLES:
                    raise InputError("it is too short to hold a word")
                clips[number] = clip
            except InputError as error:
                results[number] = error
        frames = self._recognizer.encoder(list(clips.values()))
        hypotheses = self._recognizer.search.decode(frames, 1)
        for number, own_frames, (best,) in zip(clips, frames, hypotheses, strict=True):
            words = self._tokenizer.words(best.tokens, frame_seconds=1.0, seconds=len(own_frames))  # timed in frames
            losses = self._compare(own_frames, labels[number], words)
            heard = " ".join(word.word for word in words)
            results[number] = Verdict(utterances[number], *losses, labels=len(labels[number]), heard=heard)
        return [results[number] for number in range(len(utterances))]

    def _check(self, utterance: Utterance, labels: list[int]) -> None:
        if utterance.duration > LONGEST_SECONDS or len(labels) > MOST_LABELS:
            raise InputError(f"it passes the limit of {LONGEST_SECONDS} s and {MOST_LABELS:,} labels")
        if self._tokenizer.unknown in labels:
            raise InputError(f"the model cannot write {' '.join(self._tokenizer.lacking([utterance.text]))}")

    def _in_the_corpus_style(self, text: str) -> str:
        characters = []
        for character in self._fit_heard(text):
            if character in self._alphabet or not unicodedata.category(character).startswith("P"):
                characters.append(character)
            elif character not in APOSTROPHES:
                characters.append(" ")
        return " ".join("".join(characters).split())

    def _compare(self, frames: Tensor, labels: list[int], heard: Sequence[Word]) -> tuple[float, float]:
        """The losses of `labels` and of what was `heard`."""
        spellings = self._tokenizer.encode([self._in_the_corpus_style(word.word) for word in heard])
        transcripts = [labels, list(chain.from_iterable(spellings))]
        if labels == transcripts[1]:
            return 0.0, 0.0
        loss, own_loss = self._losses(frames, transcripts, _where_they_differ(labels, heard, spellings))
        if math.isinf(own_loss):  # in another spelling, the words may need more frames than they took
            loss, own_loss = self._losses(frames, transcripts, _Stretch(slice(None), 0, 0))
        return loss, own_loss

    def _losses(self, frames: Tensor, transcripts: list[list[int]], stretch: _Stretch) -> list[float]:
        """The exact loss of each transcript's part of `stretch`. The predictor also reads the labels before it."""
        network = self._network
        rows = [row[: len(row) - stretch.labels_after] for row in transcripts]
        with_history = pad_labels(rows)
        labels = with_history[:, stretch.labels_before :]
        label_lengths = torch.tensor([len(row) - stretch.labels_before for row in rows])
        frames = frames[stretch.frames].to(network.device).repeat(len(rows), 1, 1)
        frame_lengths = torch.full_like(label_lengths, frames.shape[1])
        if self._recognizer.search.reads_ctc:
            return ctc_loss(frames.log_softmax(2), labels, frame_lengths, label_lengths).tolist()
        predicted = network.predictor(with_history.to(network.device))[:, stretch.labels_before :]
        predictor = network.joint.predictor_projection(predicted)
        output = OutputLayer(*network.joint.output_layer())
        objective = Objective(network.topology)
        return fused_loss(
            frames, predictor, output, labels, frame_lengths, label_lengths, objective, reduction="none"
        ).tolist()


def _where_they_differ(labels: list[int], heard: Sequence[Word], spellings: Sequence[list[int]]) -> _Stretch:
    """From before the first word that differs to after the last. `spellings` are the labels of the `heard` words."""
    first = max(_agreeing_words(labels, spellings) - MARGIN_WORDS, 0)
    before = sum(map(len, spellings[:first]))
    backwards = [spelling[::-1] for spelling in reversed(spellings[first + MARGIN_WORDS :])]
    end = len(heard) - max(_agreeing_words(labels[before:][::-1], backwards) - MARGIN_WORDS, 0)
    first_frame = int(min(heard[first - 1].written, heard[first].start)) if first else 0
    end_frame = int(max(heard[end - 1].written, heard[end].start)) if end < len(heard) else None
    return _Stretch(slice(first_frame, end_frame), before, sum(map(len, spellings[end:])))


def _agreeing_words(labels: list[int], spellings: Sequence[list[int]]) -> int:
    """How many of `spellings` the `labels` begin with."""
    position = 0
    for count, spelling in enumerate(spellings):
        if labels[position : position + len(spelling)] != spelling:
            return count
        position += len(spelling)
    return len(spellings)
