"""Readers of known corpora, each in its own layout. A reader lists utterances; `prepare` checks and stores them."""

import csv
import re
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import soundfile

from asr.audio.reading import read_audio
from asr.core.errors import InputError
from asr.core.files import read_text, require_folder
from asr.core.ownership import Origin, Outputs, Status
from asr.core.records import SAMPLE_RATE, Utterance

OPENSLR = "https://www.openslr.org/resources"
LIBRISPEECH_SIZES = {
    "train-clean-5": 1_519,
    "train-clean-100": 28_539,
    "train-clean-360": 104_014,
    "train-other-500": 148_688,
    "dev-clean-2": 1_089,
    "dev-clean": 2_703,
    "dev-other": 2_864,
    "test-clean": 2_620,
    "test-other": 2_939,
}
MINI_LIBRISPEECH = ("train-clean-5", "dev-clean-2")
AN4_DEV_EVERY = 10  # every tenth training speaker, in order of name
DEMO_CORPUS = Path(__file__).with_name("demo_corpus")


class Rejected(NamedTuple):
    split: str
    where: str  # an utterance id, or a file and line
    cause: str

    @property
    def line(self) -> str:
        return " ".join(f"{self.split} {self.where}: {self.cause}".splitlines())


class Shard(NamedTuple):
    """Rows that are listed only when their turn comes, since a large corpus's would not fit in memory together."""

    files: tuple[Path, ...]  # all that `read` opens
    read: Callable[[], "Source"]


@dataclass
class Source:
    splits: dict[str, list[Utterance]]
    published_sizes: dict[str, int] = field(default_factory=dict)
    rejected: list[Rejected] = field(default_factory=list)  # rows that could not even be listed
    path: Path | None = None  # the table, manifest or folder that was read
    durations_cut: bool = False  # whether a duration with no start means the file's first seconds
    labelled_by: str | None = None  # the model that wrote the transcripts, if people did not
    shards: dict[str, list[Shard]] = field(default_factory=dict)  # by split, in place of `splits`

    @property
    def names(self) -> list[str]:
        """Of its splits."""
        return list(dict.fromkeys([*self.splits, *self.shards]))


def download_librispeech(target: Path, splits: Sequence[str]) -> None:
    """Those that `target` lacks, from OpenSLR. A broken download continues where it stopped."""
    from lhotse.utils import resumable_download, safe_extract

    if unknown := [split for split in splits if split not in LIBRISPEECH_SIZES]:
        raise InputError(f"LibriSpeech has no split {', '.join(unknown)}; it has {', '.join(LIBRISPEECH_SIZES)}")
    root = _librispeech_root(target)
    if not any((root / split).is_dir() for split in LIBRISPEECH_SIZES):
        root = target / "LibriSpeech"
    for split in (split for split in splits if not (root / split).exists()):
        archive = target / f"{split}.tar.gz"
        url = f"{OPENSLR}/{31 if split in MINI_LIBRISPEECH else 12}/{archive.name}"
        root.mkdir(parents=True, exist_ok=True)
        try:
            resumable_download(url, archive)
            with tempfile.TemporaryDirectory(prefix=".", dir=root) as scratch, tarfile.open(archive) as members:
                safe_extract(members, scratch)
                for path in Path(scratch, "LibriSpeech").iterdir():  # the split, its licence and its notes
                    if not (root / path.name).exists():
                        path.rename(root / path.name)
        except (OSError, HTTPException, EOFError, tarfile.TarError, zlib.error, ValueError) as error:
            raise InputError(f"cannot download {split} from OpenSLR into {archive}: {error}") from None


def librispeech(source: Path) -> Source:
    """Whichever splits `source`, or `source`/LibriSpeech, holds."""
    root = _librispeech_root(require_folder(source))
    splits = {}
    for split in (name for name in LIBRISPEECH_SIZES if (root / name).is_dir()):
        splits[split] = [
            Utterance(key, str(chapter.with_name(f"{key}.flac")), "".join(text), speaker=key.partition("-")[0])
            for chapter in sorted((root / split).glob("*/*/*.trans.txt"))
            for key, *text in (line.split(maxsplit=1) for line in read_text(chapter).splitlines() if line.strip())
        ]
    if not splits:
        raise InputError(f"{source} holds no LibriSpeech split (a folder such as test-clean); --download fetches them")
    return Source(splits, LIBRISPEECH_SIZES, path=root)


