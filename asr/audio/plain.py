"""A short cut for what shards mostly hold: whole FLAC or WAV files with one channel of 16 bits at 16 kHz.

It skips the container's timestamps and checks, so it is for bytes that are known to have decoded well before.
"""

import io
import wave

import numpy as np
from numpy.typing import NDArray

from asr.audio.samples import Samples
from asr.core.records import SAMPLE_RATE

MOST_SAMPLES = 600 * SAMPLE_RATE
STREAM_FIELDS = slice(18, 26)  # of a FLAC file
LAST_BLOCK = 0x80


def decode_plain(data: bytes) -> Samples | None:
    """The samples, or None for any other kind of file."""
    try:
        pcm = _flac(data) if data.startswith(b"fLaC") else _wav(data) if data.startswith(b"RIFF") else None
    except (wave.Error, EOFError, IndexError, RuntimeError):
        return None
    if pcm is None or not len(pcm):
        return None
    return np.multiply(pcm, np.float32(1 / 32768), dtype=np.float32)


def _flac(data: bytes) -> NDArray[np.integer] | None:
    from asr.audio.flac import decode_frames  # it loads Numba

    fields = int.from_bytes(data[STREAM_FIELDS], "big")
    rate = fields >> 44
    channels = (fields >> 41 & 0x7) + 1
    bits = (fields >> 36 & 0x1F) + 1
    samples = fields & (1 << 36) - 1
    if (rate, channels, bits) != (SAMPLE_RATE, 1, 16) or samples > MOST_SAMPLES:
        return None
    position = 4
    is_last = False
    while not is_last:  # the blocks of metadata
        is_last = bool(data[position] & LAST_BLOCK)
        position += 4 + int.from_bytes(data[position + 1 : position + 4], "big")
    return decode_frames(data[position:], samples)


def _wav(data: bytes) -> NDArray[np.integer] | None:
    with wave.open(io.BytesIO(data)) as file:
        if (file.getframerate(), file.getnchannels(), file.getsampwidth()) != (SAMPLE_RATE, 1, 2):
            return None
        pcm = file.readframes(file.getnframes())
        return np.frombuffer(pcm, "<i2") if len(pcm) == 2 * file.getnframes() else None
