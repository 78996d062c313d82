"""Write checked utterances into one shard of Lhotse's Shar format: a tar archive, and a cut manifest beside it."""

import io
import json
import tarfile
import zlib
from pathlib import Path

import numpy as np
import soundfile

from asr.audio.reading import read_utterance
from asr.audio.shards import read_member
from asr.core.records import ByteRange
from asr.data.cuts import as_cut
from asr.data.index import Row, short_hash

COPIED = {b"fLaC": "flac", b"OggS": "ogg", b"ID3": "mp3", b"\xff\xfb": "mp3", b"\xff\xf3": "mp3"}  # by first bytes
FULL_SCALE = 32768


def shard_names(split: str, number: int) -> tuple[str, str]:
    """The archive and the manifest, from the prepared folder."""
    return f"{shar_folder(split)}/recording.{number:06}.tar", f"{shar_folder(split)}/cuts.{number:06}.jsonl.gz"


def shar_folder(split: str) -> str:
    return f"{split}.shar"


def add_to_shard(archive: tarfile.TarFile, row: Row, final_path: Path) -> Row:
    """Returns the row for its copy, once the archive lies at `final_path`."""
    utterance = row.utterance
    data, suffix, samples = _as_it_is(row) or _as_flac(row)
    offset = _add(archive, f"{utterance.id}.{suffix}", data)
    packed = utterance._replace(
        audio=str(final_path),
        duration=samples / row.rate,
        start=None,
        channel=0,
        member=ByteRange(offset, len(data), zlib.crc32(data)),
        cut=None,
    )
    digest = row.digest
    if row.channels > 1 and utterance.channel is not None:  # or the two sides of a call would seem to overlap
        digest = short_hash(f"{digest} {utterance.channel}")
    row = row._replace(utterance=packed, channels=1, samples=samples, digest=digest)
    _add(archive, f"{utterance.id}.json", json.dumps(as_cut(row)["recording"]).encode() + b"\n")
    return row


def _as_it_is(row: Row) -> tuple[bytes, str, int] | None:
    """A whole mono file that is already compressed, in a format that Lhotse reads."""
    utterance = row.utterance
    if utterance.start is not None or utterance.cut or row.channels > 1:
        return None
    data = read_member(utterance.audio, utterance.member) if utterance.member else Path(utterance.audio).read_bytes()
    suffix = next((suffix for start, suffix in COPIED.items() if data.startswith(start)), None)
    try:
        is_readable = suffix and soundfile.info(io.BytesIO(data)).samplerate == row.rate
    except soundfile.SoundFileError:
        return None
    return (data, suffix, row.samples) if suffix and is_readable else None


def _as_flac(row: Row) -> tuple[bytes, str, int]:
    """One channel of 16 bits, at the recording's own rate."""
    samples = read_utterance(row.utterance, row.rate)
    samples = samples / np.abs(samples).max(initial=1)  # a mix may pass full scale
    pcm = np.rint(samples * FULL_SCALE).clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
    file = io.BytesIO()
    soundfile.write(file, pcm, row.rate, format="FLAC")
    return file.getvalue(), "flac", len(pcm)


def _add(archive: tarfile.TarFile, name: str, data: bytes) -> int:
    """Returns the offset of `data` in the archive."""
    header = tarfile.TarInfo(name)
    header.size = len(data)
    archive.addfile(header, io.BytesIO(data))
    return archive.offset - len(data) - -len(data) % tarfile.BLOCKSIZE
