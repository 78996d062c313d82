"""Corpora in tar archives: Lhotse's Shar, NeMo's tarred sets and WebDataset. Their audio is indexed where it lies.

A reader here only finds the shards. Each is listed later, by the worker that checks it.
"""

import json
import os
import re
import tarfile
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from asr.audio.shards import read_member
from asr.core.errors import InputError, name_some
from asr.core.records import ByteRange
from asr.data.columns import seconds
from asr.data.listings import Listing, split_named
from asr.data.manifests import add_cut, json_rows, parse_json
from asr.data.sources import Rejected, Shard, Source
from asr.data.splits import SPLIT_NAMES

TEXT_NAMES = ("text", "transcript", "transcription", "sentence", "txt", "normalized_text")  # the first is taken
SPEAKER_NAMES = ("speaker", "speaker_id", "client_id")
AUDIO_SUFFIXES = ("flac", "wav", "opus", "ogg", "mp3", "m4a", "aac", "webm", "sph", "mp4")
COMPRESSED_STARTS = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
NEMO_MANIFEST = "tarred_audio_manifest.json"
NEMO_SHARD_ID = re.compile(rb'"shard_id"\s*:\s*(\d+)')


def shar(source: Path, split: str | None = None) -> Source:
    """Each `cuts.N.jsonl.gz`, with the audio in `recording.N.tar` beside it."""
    shards = defaultdict(list)
    files = find_shards(source, r"cuts\..*jsonl(\.gz)?|recording\..*tar", "cuts.000000.jsonl.gz")
    splits = splits_of(source, files, split)
    unlisted = dict.fromkeys(file for file in files if file.suffix == ".tar")
    for manifest in (file for file in files if file.suffix != ".tar"):
        archive = manifest.with_name(re.sub(r"^cuts(.*)\.jsonl(\.gz)?$", r"recording\1.tar", manifest.name))
        unlisted.pop(archive, None)
        shards[splits[manifest]].append(make_shard(splits[manifest], _list_shar, manifest, archive))
    rejected = [Rejected(splits[archive], str(archive), "it has no cut manifest") for archive in unlisted]
    return Source({}, rejected=rejected, path=source, shards=shards)


def _list_shar(listing: Listing, manifest: Path, archive: Path) -> None:
    members = {}
    if archive.exists():
        listed = _members(archive, listing)
        members = {
            name.rpartition(".")[0]: member for name, member in listed if not name.endswith((".json", ".nometa"))
        }
    for where, cut in json_rows(manifest, listing):
        with listing.row(where):
            if "tracks" in cut or cut["recording"]["sources"][0]["type"] != "shar":
                add_cut(listing, where, cut)
            elif cut["id"] in members:
                add_cut(listing, where, cut, (archive, members[cut["id"]]))
            elif archive.with_suffix(".tar.gz").exists():
                raise InputError(f"{archive}.gz is compressed, so it cannot be read in place; unpack it to a .tar")
            else:
                raise InputError(f"its audio is missing from {archive}")


def webdataset(source: Path, split: str | None = None) -> Source:
    """In each archive, the files that share a name up to its first dot: the audio, and a `.txt` or a `.json`."""
    shards = defaultdict(list)
    for archive, name in splits_of(source, find_shards(source, r".*\.(tar|tar\.gz|tgz)", "0.tar"), split).items():
        shards[name].append(make_shard(name, _list_webdataset, archive))
    return Source({}, path=source, shards=shards)


