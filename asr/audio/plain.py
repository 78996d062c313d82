"""A short cut for what shards mostly hold: whole FLAC or WAV files with one channel of 16 bits at 16 kHz.

It skips the container's timestamps and checks, so it is for bytes that are known to have decoded well before.
"""

import io

import soundfile

from asr.audio.samples import Samples
from asr.core.records import SAMPLE_RATE

MOST_SAMPLES = 600 * SAMPLE_RATE


def decode_plain(data: bytes) -> Samples | None:
    """The samples, or None for any other kind of file."""
    if not data.startswith((b"fLaC", b"RIFF")):
        return None
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            is_plain = (file.samplerate, file.channels, file.subtype) == (SAMPLE_RATE, 1, "PCM_16")
            return file.read(dtype="float32") if is_plain and 0 < file.frames <= MOST_SAMPLES else None
    except soundfile.SoundFileError:
        return None
