"""A prepared data folder: `corpus.json`, and an index `SPLIT.arrow` for each split."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from asr.core.errors import InputError
from asr.core.files import check_version, read_text, require_folder
from asr.core.records import Utterance
from asr.data.audio_root import LANDMARKS, AudioRoot
from asr.data.cuts import read_cuts
from asr.data.index import BATCH_ROWS, SCHEMA, Index, Storage, Summary, as_batch, below, common_folder
from asr.data.splits import check_split_name

FORMAT_VERSION = 2
CONTENTS = "corpus.json"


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
    audio_root: AudioRoot | None = None  # None in format 1, where the split is its Lhotse manifest

    @property
    def partial(self) -> bool:
        return self.utterances < self.expected_utterances

    @property
    def label_note(self) -> str:
        """What follows any description of the split."""
        return f", model-labelled by {self.labelled_by}" if self.labelled_by else ""


def index_path(folder: Path, split: str) -> Path:
    return folder / f"{split}.arrow"


def manifest_path(folder: Path, split: str) -> Path:
    return folder / f"{split}.cuts.jsonl.gz"


def contents(kind: str, splits: Mapping[str, SplitInfo]) -> dict[str, Any]:
    """What `corpus.json` holds."""
    return {"format_version": FORMAT_VERSION, "kind": kind, "splits": {k: asdict(v) for k, v in splits.items()}}


class Corpus:
    def __init__(self, folder: Path) -> None:
        self.folder = require_folder(folder)
        self._indexes: dict[str, Index] = {}
        path = folder / CONTENTS
        if not path.is_file():
            raise InputError(f"{folder} holds no prepared data ({CONTENTS} is missing); run `asr prepare` first")
        try:
            stored = json.loads(read_text(path))
            if not (isinstance(stored, dict) and stored.get("format_version") == 1):  # which only lacks some fields
                check_version(stored, FORMAT_VERSION, path)
            self.kind: str = stored["kind"]
            self.splits = {name: _split_info(name, fields) for name, fields in stored["splits"].items()}
        except (json.JSONDecodeError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{path} is damaged ({error}); run `asr prepare` into a new folder") from None

    def require(self, *splits: str) -> None:
        if missing := [split for split in splits if split not in self.splits]:
            raise InputError(f"{self.folder} has no split {', '.join(missing)}; it has {', '.join(self.splits)}")

    def read(self, split: str) -> list[Utterance]:
        return list(self.index(split))

    def index(self, split: str) -> Index:
        self.require(split)
        if split not in self._indexes:
            root = self.splits[split].audio_root
            path = self.stored_path(split)
            self._indexes[split] = Index.open(path, root.find(self.folder)) if root else _index_of_format_1(path)
        return self._indexes[split]

    def stored_path(self, split: str) -> Path:
        """The file that the split is read from."""
        return (index_path if self.splits[split].audio_root else manifest_path)(self.folder, split)


def _index_of_format_1(manifest: Path) -> Index:
    """It is built in memory, and the folder stays as it is."""
    rows = read_cuts(manifest)
    batches = []
    alphabet = set[str]()
    paths = []
    while some := list(islice(rows, BATCH_ROWS)):
        try:
            batches.append(as_batch(some))
        except (pa.ArrowException, AttributeError) as error:
            raise InputError(f"{manifest} is damaged ({error}); delete it and run `asr prepare` again") from None
        alphabet.update("".join(row.utterance.text for row in some))
        files = sorted(row.utterance.audio for row in some)
        paths += [*files[:: len(files) // LANDMARKS + 1], files[-1]]
    root = common_folder(paths)
    table = pa.Table.from_batches([below(root, batch) for batch in batches], SCHEMA)
    landmarks = dict.fromkeys(path.removeprefix(root) for path in paths[:LANDMARKS])
    summary = Summary("".join(sorted(alphabet)), Storage.FILES, digest=None)
    return Index(table, AudioRoot(root, None, landmarks).find(manifest.parent), summary)


def _split_info(name: str, fields: dict[str, Any]) -> SplitInfo:
    check_split_name(name)
    if fields.get("shared"):
        fields = fields | {"shared": {other: Shared(**found) for other, found in fields["shared"].items()}}
    if fields.get("audio_root"):
        fields = fields | {"audio_root": AudioRoot(**fields["audio_root"])}
    return SplitInfo(**fields)
