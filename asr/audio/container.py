"""A file's sound as its container lays it out: the default track, on the file's own timeline."""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from os import PathLike
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av

from asr.core.errors import InputError, name_some

log = logging.getLogger(__name__)

AudioFile = str | PathLike[str] | BinaryIO

OPEN_OPTIONS = {
    "protocol_whitelist": "none",  # or a playlist posing as audio could lead to other files and hosts
    "max_probe_packets": "1",  # searching a WAV file for another codec takes longer than reading it
}
CUT_SHORT = "is truncated: it ends after {:.1f} s, before its header says"
PLACEHOLDER_BYTES = 0x7FF00000  # a program that writes to a pipe puts about 2 or 4 GB in the header

SEEK_MARGIN = 0.5  # seconds decoded before a segment, for lossy codecs to settle
SHORTEST_GAP = 0.1  # seconds; timestamps are rounded, and wander by less than this
SHORTEST_SURE_GAP = 0.001
LONGEST_GAP = 3600.0  # a longer jump is a clock that was set anew
LONGEST_OVERLAP = 1.0  # so is a longer jump backward
MOST_FAILURES = 100  # of the demuxer in a row, after which the rest of the file is given up

# These are one frame after another, with no timestamps. Only its size tells how long a damaged stretch was.
BARE_FORMATS = ("mp3", "aac", "ac3", "eac3")
# Tags lie among the frames where files were joined. They do not decode, but they are no damage and take no time.
ID3_TAG = re.compile(rb"ID3[\x02-\x04]\x00.(?P<size>[\x00-\x7f]{4})", re.DOTALL)
ID3_HEADER_BYTES = 10
TRAILING_TAGS = (b"TAG", b"APETAGEX", b"LYRICSBEGIN")


class NoAudioError(InputError):
    """A file that FFmpeg can open, such as a picture or a silent film, with no audio track."""


class Gap(NamedTuple):
    """Time that passes before the next frame. After a seek it can be negative: the frame comes that much early."""

    seconds: float


@contextmanager
def open_track(file: AudioFile, name: str | None = None) -> Iterator["Track"]:
    """The default audio track of a path or an open binary file. Any failure inside the block becomes an `InputError`.

    `name` stands for the file in messages.
    """
    name = name or str(file)
    try:
        with (
            Path(file).open("rb") if isinstance(file, str | PathLike) else nullcontext(file) as opened,
            av.open(opened, "r", options=OPEN_OPTIONS) as container,
        ):
            if not container.streams.audio:
                raise NoAudioError(f"cannot read {name}: it has no audio")
            yield Track(container, opened, name)
    except (av.InvalidDataError, av.EOFError):
        raise InputError(f"cannot read {name}: it is damaged, truncated or not audio") from None
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from None


