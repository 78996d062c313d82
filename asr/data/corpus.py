"""A prepared data folder: `corpus.json`, and one Lhotse cut manifest `SPLIT.cuts.jsonl.gz` per split."""

import gzip
import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from asr.core.errors import InputError
from asr.core.files import check_version, read_text, require_folder
from asr.core.records import Channel, Utterance
from asr.data.splits import check_split_name

FORMAT_VERSION = 1
INDEX = "corpus.json"
DIGEST = "samples_digest"  # a cut's custom field: it names the recording by what is in it


@dataclass(frozen=True)
class Shared:
    """The utterances of one split whose audio is also in another."""

    utterances: int
    examples: str


@dataclass(frozen=True)
class SplitInfo:
    """Release 0.1 stored only the first three fields."""

    utterances: int
    seconds: float
    expected_utterances: int  # in the published split, or else in the source
    source: str | None = None  # the table, manifest or folder that it was read from
    named_by_user: bool = False  # with --split
    shared: dict[str, Shared] | None = None  # by the other split's name; None if that was not looked for
    labelled_by: str | None = None  # the model that wrote the transcripts, if people did not

    @property
    def partial(self) -> bool:
        return self.utterances < self.expected_utterances

    @property
    def label_note(self) -> str:
        """What follows any description of the split."""
        return f", model-labelled by {self.labelled_by}" if self.labelled_by else ""


def manifest_path(folder: Path, split: str) -> Path:
    return folder / f"{split}.cuts.jsonl.gz"


def index_contents(kind: str, splits: Mapping[str, SplitInfo]) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "kind": kind, "splits": {k: asdict(v) for k, v in splits.items()}}


class Corpus:
    def __init__(self, folder: Path) -> None:
        self.folder = require_folder(folder)
        index = folder / INDEX
        if not index.is_file():
            raise InputError(f"{folder} holds no prepared data ({INDEX} is missing); run `asr prepare` first")
        try:
            stored = json.loads(read_text(index))
            check_version(stored, FORMAT_VERSION, index)
            self.kind: str = stored["kind"]
            self.splits = {name: _split_info(name, fields) for name, fields in stored["splits"].items()}
        except (json.JSONDecodeError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{index} is damaged ({error}); run `asr prepare` into a new folder") from None

    @property
    def labelled_by(self) -> str | None:
        """The models that wrote the transcripts of any of its splits, or None if people wrote them all."""
        models = dict.fromkeys(info.labelled_by for info in self.splits.values())
        return ", ".join(filter(None, models)) or None

    def require(self, *splits: str) -> None:
        if missing := [split for split in splits if split not in self.splits]:
            raise InputError(f"{self.folder} has no split {', '.join(missing)}; it has {', '.join(self.splits)}")

    def read(self, split: str) -> list[Utterance]:
        return [utterance for utterance, _ in self.read_with_digests(split)]

    def read_with_digests(self, split: str) -> Iterator[tuple[Utterance, str | None]]:
        """Each utterance, and the digest of its recording's samples if one was stored."""
        self.require(split)
        return read_manifest(manifest_path(self.folder, split))


def read_manifest(path: Path) -> Iterator[tuple[Utterance, str | None]]:
    """Reads it as JSON, which is several times faster than building Lhotse's objects."""
    try:
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            for cut in map(json.loads, lines):
                yield _utterance(cut), cut["custom"].get(DIGEST) if "custom" in cut else None
    except (EOFError, gzip.BadGzipFile, zlib.error, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}); delete it and run `asr prepare` again") from None


def _split_info(name: str, fields: dict[str, Any]) -> SplitInfo:
    check_split_name(name)
    if fields.get("shared"):
        fields = fields | {"shared": {other: Shared(**found) for other, found in fields["shared"].items()}}
    return SplitInfo(**fields)


def _utterance(cut: dict) -> Utterance:
    recording = cut["recording"]
    supervision = cut["supervisions"][0]
    start = None if cut["start"] == 0 and cut["duration"] == recording["duration"] else cut["start"]
    audio = recording["sources"][0]
    channel: Channel = cut["channel"]
    if cut["type"] != "MonoCut":
        channel = None if cut["channel"] == audio["channels"] else tuple(cut["channel"])
    speaker = supervision.get("speaker")
    return Utterance(cut["id"], audio["source"], supervision["text"], cut["duration"], start, speaker, channel)
