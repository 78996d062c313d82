"""A transcript as one line of text."""

from itertools import groupby

from asr.core.records import Transcript


def as_text(audio: str, transcript: Transcript) -> str:
    """Where channels carry different speech, each turn begins with its channel's mark."""
    if all(word.channel is None for word in transcript.words):
        return transcript.text + "\n"
    turns = [
        (channel_mark(channel) or "[all channels] ") + " ".join(word.word for word in words)
        for channel, words in groupby(transcript.words, key=lambda word: word.channel)
    ]
    return " ".join(turns) + "\n"


def channel_mark(channel: int | None) -> str:
    return "" if channel is None else f"[channel {channel}] "
