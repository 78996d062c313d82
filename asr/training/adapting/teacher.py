"""The source model, as a teacher: of case and punctuation on the new speech, and of everything on general speech."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asr.audio.samples import Samples
from asr.core.devices import upload
from asr.core.labels import pad_labels
from asr.core.records import SAMPLE_RATE, Token
from asr.data.general_speech import general_speech
from asr.data.loading import Batch
from asr.inference import Recognizer
from asr.models import Encoded, Transducer
from asr.text.style import borrow_style, count_capitals, count_marks, lacks_case, lacks_style
from asr.text.tokenizer import WORD_START, Tokenizer

GENERAL_SHARE = 0.2  # seconds of general speech for each second of a batch
MOST_GENERAL_CLIPS = 16


class Heard(NamedTuple):
    """What the source makes of one clip."""

    frames: Tensor  # [T, D], from its encoder
    tokens: tuple[Token, ...]


class Teacher:
    """`source` recognises with the source model. `tokenizer` is the run's, which may have more pieces.

    With `clips_recur`, nothing augments the audio, so each transcript is styled only once.
    """

    def __init__(self, source: Recognizer, tokenizer: Tokenizer, clips_recur: bool) -> None:
        assert isinstance(source.network, Transducer)
        self.source = source
        self.network = source.network
        self.tokenizer = tokenizer
        self.clips_recur = clips_recur
        self.general = general_speech()
        self._heard: dict[int, Heard] = {}  # by place in `general`
        self._styled: dict[tuple[str, int, str], list[int]] = {}
        alphabet = " ".join(piece.decode(errors="ignore") for piece in source.tokenizer.utf8)
        self.has_style = count_marks(alphabet) > 0 or (count_capitals(alphabet) > 0 and not lacks_case(alphabet))

    def hear(self, clips: Sequence[Samples]) -> list[Heard]:
        search = self.source.search
        with torch.autocast(self.network.device.type, enabled=False), torch.inference_mode():
            frames = [each.float() for each in self.source.encoder.unprojected(clips)]
            results = search.decode([self.network.project(each, search.reads_ctc) for each in frames])
        return [Heard(each, best.tokens) for each, (best, *_) in zip(frames, results, strict=True)]

    def restyle(self, batch: Batch) -> Batch:
        """`batch`, with the source's own case and punctuation in the transcripts that have none."""
        if not self.has_style:
            return batch
        labels = batch.label_rows()
        texts = [self._text(row) for row in labels]
        keys = list(zip(batch.ids, batch.samples.tolist(), texts, strict=True))
        styled = self._styled if self.clips_recur else {}
        if rows := [row for row, text in enumerate(texts) if text and lacks_style(text) and keys[row] not in styled]:
            clips = batch.clips()
            for row, heard in zip(rows, self.hear([clips[row] for row in rows]), strict=True):
                text = borrow_style(texts[row], self.source.tokenizer.text(heard.tokens))
                (spelt,) = self.tokenizer.encode([text])
                styled[keys[row]] = labels[row] if self.tokenizer.unknown in spelt else spelt
        labels = [styled.get(key, own) for key, own in zip(keys, labels, strict=True)]
        return batch.with_labels(labels)

    def _text(self, labels: list[int]) -> str:
        """Unlike a recogniser's text, it keeps symbols such as <noise>."""
        tokenizer = self.tokenizer
        written = b"".join(tokenizer.utf8[label] or tokenizer.pieces[label].encode() for label in labels)
        return written.decode(errors="ignore").replace(WORD_START, " ").strip()

    def lesson(self, batch: Batch) -> tuple[list[Samples], list[Heard]]:
        """The clips of general speech that go with `batch`, and what the source makes of them."""
        usual_seconds = np.mean([len(clip) for clip in self.general]) / SAMPLE_RATE
        count = math.ceil(GENERAL_SHARE * int(batch.samples.sum()) / SAMPLE_RATE / usual_seconds)
        rng = np.random.default_rng(batch.seed)
        places = rng.choice(len(self.general), min(count, MOST_GENERAL_CLIPS), replace=False).tolist()
        for place in places:
            if place not in self._heard:  # alone, so that its frames do not depend on when it is first drawn
                (self._heard[place],) = self.hear([self.general[place]])
        return [self.general[place] for place in places], [self._heard[place] for place in places]

    def divergence(self, student: Transducer, encoded: Encoded, heard: Sequence[Heard]) -> Tensor:
        """The KL divergence from the source's outputs to those of `student`, in nats per label that the source wrote.

        `encoded` are the student's frames for the clips that the source has `heard`.
        """
        own_frames = encoded.packing.pad(encoded.rows)
        source_frames = pad_sequence([each.frames for each in heard], batch_first=True)
        found = _log_probs(student, own_frames, heard, self.network.vocab_size)
        with torch.no_grad():
            expected = _log_probs(self.network, source_frames, heard, self.network.vocab_size)
        pairs = zip(expected, found, strict=True)
        nats = torch.stack([(source.exp() * (source - own)).sum() for source, own in pairs]).sum()
        return nats / sum(len(each.tokens) + 1 for each in heard)


def _log_probs(network: Transducer, frames: Tensor, heard: Sequence[Heard], old_labels: int) -> list[Tensor]:
    """Each distribution that `network` gives along the source's paths, without the columns of any new labels."""
    clip, frame, position = (upload(index, frames.device) for index in _nodes(heard))
    symbols = []
    durations = None
    if network.ctc is not None:
        symbols.append(network.ctc(frames[clip, frame]).float().log_softmax(-1))
    if network.topology.has_joint:
        rows = [[token.label for token in each.tokens] for each in heard]
        predicted = network.predictor(upload(pad_labels(rows), frames.device))
        from_encoder = network.joint.encoder_projection(frames[clip, frame])
        from_predictor = network.joint.predictor_projection(predicted[clip, position])
        of_joint, durations = network.topology.log_probs(network.joint(from_encoder, from_predictor).float())
        symbols.append(of_joint)
    known = [torch.cat([each[:, :old_labels], each[:, network.vocab_size :]], 1) for each in symbols]
    return known if durations is None else [*known, durations]


def _nodes(heard: Sequence[Heard]) -> tuple[Tensor, ...]:
    """The clip, frame and label position of each node on the paths. A frame that TDT jumps over counts too."""
    nodes: list[tuple[int, int, int]] = []
    for clip, each in enumerate(heard):
        starts = [token.start for token in each.tokens]
        nodes += [(clip, start, position) for position, start in enumerate(starts)]
        nodes += [(clip, frame, bisect_right(starts, frame)) for frame in range(len(each.frames))]
    return torch.tensor(nodes).T.contiguous().unbind()
