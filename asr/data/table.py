"""A table of audio files and transcripts: CSV, TSV, an Excel workbook, or a Common Voice folder of them."""

import logging
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from asr.audio.reading import stated_format
from asr.core.errors import InputError
from asr.core.files import require_folder
from asr.core.spreadsheets import Sheet, read_sheets
from asr.core.workbooks import Row
from asr.data.columns import CHANNEL_NAMES, Column, channel_number, find_layout, quoted, seconds
from asr.data.listings import Listing, split_named
from asr.data.sources import Source
from asr.data.splits import SPLIT_NAMES

log = logging.getLogger(__name__)

# Where a table has several of a column's names, the first is taken. Times and channels are in columns.py.
COLUMNS = {
    "audio": "audio audiofilepath audiopath audiofile audiofilename wav wavpath wavfile wavfilename "
    "path filepath file filename",
    "text": "text transcript transcription sentence",
    "id": "id utteranceid uttid",
    "speaker": "speaker speakerid clientid",
    "split": "split set subset",
}
FORMULA_ERRORS = {"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"}
EXAMPLES = 20  # cells of each column, to judge what it holds


def table(path: Path, split: str | None = None) -> Source:
    """Without `split`, a row's is that of its split column, or else the one that its worksheet or file is named for."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the table itself, or for Common Voice use the kind commonvoice")
    listing = Listing(path, split or split_named(path))
    sheets = _sheets(path)
    if split and any("split" in sheet.columns for sheet in sheets):
        raise InputError(f"{path} has a split column, so it takes no --split")
    titles = [None if split else SPLIT_NAMES.get((sheet.title or "").strip().lower()) for sheet in sheets]
    return _read(listing, list(zip(sheets, titles, strict=True)))


def common_voice(folder: Path) -> Source:
    """One language's folder. Its `validated.tsv` holds the dev and test clips too, so it is read only if alone."""
    require_folder(folder)
    tables = {split: folder / f"{split}.tsv" for split in ("train", "dev", "test")}
    tables = {split: path for split, path in tables.items() if path.is_file()} or {"train": folder / "validated.tsv"}
    if not (folder / "clips").is_dir():
        raise InputError(f"{folder} holds no clips/; give one language's folder, such as cv-corpus/en")
    sheets = [(sheet, split) for split, path in tables.items() for sheet in _sheets(path)]
    return _read(Listing(folder, "train"), list(sheets))


def _sheets(path: Path) -> list[Sheet]:
    if not (sheets := read_sheets(path, COLUMNS)):
        raise InputError(f"{path} needs a header row that names an 'audio' and a 'text' column")
    return sheets


def _read(listing: Listing, sheets: list[tuple[Sheet, str | None]]) -> Source:
    """Each sheet comes with the split of its rows, if it has one of its own."""
    listing.choose_base(row.cells[sheet.columns["audio"][0]] for sheet, _ in sheets for row in sheet.rows())
    for sheet, split in sheets:
        try:
            reader = _SheetReader(sheet, listing)
        except InputError as error:
            raise InputError(f"{sheet.path}: {error}") from None
        if reader.layout.unused:
            log.info("%s: columns that are not used: %s", sheet.path, quoted(reader.layout.unused))
        for row in sheet.rows():
            reader.add(row, split)
    return listing.source()