def _list_webdataset(listing: Listing, archive: Path) -> None:
    samples: dict[str, dict[str, ByteRange]] = defaultdict(dict)
    for name, member in _members(archive, listing):
        path = PurePosixPath(name)
        stem, _, suffix = path.name.partition(".")
        if stem:  # macOS adds hidden files
            samples[str(path.with_name(stem))][suffix.lower().rpartition(".")[2]] = member
    for key, files in samples.items():
        with listing.row(f"{archive}, {key}"):
            audio = next((files[suffix] for suffix in AUDIO_SUFFIXES if suffix in files), None)
            if audio is None:
                raise InputError(f"it has no audio, only {name_some(files)}")
            fields = json.loads(read_member(str(archive), files["json"])) if "json" in files else {}
            if suffix := next((name for name in TEXT_NAMES if name in files), ""):
                fields["text"] = read_member(str(archive), files[suffix]).decode("utf-8-sig")
            text = next((fields[name] for name in TEXT_NAMES if name in fields), None)
            if text is None:
                raise InputError(f"it has no .txt, and no .json with one of {', '.join(TEXT_NAMES)}")
            speaker = next((fields[name] for name in SPEAKER_NAMES if name in fields), None)
            listing.add(str(archive), text, key, speaker=speaker, member=audio)


def is_nemo_tarred(source: Path) -> bool:
    if source.is_dir():
        return True
    if not any(_nemo_archives(source).glob("audio_*.tar")):
        return False
    with source.open("rb") as file:
        return bool(NEMO_SHARD_ID.search(file.read(1 << 20)))


def nemo_tarred(source: Path, split: str | None = None) -> Source:
    """A manifest whose rows have a `shard_id`, with `audio_N.tar` beside it; or a folder with such sets under it."""
    shards = defaultdict(list)
    rejected = []
    manifests = find_shards(source, re.escape(NEMO_MANIFEST), NEMO_MANIFEST)
    for manifest, name in splits_of(source, manifests, split).items():
        places: dict[int, array[int]] = defaultdict(partial(array, "q"))  # of each shard's lines
        with manifest.open("rb") as file:
            place = 0
            for number, line in enumerate(file, 1):
                if shard_id := NEMO_SHARD_ID.search(line):
                    places[int(shard_id[1])].append(place)
                elif line.strip():
                    rejected.append(Rejected(name, f"{manifest}, line {number}", "it has no 'shard_id'"))
                place += len(line)
        for number in sorted(places):
            archive = _nemo_archives(manifest) / f"audio_{number}.tar"
            shards[name].append(make_shard(name, partial(_list_nemo, places=places[number]), archive, manifest))
    return Source({}, rejected=rejected, path=source, durations_cut=True, shards=shards)


def _nemo_archives(manifest: Path) -> Path:
    folder = manifest.absolute().parent
    return folder.parent if folder.name == "sharded_manifests" else folder


def _list_nemo(listing: Listing, archive: Path, manifest: Path, places: Sequence[int]) -> None:
    members = dict(_members(archive, listing))
    with manifest.open("rb") as file:
        for place in places:
            file.seek(place)
            with listing.row(f"{manifest}, byte {place}"):
                row = parse_json(file.readline().decode("utf-8-sig"))
                if row.get("_skipme"):
                    continue
                name = row["audio_filepath"]
                member = members.get(name) or members.get(
                    re.sub(r"-sub\d+(?=(\.\w+)?$)", "", name)
                )  # a further segment
                if member is None:
                    raise InputError(f"its audio, {name}, is missing from {archive}")
                listing.add(
                    audio=str(archive),
                    text=row["text"],
                    key=re.sub(r"\.\w+$", "", name),
                    start=seconds(row.get("offset"), "offset") or None,
                    duration=seconds(row.get("duration"), "duration") or None,
                    speaker=row.get("speaker"),
                    member=member,
                )


