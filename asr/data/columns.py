"""Which columns of a table place a row in its recording: its times, with their units, and its channel."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from asr.core.errors import InputError
from asr.core.spreadsheets import squashed


def _by_spelling(meanings: dict[str, str]) -> dict[str, str]:
    return {word: meaning for meaning, words in meanings.items() for word in words.split()}


ROLES = _by_spelling(
    {
        "start": "start begin beginning from onset offset tmin xmin",
        "end": "end stop to until finish tmax xmax",
        "duration": "duration dur length len",
    }
)
UNITS = _by_spelling(
    {
        "seconds": "s sec secs second seconds",
        "milliseconds": "ms msec msecs millis millisec millisecond milliseconds",
        "minutes": "min mins minute minutes",
        "samples": "sample samples",
    }
)
UNIT_SECONDS = {"seconds": 1.0, "milliseconds": 0.001, "minutes": 60.0}
TIME_WORDS = "timestamp timecode time segment seg utterance utt clip audio speech at in hhmmss mmss".split()  # noqa: SIM905
TIME_HEADER = re.compile(
    r"(?:t|{filler})*(?P<role>{roles})(?:{filler})*(?P<unit>{units})?".format(
        filler="|".join(TIME_WORDS), roles="|".join(ROLES), units="|".join(UNITS)
    )
)
EVERYDAY_WORDS = ("from", "to", "length", "len")  # they name a time only above times
PLACE_WORDS = {"time", "times", "timestamp", "timestamps", "timecode", "span", "range", "interval", "position", "t"}
LIKE_TIMES = re.compile(r"[\[(]?\d[\d.,:]*( ?[a-z]+)?( ?(-|\u2013|-->|to|,|;) ?\d[\d.,:]*( ?[a-z]+)?)?[\])]?")
GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # 1,500 or 1.500

CHANNEL_HEADER = re.compile(r"(audio)?chan(nel)?(id|index|idx|no|number)?")
CHANNEL_WORDS = {"channel", "chan", "ch", "side", "track"}
CHANNEL_NAMES: dict[str, int | None] = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}
CHANNEL_NAMES |= dict.fromkeys(["", "mono", "stereo", "both", "all", "mix", "mixed"])


class Column(NamedTuple):
    place: int
    header: str
    examples: Sequence[str]  # its first few cells that are not empty

    @property
    def holds_times(self) -> bool:
        return any(LIKE_TIMES.fullmatch(cell.lower()) for cell in self.examples)

    @property
    def words(self) -> set[str]:
        return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", self.header)}


class TimeColumn(NamedTuple):
    column: Column
    unit: str | None  # the one that its header names


class Layout(NamedTuple):
    times: dict[str, TimeColumn]  # by role: start, end or duration
    channel: Column | None
    unused: list[Column]


def find_layout(columns: Sequence[Column]) -> Layout:
    """Of the `columns` that have no other use. One that may be a time or a channel, and is not read, is an error."""
    filled = [column for column in columns if column.examples]
    times = _time_columns(filled)
    channels = [column for column in filled if CHANNEL_HEADER.fullmatch(squashed(column.header))]
    used = [time.column for time in times.values()] + channels[:1]
    layout = Layout(times, channels[0] if channels else None, [column for column in filled if column not in used])
    if doubtful := [column for column in layout.unused if _may_be_a_time(column, layout)]:
        raise InputError(
            f"cannot tell how to read {quoted(doubtful)} as a segment's time. Name the columns start and end, "
            "or start_ms and end_ms; if this is something else, remove it"
        )
    if doubtful := channels[1:] or [column for column in layout.unused if not channels and _may_be_a_channel(column)]:
        raise InputError(f"cannot tell whether {quoted(doubtful)} is the audio's channel; keep one column, 'channel'")
    return layout


def is_like_a_time_or_channel(name: str) -> bool:
    return bool(TIME_HEADER.fullmatch(squashed(name)) or CHANNEL_HEADER.fullmatch(squashed(name)))


def quoted(columns: Iterable[Column]) -> str:
    return ", ".join(f"'{column.header}'" if column.header else f"column {column.place + 1}" for column in columns)


def _time_columns(columns: Sequence[Column]) -> dict[str, TimeColumn]:
    parsed = [(column, match) for column in columns if (match := TIME_HEADER.fullmatch(squashed(column.header)))]
    parsed = [(column, match) for column, match in parsed if match["role"] not in EVERYDAY_WORDS or column.holds_times]
    words = {match["role"] for _, match in parsed}
    roles = ROLES | {"offset": "end"} if "onset" in words else ROLES
    edges = {roles[word] for word in words} - {"duration"}
    candidates: dict[str, list[TimeColumn]] = {}
    for column, match in parsed:
        role = roles[match["role"]]
        is_needless = len(edges) == 2 or (not edges and match["role"] in EVERYDAY_WORDS)  # perhaps the text's length
        if role != "duration" or not is_needless:
            candidates.setdefault(role, []).append(TimeColumn(column, UNITS.get(match["unit"])))

    times = {}
    for role, found in candidates.items():
        if len({time.unit or "seconds" for time in found}) < len(found):
            raise InputError(f"{quoted(time.column for time in found)} all give a segment's {role}; keep one")
        times[role] = min(found, key=lambda time: time.unit not in (None, "seconds"))
    units = {time.unit for time in times.values()}
    if None in units and units - {None, "seconds"}:
        raise InputError(f"only one of {quoted(time.column for time in times.values())} names its unit; name both")
    return times


def _may_be_a_time(column: Column, layout: Layout) -> bool:
    has_start = "start" in layout.times
    if (
        not column.holds_times
        or (has_start and len(layout.times) > 1)
        or TIME_HEADER.fullmatch(squashed(column.header))
    ):
        return False
    roles = {ROLES[word] for word in column.words if word in ROLES}
    if roles - {"duration"} or (roles and has_start):
        return True
    return bool(column.words & PLACE_WORDS) and column.words <= {*PLACE_WORDS, *TIME_WORDS, *UNITS}


def _may_be_a_channel(column: Column) -> bool:
    known = (cell.lower() in ("0", "1", "2", *CHANNEL_NAMES) for cell in column.examples)
    return bool(column.words & CHANNEL_WORDS) and all(known)


def seconds(value: object, name: str, unit: str | None = None, rate: int = 0) -> float | None:
    """A number in `unit`, a number with its own unit, or [hours:]minutes:seconds. An empty value is None.

    `name` is its column's, for the message. Samples need the `rate` of their file.
    """
    text = "" if value is None else str(value).strip().lower()
    if not text:
        return None
    number = text.rstrip("abcdefghijklmnopqrstuvwxyz")
    unit = UNITS.get(text[len(number) :], "") if number != text else unit or "seconds"
    if unit in ("milliseconds", "samples") and GROUPED_DIGITS.fullmatch(number.strip()):
        raise InputError(f"its {name}, '{value}', may have a decimal mark or a thousands separator; leave it out")
    try:
        parts = [float(part) for part in number.replace(",", ".").split(":")]
    except ValueError:
        parts = [math.nan]
    scale = (1 / rate if unit == "samples" and rate else UNIT_SECONDS.get(unit)) if len(parts) == 1 else 1.0
    if not scale or len(parts) > 3 or not all(0 <= part < math.inf for part in parts):
        raise InputError(f"its {name}, '{value}', is not a time in {unit or 'seconds'}")
    return scale * sum(part * 60**place for place, part in enumerate(reversed(parts)))


def channel_number(cell: str) -> int | None:
    """The number in a cell such as 1, 1.0 or ch1."""
    match = re.fullmatch(r"(?:ch|chan|channel)?[ _]?(\d{1,3})(?:[.,]0+)?", cell.lower())
    return int(match[1]) if match else None
