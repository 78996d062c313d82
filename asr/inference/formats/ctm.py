"""A transcript as NIST's CTM: a line for each word."""

from pathlib import Path

from asr.core.records import Transcript, Word


def as_ctm(audio: str, transcript: Transcript) -> str:
    """`audio` is a file or an utterance's id. The lines are sorted by channel and then by time, as sclite needs."""
    name = "_".join((Path(audio).stem if Path(audio).is_file() else audio).split())
    words = sorted(transcript.words, key=lambda word: (_channel(word), word.start))
    return "".join(
        f"{name} {_channel(word)} {word.start:.2f} {word.end - word.start:.2f} {word.word} {word.confidence:.2f}\n"
        for word in words
    )


def _channel(word: Word) -> int:
    """CTM counts them from 1."""
    return (word.channel or 0) + 1