class _SheetReader:
    """It looks at the whole sheet first, since what one row's times and channel mean can depend on the others."""

    def __init__(self, sheet: Sheet, listing: Listing) -> None:
        self.sheet = sheet
        self.listing = listing
        self.audio = sheet.columns["audio"][0]
        self.format_of = cache(lambda audio: stated_format(listing.locate(audio)))
        self.layout = find_layout(self._other_columns())
        self.first_channel = self._first_channel()
        self._refuse_rows_with_no_end()

    def add(self, row: Row, split: str | None) -> None:
        if "split" in self.sheet.columns:
            name = "_".join(row.cells[self.sheet.columns["split"][0]].lower().split())
            split = SPLIT_NAMES.get(name, name)
        with self.listing.row(self.sheet.where(row), split):
            cells = self.sheet.named(row)
            if not cells["text"]:
                raise InputError("its transcript is empty")
            if cells["text"] in FORMULA_ERRORS:
                raise InputError(f"its transcript is a formula's error, {cells['text']}")
            if split == "":
                raise InputError("its split is empty")
            start, duration = self._segment(row)
            self.listing.add(
                audio=cells["audio"],
                text=cells["text"],
                key=cells.get("id"),
                start=start,
                duration=duration,
                speaker=cells.get("speaker"),
                channel=self._channel(row),
                split=split,
            )

    def _other_columns(self) -> list[Column]:
        taken = {places[0] for places in self.sheet.columns.values()}
        examples: dict[int, list[str]] = {place: [] for place in range(len(self.sheet.header)) if place not in taken}
        for row in self.sheet.rows() if examples else ():
            for place, cells in examples.items():
                if row.cells[place] and len(cells) < EXAMPLES:
                    cells.append(row.cells[place])
        return [Column(place, self.sheet.header[place], cells) for place, cells in examples.items()]

    def _times(self, row: Row) -> dict[str, float | None]:
        """In seconds, by role."""
        times = {}
        for role, (column, unit) in self.layout.times.items():
            rate = self.format_of(row.cells[self.audio]).rate if unit == "samples" else 0
            times[role] = seconds(row.cells[column.place], column.header, unit, rate)
        return times

    @cached_property
    def _last_starts(self) -> dict[str, float]:
        """Of the segments of each file that has any."""
        last: dict[str, float] = {}
        for row in self.sheet.rows():
            with suppress(InputError):  # that row is rejected in its turn
                times = self._times(row)
                audio = row.cells[self.audio]
                if times.get("start") is not None or times.get("end") is not None:
                    last[audio] = max(last.get(audio, 0.0), times.get("start") or 0.0)
        return last

    def _segment(self, row: Row) -> tuple[float | None, float | None]:
        """Its start and duration in seconds. An empty cell must not stretch it over other rows' speech."""
        times = self._times(row)
        audio = row.cells[self.audio]
        start = times.get("start")
        end = times.get("end")
        duration = times.get("duration")
        if end is not None:
            if start is None and "start" in times:
                raise InputError("its start is empty")
            return (start or 0.0, end - (start or 0.0)) if duration is None else (round(end - duration, 6), duration)
        if start is None and times.keys() - {"duration"} and audio in self._last_starts:
            raise InputError("it has no times, though other rows are segments of its file")
        if start is not None and duration is None and start < self._last_starts[audio]:
            raise InputError("it has no end, though a later segment of its file follows")
        return start, duration

    def _channel(self, row: Row) -> int | None:
        if not self.layout.channel:
            return None
        cell = row.cells[self.layout.channel.place]
        if cell.lower() in CHANNEL_NAMES:
            return CHANNEL_NAMES[cell.lower()]
        if (number := channel_number(cell)) is None:
            raise InputError(f"its {self.layout.channel.header}, '{cell}', is not a number, left, right, A or B")
        return number - self.first_channel

    def _first_channel(self) -> int:
        """Whether the channels are numbered from 0 or from 1. A row that is possible in only one way decides."""
        if not (column := self.layout.channel):
            return 0
        numbered = {(row.cells[self.audio], channel_number(row.cells[column.place])) for row in self.sheet.rows()}
        numbers = {number for _, number in numbered if number is not None}
        if not numbers or 0 in numbers:
            return 0
        is_readable = False
        for audio, number in numbered:
            try:
                if number == self.format_of(audio).channels:
                    return 1
                is_readable = True
            except InputError:
                continue  # its row is rejected later
        if is_readable:
            raise InputError(f"cannot tell whether '{column.header}' counts from 0 or from 1; write left or right")
        return 1

    def _refuse_rows_with_no_end(self) -> None:
        """Different texts for one file are segments, whose times must then be in some column that was not read."""
        if len(self.layout.times) > 1:
            return
        suspects = [time.column for time in self.layout.times.values()]
        suspects += [column for column in self.layout.unused if column.holds_times]
        texts: dict[tuple[str, str], str] = {}
        for row in self.sheet.rows() if suspects else ():
            audio = row.cells[self.audio]
            text = row.cells[self.sheet.columns["text"][0]]
            channel = row.cells[self.layout.channel.place] if self.layout.channel else ""
            if audio and text and texts.setdefault((audio, channel), text) != text:
                raise InputError(
                    f"{audio} has several texts, and no start and end for each can be read from {quoted(suspects)}; "
                    "name two columns start and end"
                )
