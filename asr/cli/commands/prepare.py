"""`asr prepare`: from a corpus as it was published, or the user's own, to a prepared folder."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from asr.cli.arguments import add_replace, comma_separated
from asr.core.errors import InputError

if TYPE_CHECKING:
    from asr.data.sources import Source

log = logging.getLogger(__name__)

SUMMARY = "check a corpus and write its index"
EXAMPLES = [
    "librispeech corpora/LibriSpeech data/librispeech",
    "librispeech corpora data/librispeech --download train-clean-5,dev-clean,test-clean,test-other",
    "an4 corpora/an4 data/an4",
    "commonvoice cv-corpus/en data/cv",
    "table calls.xlsx data/calls --split train",
    "kaldi kaldi/data/dev data/calls",
    "parquet downloads/peoples_speech data/peoples",
    "table calls.csv data/calls --pack",
]
KINDS = [
    "librispeech",
    "an4",
    "musan",
    "commonvoice",
    "table",
    "nemo",
    "lhotse",
    "kaldi",
    "shar",
    "webdataset",
    "parquet",
]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("kind", metavar="KIND", choices=KINDS, help="%(choices)s")
    parser.add_argument(
        "source", metavar="SOURCE", type=Path, help="the corpus's folder, or a table, manifest or shard"
    )
    parser.add_argument("data", metavar="DATA", type=Path, help="folder for the index; the audio stays where it is")
    parser.add_argument(
        "--download", metavar="SPLITS", type=comma_separated, help="first fetch these LibriSpeech splits from OpenSLR"
    )
    parser.add_argument(
        "--split", help="for your own data (default: train, dev or test if SOURCE or its folder says so, else train)"
    )
    parser.add_argument("--skip-bad", action="store_true", help="exit with status 0 even if utterances were left out")
    parser.add_argument(
        "--pack", action="store_true", help="copy the audio into shards in DATA, in Lhotse's Shar format"
    )
    add_replace(parser)


def run(arguments: Namespace) -> None:
    write_corpus(
        arguments.kind,
        _read_source(arguments),
        arguments.data,
        skip_bad=arguments.skip_bad,
        replace=arguments.replace,
        split_is_named=bool(arguments.split),
        pack=arguments.pack,
    )


def _read_source(arguments: Namespace) -> "Source":
    from asr.data import manifests, parquet, shards, sources, table

    is_tarred = arguments.kind == "nemo" and shards.is_nemo_tarred(arguments.source)
    own_data = {
        "table": table.table,
        "nemo": shards.nemo_tarred if is_tarred else manifests.nemo,
        "lhotse": manifests.lhotse,
        "kaldi": manifests.kaldi,
        "shar": shards.shar,
        "webdataset": shards.webdataset,
        "parquet": parquet.parquet,
    }
    published = {
        "librispeech": sources.librispeech,
        "an4": sources.an4,
        "musan": sources.musan,
        "commonvoice": table.common_voice,
    }
    if arguments.split and arguments.kind in published:
        raise InputError(f"{arguments.kind} has its own splits, so it takes no --split")
    if arguments.download:
        if arguments.kind != "librispeech":
            raise InputError("--download is for librispeech only")
        sources.download_librispeech(arguments.source, arguments.download)
    if arguments.kind in published:
        return published[arguments.kind](arguments.source)
    return own_data[arguments.kind](arguments.source, arguments.split)


def write_corpus(
    kind: str,
    source: "Source",
    folder: Path,
    *,
    skip_bad: bool = False,
    replace: bool = False,
    split_is_named: bool = False,
    pack: bool = False,
) -> None:
    """Prepare `source` into `folder`, and report its splits, their overlap, and the utterances that were left out."""
    from asr.data.corpus import Corpus
    from asr.data.index import Storage
    from asr.data.overlap import overlap_warning
    from asr.data.prepare import OVERLAP, REJECTED, REJECTIONS_SHOWN, prepare
    from asr.data.splits import is_held_out

    rejected = prepare(kind, source, folder, replace, split_is_named, pack)
    corpus = Corpus(folder)
    for split, info in corpus.splits.items():
        partial = f" of {info.expected_utterances:,} (partial split)" if info.partial else ""
        print(f"{split}: {info.utterances:,} utterances{partial}, {info.seconds / 3600:.2f} h{info.label_note}")
    for split, info in corpus.splits.items():
        shared_with_training = [other for other in info.shared or () if not is_held_out(other)]
        if shared_with_training:
            warning = overlap_warning(corpus, shared_with_training, split)
            log.warning("%s All are listed in %s.", warning, folder / OVERLAP)
    for split in source.shards:
        if split in corpus.splits and corpus.index(split).summary.storage is Storage.COMPRESSED_SHARDS:
            log.warning("%s has compressed audio cells, which train slower and less shuffled than with --pack", split)
    if rejected:
        log.warning("\n".join(row.line for row in rejected[:REJECTIONS_SHOWN]))
        summary = f"{len(rejected):,} left out and listed in {folder / REJECTED}; the rest are ready in {folder}"
        if not skip_bad:
            raise InputError(f"{summary} (--skip-bad accepts this)")
        log.warning(summary)
