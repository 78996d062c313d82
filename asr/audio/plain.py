"""A short cut for what shards mostly hold: whole FLAC or WAV files with one channel of 16 bits at 16 kHz.

It skips the container's timestamps and checks, so it is for bytes that are known to have decoded well before.
"""

import io
import wave

import av
import numpy as np

from asr.audio.samples import Samples
from asr.core.records import SAMPLE_RATE

STREAM_INFO = slice(8, 42)  # of a FLAC file
LAST_BLOCK = 0x80


def decode_plain(data: bytes) -> Samples | None:
    """The samples, or None for any other kind of file."""
    try:
        pcm = _flac(data) if data.startswith(b"fLaC") else _wav(data) if data.startswith(b"RIFF") else None
    except (av.FFmpegError, wave.Error, EOFError, IndexError, RuntimeError):
        return None
    if not pcm:
        return None
    return np.multiply(np.frombuffer(pcm, "<i2"), np.float32(1 / 32768), dtype=np.float32)


def _flac(data: bytes) -> bytes | None:
    """All frames go to the decoder as one packet."""
    info = data[STREAM_INFO]
    fields = int.from_bytes(info[10:18], "big")
    rate = fields >> 44
    channels = (fields >> 41 & 0x7) + 1
    bits = (fields >> 36 & 0x1F) + 1
    samples = fields & (1 << 36) - 1
    if (rate, channels, bits) != (SAMPLE_RATE, 1, 16):
        return None
    position = 4
    is_last = False
    while not is_last:  # the blocks of metadata
        is_last = bool(data[position] & LAST_BLOCK)
        position += 4 + int.from_bytes(data[position + 1 : position + 4], "big")
    decoder = av.AudioCodecContext.create("flac", "r")
    decoder.extradata = info
    decoder.thread_count = 1
    frames = decoder.decode(av.Packet(data[position:]))
    pcm = b"".join([memoryview(frame.planes[0])[: 2 * frame.samples] for frame in frames])
    return pcm if len(pcm) == 2 * samples else None


def _wav(data: bytes) -> bytes | None:
    with wave.open(io.BytesIO(data)) as file:
        if (file.getframerate(), file.getnchannels(), file.getsampwidth()) != (SAMPLE_RATE, 1, 2):
            return None
        pcm = file.readframes(file.getnframes())
        return pcm if len(pcm) == 2 * file.getnframes() else None