def _librispeech_root(source: Path) -> Path:
    return source / "LibriSpeech" if (source / "LibriSpeech").is_dir() else source


def an4(source: Path) -> Source:
    """CMU AN4, with some of its training speakers held out as `dev`."""
    require_folder(source)
    train = _an4_part(source, "train")
    test = _an4_part(source, "test")
    held_out = set(sorted({str(utterance.speaker) for utterance in train})[AN4_DEV_EVERY // 2 :: AN4_DEV_EVERY])
    dev = [utterance for utterance in train if utterance.speaker in held_out]
    train = [utterance for utterance in train if utterance.speaker not in held_out]
    return Source({"train": train, "dev": dev, "test": test}, {"test": 130}, path=source)


def _an4_part(source: Path, part: str) -> list[Utterance]:
    files = {Path(name).name.lower(): name for name in read_text(source / f"etc/an4_{part}.fileids").split()}
    transcripts = source / f"etc/an4_{part}.transcription"
    utterances = []
    for number, line in enumerate(read_text(transcripts).splitlines(), 1):
        if not line.strip():
            continue
        parsed = re.fullmatch(r"(.*)\((\S+)\)\s*", line)
        if not parsed or parsed[2].lower() not in files:
            raise InputError(f"{transcripts}, line {number}: expected 'TEXT (id)' with an id from an4_{part}.fileids")
        stem = source / "wav" / files[parsed[2].lower()]
        audio = stem.with_suffix(".sph") if stem.with_suffix(".sph").exists() else stem.with_suffix(".wav")
        utterances.append(Utterance(stem.name, str(audio), re.sub("</?s>", "", parsed[1]), speaker=stem.parent.name))
    return utterances


def musan(source: Path) -> Source:
    """Music, noise and speech to mix into training audio. It has no transcripts."""
    root = source / "musan" if (require_folder(source) / "musan").is_dir() else source
    parts = {part: sorted((root / part).rglob("*.wav")) for part in ("music", "noise", "speech")}
    if not any(parts.values()):
        raise InputError(f"{source} holds no .wav files under music/, noise/ or speech/")
    splits = {part: [Utterance(file.stem, str(file), "") for file in files] for part, files in parts.items() if files}
    return Source(splits, path=root)


def demo(unpack_to: Path) -> Source:
    """The bundled synthetic corpus, unpacked to one FLAC file per sentence."""
    rows = list(csv.DictReader(read_text(DEMO_CORPUS / "sentences.tsv").splitlines(), delimiter="\t"))
    clips = {f"{row['split']}-{number:03}-{row['voice']}.flac": row for number, row in enumerate(rows)}

    def span(name: str) -> range:
        return range(*(round(float(clips[name][edge]) * SAMPLE_RATE) for edge in ("start", "end")))

    def recognise(name: str) -> Status:
        try:
            return Status.DONE if soundfile.info(unpack_to / name).frames == len(span(name)) else Status.FOREIGN
        except soundfile.SoundFileError:
            return Status.FOREIGN

    outputs = Outputs(unpack_to, "demo", recognise=recognise)
    if missing := [name for name in clips if outputs.status(name, Origin()) is not Status.DONE]:
        outputs.claim(missing, Origin())
        voices = {voice: read_audio(DEMO_CORPUS / f"{voice}.opus") for voice in {row["voice"] for row in rows}}
        with outputs.replacing() as scratch:
            for name in missing:
                samples = voices[clips[name]["voice"]][span(name).start : span(name).stop]
                soundfile.write(scratch / name, samples, SAMPLE_RATE)
    splits: dict[str, list[Utterance]] = {}
    for name, row in clips.items():
        utterance = Utterance(Path(name).stem, str(unpack_to / name), row["text"], speaker=row["voice"])
        splits.setdefault(row["split"], []).append(utterance)
    return Source(splits, path=unpack_to)