def _members(archive: Path, listing: Listing) -> Iterator[tuple[str, ByteRange]]:
    """The archive's whole files. Damage costs those that it touches, and is rejected as a row of its own."""
    with listing.row(str(archive)):
        if not archive.is_file():
            raise InputError("it is missing, or is not a plain file")
        try:
            with archive.open("rb") as file:
                if file.read(8).startswith(COMPRESSED_STARTS):
                    raise InputError("it is compressed, so it cannot be read in place; unpack it to a .tar")
                size = file.seek(0, os.SEEK_END)
                file.seek(0)
                end = 0
                damaged = []
                for header in tarfile.open(fileobj=file, mode="r:", ignore_zeros=True):  # noqa: SIM115
                    if header.offset > end:
                        damaged.append(f"{end:,} to {header.offset:,}")
                    end = header.offset_data + header.size + -header.size % tarfile.BLOCKSIZE
                    if header.isfile() and end <= size:
                        yield header.name, ByteRange(header.offset_data, header.size)
        except (tarfile.TarError, OSError) as error:
            raise InputError(f"it is damaged or truncated ({error})") from None
        if not 2 * tarfile.BLOCKSIZE <= size - end <= 2 * tarfile.RECORDSIZE:  # an archive ends in a few empty blocks
            damaged.append(f"{end:,} on")
        if damaged:
            raise InputError(f"it is damaged or truncated: no files are found from byte {name_some(damaged)}")


def make_shard(split: str, fill: Callable[..., None], *files: Path) -> Shard:
    """`fill(listing, *files)` adds the shard's rows to a listing."""
    files = tuple(file.absolute() for file in files)
    return Shard(files, partial(_read_shard, split, fill, files))


def _read_shard(split: str, fill: Callable[..., None], files: tuple[Path, ...]) -> Source:
    listing = Listing(files[0], split)
    with listing.row(str(files[0])):
        try:
            fill(listing, *files)
        except OSError as error:
            raise InputError(f"cannot read it: {error.strerror or error}") from None
    return listing.source()


def find_shards(source: Path, pattern: str, example: str) -> list[Path]:
    """`source` if it is a file, or else the visible files anywhere under it whose names match, in order of number."""
    if source.is_file():
        return [source]
    if not source.is_dir():
        raise InputError(f"{source} does not exist")
    found = []
    seen = set()
    for folder, folders, names in os.walk(source, followlinks=True):
        is_new = os.path.realpath(folder) not in seen  # links may lead in a circle
        seen.add(os.path.realpath(folder))
        folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
        if is_new:
            found += [Path(folder, name) for name in names if name[0] != "." and re.fullmatch(pattern, name, re.I)]
    if not found:
        raise InputError(f"{source} holds no file such as {example}")
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def splits_of(source: Path, shards: Sequence[Path], given: str | None) -> dict[Path, str]:
    """Each shard's split. One whose path names none is kept apart from those that do."""
    named = {shard: _split_in(shard.relative_to(source).parts or (shard.name,)) for shard in shards}
    if any(named.values()):
        named = {shard: name or re.sub(r"[^\w.-]", "_", shard.absolute().parent.name) for shard, name in named.items()}
    if given and len(found := dict.fromkeys(named.values())) > 1:
        raise InputError(f"{source} holds several splits ({name_some(found)}), so it takes no --split")
    whole = _split_in([source.absolute().name]) or split_named(source)
    return {shard: given or name or whole for shard, name in named.items()}


def _split_in(parts: Sequence[str]) -> str | None:
    """From a name such as `test.clean-00000-of-00002.parquet`, `dev-0001.tar` or `test-clean/0.tar`."""
    *folders, file = parts
    numbered = re.fullmatch(r"([\w.-]+?)-\d{5}-of-\d{5}.*", file)  # as Hugging Face's `datasets` names them
    if numbered and numbered[1] not in ("data", "shard"):
        return SPLIT_NAMES.get(numbered[1].lower(), numbered[1])
    for folder in reversed(folders):
        if _split_word(folder):
            name = re.sub(r"[^\w.-]", "_", folder.removesuffix(".shar"))
            return SPLIT_NAMES.get(name.lower(), name)
    return _split_word(file)


def _split_word(name: str) -> str | None:
    return next((SPLIT_NAMES[word] for word in re.split(r"[^a-z]+", name.lower()) if word in SPLIT_NAMES), None)