class Track:
    """One pass over an audio track. Times are seconds from the start of the file's earliest stream, as in a player."""

    def __init__(self, container: av.container.InputContainer, file: BinaryIO, name: str) -> None:
        self.name = name
        self._container = container
        self._file = file
        self._format = container.format.name.partition(",")[0]
        defaults = [stream for stream in container.streams.audio if stream.disposition & av.stream.Disposition.default]
        self.stream = (defaults or container.streams.audio)[0]

        self._origin = self._find_origin()  # the timestamp of time 0
        self._position = 0.0  # the time at which the last frame ended
        self._decoded_seconds = 0.0  # without the gaps
        self._decoded_bytes = 0
        self._last_good_byte = 0  # where the last packet that decoded, or the last tag, ended
        self._has_failed = False  # whether anything failed to decode since the last frame
        self._losses: list[str] = []

    @property
    def stated_seconds(self) -> float:
        """The length in the header, or 0."""
        return (self._container.duration or 0) / av.time_base

    def frames(self, start: float = 0.0, salvage: bool = False) -> Iterator[av.AudioFrame | Gap]:
        """The decoded frames from `start` on, and the gaps before and between them.

        Damage is an error. With `salvage`, it is a gap instead, and `report_losses` names it.
        """
        has_sought = start > SEEK_MARGIN
        if has_sought:
            self._container.seek(int((self._origin + start - SEEK_MARGIN) * av.time_base))
        elif start:
            yield Gap(-start)
        for packet in self._packets(salvage):
            for frame in self._decode(packet, salvage or has_sought):  # a seek can land inside a packet
                if has_sought:
                    self._position = (frame.time or 0.0) - self._origin
                    yield Gap(self._position - start)
                    has_sought = False
                elif gap := self._gap_before(frame, packet):
                    yield Gap(gap)
                    self._position += gap
                seconds = frame.samples / frame.sample_rate
                self._position += seconds
                self._decoded_seconds += seconds
                self._decoded_bytes += packet.size
                self._last_good_byte = (packet.pos or 0) + packet.size
                self._has_failed = False
                yield frame
        if self._has_failed and not self._decoded_seconds:
            raise InputError(f"cannot read {self.name}: it is damaged, truncated or not audio")

    def report_losses(self) -> None:
        """Once all frames have been read, warn of whatever is missing from them."""
        if self._losses:
            log.warning("%s is damaged or has gaps: nothing decodes at %s", self.name, name_some(self._losses))
        if self.is_cut_short(self._position):
            log.warning("%s %s", self.name, CUT_SHORT.format(self._position))
        elif self._has_failed:
            log.warning("%s is damaged or truncated: nothing decodes after %.1f s", self.name, self._position)

    def is_cut_short(self, seconds: float) -> bool:
        """Whether the file states that it holds more than these `seconds`. A length that FFmpeg guesses is ignored."""
        if self._format == "wav":  # FFmpeg corrects this one's length, so the header must be read here
            if not self._file.seekable():
                return False
            size = self._file.seek(0, io.SEEK_END)
            self._file.seek(4)
            return size + 1024 < int.from_bytes(self._file.read(4), "little") < PLACEHOLDER_BYTES
        if self._format == "matroska":  # only the whole has a length, and a video may outlast its sound
            return len(self._container.streams) == 1 and self.stated_seconds > self._origin + seconds + 1
        has_lame_tag = self._format == "mp3" and bool(self.stream.start_time)
        is_stated = has_lame_tag or self._format in ("flac", "mov", "aiff", "au")
        return is_stated and (self.stream.duration or 0) * (self.stream.time_base or 0) > seconds + 0.5

    def _find_origin(self) -> float:
        file_start = (self._container.start_time or 0) / av.time_base
        track_start = float((self.stream.start_time or 0) * (self.stream.time_base or 0))
        return track_start if abs(track_start - file_start) < SHORTEST_GAP else file_start

    def _packets(self, salvage: bool) -> Iterator[av.Packet]:
        failures = 0
        while failures < MOST_FAILURES:
            try:
                for packet in self._container.demux(self.stream):
                    failures = 0
                    yield packet
                return
            except av.FFmpegError:
                if not salvage:
                    raise
                failures += 1
                self._has_failed = True

    def _decode(self, packet: av.Packet, salvage: bool) -> list[av.AudioFrame]:
        is_bare = salvage and self._format in BARE_FORMATS and packet.pos is not None
        first_byte = packet.pos or 0
        if is_bare and first_byte + packet.size <= self._last_good_byte:  # it lies inside a tag
            return []
        data = bytes(packet) if is_bare else b""
        frames = []
        is_damaged = data.startswith(b"\0")  # a decoder would skip the zeros, and the time that they took
        if not is_damaged:
            try:
                frames = packet.decode()
            except av.FFmpegError:
                if not salvage:
                    raise
                is_damaged = True
        tag_bytes = 0 if frames else _tag_bytes(data)
        if tag_bytes:
            self._last_good_byte = first_byte + tag_bytes
        elif is_damaged:
            self._has_failed = True
        return frames

    def _gap_before(self, frame: av.AudioFrame, packet: av.Packet) -> float:
        """The seconds between the last frame and this one. A loss is noted."""
        gap = self._gap_by_bytes(packet) if self._format in BARE_FORMATS else self._gap_by_timestamp(frame)
        if self._has_failed or (gap and self._decoded_seconds):  # a late start is no loss
            self._losses.append(f"{self._position:.2f}-{self._position + gap:.2f} s")
        return gap

    def _gap_by_bytes(self, packet: av.Packet) -> float:
        if not (self._has_failed and self._decoded_bytes and packet.pos):
            return 0.0
        lost_bytes = max(packet.pos - self._last_good_byte, 0)
        return lost_bytes * self._decoded_seconds / self._decoded_bytes

    def _gap_by_timestamp(self, frame: av.AudioFrame) -> float:
        time = frame.time
        if time is None:
            return 0.0
        gap = time - self._origin - self._position
        if not -LONGEST_OVERLAP < gap < LONGEST_GAP:
            self._origin += gap
            return 0.0
        is_sure = self._has_failed or self._format == "flac"  # it counts samples, and drops a bad frame silently
        return gap if gap > (SHORTEST_SURE_GAP if is_sure else SHORTEST_GAP) else 0.0


def _tag_bytes(data: bytes) -> int:
    """How far a tag that starts in this packet reaches from the packet's start, or 0 if there is none."""
    tag = ID3_TAG.search(data)
    if tag:
        size = 0
        for byte in tag["size"]:  # seven bits in each
            size = size << 7 | byte
        return tag.start() + ID3_HEADER_BYTES + size
    return len(data) if data.startswith(TRAILING_TAGS) else 0
