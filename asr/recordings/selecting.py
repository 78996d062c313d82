"""Which words of a recording are fit to train on: those that match a transcript, or those that the model is sure of."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from asr.core.records import Transcript, Utterance
from asr.inference.alignment import Passage, align_hearing
from asr.inference.formats.mismatches import describe
from asr.inference.hearing import Hearing
from asr.inference.phrasing import SENTENCE_END, letters
from asr.inference.recognizer import Recognizer
from asr.recordings.cutting import Clip, MarkedWord, cut
from asr.text.tokenizer import Tokenizer


class Selection(NamedTuple):
    """What one recording gives."""

    clips: list[Clip]
    words: int  # in its transcript, or else in its recognition
    doubts: list[str]  # a line for each passage or word that could not be used


def matching_speech(recognizer: Recognizer, hearing: Hearing, text: str) -> Selection:
    alignment = align_hearing(recognizer, hearing, text)
    words = []
    follows_omission = False
    for passage in alignment.passages:
        for marked in _marked_words(passage, recognizer.tokenizer):
            words.append(marked._replace(follows_omission=follows_omission))
            follows_omission = False
        follows_omission |= passage.kind == "unspoken"
    doubts = [describe(passage) for passage in alignment.mismatches]
    return Selection(cut(hearing.windows, words), len(alignment.transcript.text.split()), doubts)


def _marked_words(passage: Passage, tokenizer: Tokenizer) -> Iterator[MarkedWord]:
    """The model's punctuation shows the sentences of a text that has none."""
    if passage.kind != "match":
        yield from (MarkedWord(word, is_usable=False) for word in passage.heard)
        return
    # A model that writes "twenty five" could not be trained on the text's "25".
    can_be_spelt = tokenizer.unknown not in tokenizer.encode([passage.text])[0]
    heard_ends = {word.start for word in passage.heard if SENTENCE_END.search(word.word)}
    for word in passage.words if can_be_spelt else passage.heard:
        yield MarkedWord(word, ends_sentence=word.start in heard_ends or bool(SENTENCE_END.search(word.word)))


def sure_speech(recognizer: Recognizer, audio: Path, hearing: Hearing, confidence: float) -> Selection:
    """`hearing` is that of `audio`. Each channel that carries speech of its own is cut apart from the others."""
    clips = []
    for channel in dict.fromkeys(window.channel for window in hearing.windows):
        windows = [window for window in hearing.windows if window.channel == channel]
        words = [
            MarkedWord(word, word.confidence >= confidence, bool(SENTENCE_END.search(word.word)))
            for window in windows
            for word in window.words
        ]
        clips += cut(windows, words, confirm=partial(_heard_alike, recognizer, audio))
    doubts = [
        f'{word.start:.2f} to {word.end:.2f} s, unsure: heard "{word.word}" with confidence {word.confidence:.2f}'
        for word in hearing.words
        if word.confidence < confidence
    ]
    return Selection(sorted(clips, key=lambda clip: clip.start), len(hearing.words), doubts)


def _heard_alike(recognizer: Recognizer, audio: Path, clips: Sequence[Clip]) -> list[bool]:
    """Whether the model writes each clip's words again when it hears that clip alone, as training would read it."""
    utterances = [
        Utterance(audio.name, str(audio), clip.text, clip.end - clip.start, clip.start, channel=clip.channel)
        for clip in clips
    ]
    return [
        isinstance(result, Transcript) and letters(result.text) == letters(clip.text)
        for clip, result in zip(clips, recognizer.transcribe_each(utterances), strict=True)
    ]
