"""How unlikely a model finds each utterance's transcript, which shows the wrong ones."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr.audio.reading import read_utterance
from asr.core.errors import InputError
from asr.core.records import MIN_SAMPLES, Utterance
from asr.inference import Recognizer
from asr.losses import Objective, OutputLayer, fused_loss
from asr.losses.ctc import ctc_loss
from asr.models import Transducer
from asr.text.tokenizer import APOSTROPHES, case_fitting

LONGEST_SECONDS = 60
MOST_LABELS = 2_000
GROUP = 32  # utterances that are encoded and searched together
EXTRA_LABELS = 5  # or one doubtful word would put a short utterance above all others


class Verdict(NamedTuple):
    """`loss` is that of the transcript, and `own_loss` that of what the model `heard`, both in nats."""

    utterance: Utterance
    loss: float
    own_loss: float
    labels: int
    heard: str

    @property
    def excess(self) -> float:
        """Nats for each label. Noise, or a style that is new to the model, raises both losses, and so cancels."""
        return self.loss if math.isinf(self.loss) else (self.loss - self.own_loss) / (self.labels + EXTRA_LABELS)


class Judge:
    """`alphabet` is the corpus's. What the model hears is put into its letter case, and keeps only its punctuation."""

    def __init__(self, recognizer: Recognizer, alphabet: str) -> None:
        if not isinstance(recognizer.network, Transducer):
            raise InputError("an exported folder gives no losses; name the model that it was exported from")
        self._network = recognizer.network
        self._recognizer = recognizer
        self._tokenizer = recognizer.tokenizer
        if self._tokenizer.needs_lower_case([alphabet]):
            self._fit_text = str.lower
            alphabet = alphabet.lower()
        else:
            self._fit_text = str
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
            heard = self._tokenizer.text(best.tokens)
            (heard_labels,) = self._tokenizer.encode([self._in_the_corpus_style(heard)])
            if heard_labels == labels[number]:
                loss = own_loss = self._losses(own_frames, [heard_labels])[0]
            else:
                loss, own_loss = self._losses(own_frames, [labels[number], heard_labels])
            results[number] = Verdict(utterances[number], loss, min(own_loss, loss), len(labels[number]), heard)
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

    def _losses(self, frames: Tensor, transcripts: list[list[int]]) -> list[float]:
        """The exact loss of each transcript on the same `frames` [T, H]."""
        network = self._network
        labels = pad_sequence([torch.tensor(row, dtype=torch.int64) for row in transcripts], batch_first=True)
        label_lengths = torch.tensor([len(row) for row in transcripts])
        frame_lengths = torch.full_like(label_lengths, len(frames))
        frames = frames.to(network.device).expand(len(transcripts), -1, -1)
        if self._recognizer.search.reads_ctc:
            return ctc_loss(frames.log_softmax(2), labels, frame_lengths, label_lengths).tolist()
        predictor = network.joint.predictor_projection(network.predictor(labels.to(network.device)))
        output = OutputLayer(*network.joint.output_layer())
        objective = Objective(network.topology)
        return fused_loss(
            frames, predictor, output, labels, frame_lengths, label_lengths, objective, reduction="none"
        ).tolist()
