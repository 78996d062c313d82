"""Arguments and help. Nothing heavy is imported here, so that `--help` is instant."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

MODEL_HELP = "a run folder, checkpoint, model folder, exported folder or Hugging Face id (owner/name[@revision])"
SEARCH_HELP = "search settings: decoder=greedy|modified_beam|beam, decoder.beam=8, decoder.lm=FILE, chunk_ms=320"
NORMALISERS = ["plain", "whisper", "none"]
NORMALISER_HELP = "plain (the default) ignores case and punctuation; whisper is the English one of leaderboards"
DEVICE_HELP = "cpu, cuda or cuda:N (default: a GPU if there is one)"
REPLACE_HELP = "also replace what this command wrote there from another source"
OVERRIDE = re.compile(r"[+~]*[A-Za-z_][\w./]*=")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Options may stand anywhere among a command's files and overrides."""
    parser = argparse.ArgumentParser(
        prog="asr",
        description="Train, decode and export Conformer transducers.",
        epilog="Start with `asr demo OUT`. `asr COMMAND --help` gives details and examples.",
    )
    group = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, *examples: str) -> argparse.ArgumentParser:
        return group.add_parser(
            name,
            help=summary,
            description=summary[0].upper() + summary[1:] + ".",
            epilog="examples:\n" + "\n".join(f"  asr {name} {example}" for example in examples),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    sub = command("demo", "run the whole job on a small bundled corpus, offline", "runs/demo")
    sub.add_argument("out", metavar="OUT", type=Path, help="folder for the data, run, results and export")
    sub.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="training settings, as for `asr train`")

    sub = command(
        "prepare",
        "check a corpus and write its manifests",
        "librispeech corpora/LibriSpeech data/librispeech",
        "librispeech corpora data/librispeech --download train-clean-5,dev-clean,test-clean,test-other",
        "an4 corpora/an4 data/an4",
        "commonvoice cv-corpus/en data/cv",
        "table calls.xlsx data/calls --split train",
        "kaldi kaldi/data/dev data/calls",
    )
    sub.add_argument(
        "kind",
        metavar="KIND",
        choices=["librispeech", "an4", "musan", "commonvoice", "table", "nemo", "lhotse", "kaldi"],
        help="%(choices)s",
    )
    sub.add_argument("source", metavar="SOURCE", type=Path, help="the corpus's folder, or a table or manifest")
    sub.add_argument("data", metavar="DATA", type=Path, help="folder for the manifests; the audio stays where it is")
    sub.add_argument(
        "--download", metavar="SPLITS", type=_names, help="first fetch these LibriSpeech splits from OpenSLR"
    )
    sub.add_argument(
        "--split", help="for your own data (default: train, dev or test if SOURCE or its folder says so, else train)"
    )
    sub.add_argument("--skip-bad", action="store_true", help="exit with status 0 even if utterances were left out")

    sub = command(
        "train",
        "train a model; the same command again resumes it",
        "experiment=an4_rnnt data.dir=data/an4 run.dir=runs/an4",
        "experiment=librispeech_960_tdt data.dir=data/librispeech run.dir=runs/tdt trainer.devices=8",
        "experiment=an4_tdt optim=adamw --show",
    )
    sub.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides; data.dir and run.dir are needed"
    )
    sub.add_argument("--show", action="store_true", help="print every setting and each group's choices, and stop")

    sub = command(
        "decode",
        "decode prepared splits and report WER and RTFx",
        "runs/tdt data/librispeech --splits test-clean,test-other --out results/tdt decoder=modified_beam",
    )
    sub.add_argument("model", metavar="MODEL", type=Path, help=MODEL_HELP)
    sub.add_argument("data", metavar="DATA", type=Path, help="a folder from `asr prepare`")
    sub.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=SEARCH_HELP)
    sub.add_argument("--splits", type=_names, help="comma-separated (default: those whose name starts with 'test')")
    sub.add_argument("--out", type=Path, required=True, help="folder for results.json and the transcripts")
    sub.add_argument("--device", help=DEVICE_HELP)
    sub.add_argument("--devices", type=int, default=1, metavar="N", help="share the work among N GPUs or CPU processes")
    sub.add_argument("--normaliser", choices=NORMALISERS, default="plain", help=NORMALISER_HELP)
    sub.add_argument("--times", type=Path, metavar="CTM", help="reference word times, to report emission delay")

    sub = command(
        "transcribe",
        "transcribe audio files",
        "nvidia/parakeet-tdt-0.6b-v3 a.wav b.mp3",
        "runs/an4 talks --format srt --out subtitles",
        "runs/an4 call.m4a decoder=modified_beam decoder.hotwords=names.txt",
    )
    sub.add_argument("model", metavar="MODEL", type=Path, help=MODEL_HELP)
    sub.add_argument("audio", nargs="+", metavar="AUDIO", help=f"files or folders, then {SEARCH_HELP}")
    sub.add_argument("--format", choices=["text", "json", "srt", "vtt", "ctm"], default="text", help="default: text")
    sub.add_argument("--out", type=Path, help="write one file per recording here, and skip those already done")
    sub.add_argument("--device", help=DEVICE_HELP)

    sub = command("stream", "write text while the audio arrives", "runs/live talk.mp3", "runs/live - chunk_ms=160")
    sub.add_argument("model", metavar="MODEL", type=Path, help=f"a streaming model: {MODEL_HELP}")
    sub.add_argument("audio", metavar="AUDIO", help="a file, or - for raw mono 16-bit PCM on standard input")
    sub.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=SEARCH_HELP)
    sub.add_argument("--rate", type=int, default=16_000, help="of the raw PCM (default: 16000)")
    sub.add_argument(
        "--endpoint-ms", type=int, default=1000, metavar="MS", help="silence that ends a line (default: 1000; 0: none)"
    )
    sub.add_argument("--format", choices=["text", "json"], default="text", help="json: one line per change")
    sub.add_argument("--device", help=DEVICE_HELP)

    sub = command("score", "count word errors between two transcript files", "test.ref.tsv test.hyp.tsv --json")
    sub.add_argument("reference", metavar="REF", type=Path, help='lines of "id text", "text (id)" or text, or a table')
    sub.add_argument("hypothesis", metavar="HYP", type=Path, help="the same ids in any order, or the same lines")
    sub.add_argument("--pair", choices=["id", "line"], help="default: by id if both files have ids, else by line")
    sub.add_argument("--normaliser", choices=NORMALISERS, default="plain", help=NORMALISER_HELP)
    sub.add_argument("--report", type=Path, metavar="HTML", help="also write the errors as a page")
    sub.add_argument("--json", action="store_true", help="print the counts as JSON")

    sub = command("compare", "test whether two decoding runs differ in WER", "results/greedy results/beam")
    sub.add_argument("a", metavar="A", type=Path, help="a folder from `asr decode`")
    sub.add_argument("b", metavar="B", type=Path, help="another, on the same data")
    sub.add_argument("--normaliser", choices=NORMALISERS, help="default: the one that both runs used")
    sub.add_argument("--json", action="store_true", help="print the figures as JSON")

    sub = command("lm", "build an n-gram LM from plain text", "corpus.txt words.arpa", "a.txt a.arpa --model runs/an4")
    sub.add_argument("text", metavar="TEXT", type=Path, help="one sentence a line")
    sub.add_argument("out", metavar="OUT", type=Path, help="the .arpa file to write")
    sub.add_argument("--model", type=Path, help="count this model's pieces in place of words")
    sub.add_argument("--order", type=int, help="default: 3 for words, 5 for pieces")

    sub = command("export", "export to ONNX for sherpa-onnx, checked against PyTorch", "runs/an4 export/an4")
    sub.add_argument(
        "model", metavar="MODEL", type=Path, help="a run folder, checkpoint, model folder or Hugging Face id"
    )
    sub.add_argument("out", metavar="OUT", type=Path, help="a new or empty folder, or an earlier export of it")
    sub.add_argument("--int8", action="store_true", help="store the encoder's matrices in 8 bits")
    sub.add_argument(
        "--chunk-ms", type=int, metavar="MS", help="for a streaming model (default: about 320; 0: offline)"
    )

    sub = command(
        "align",
        "find the times of a known transcript's words",
        'runs/an4 a.wav "rubout g m e f three nine" --plot a.png',
        "runs/an4 talk.mp3 talk.txt --format json",
        "runs/an4 data/an4 test > test.ctm",
    )
    sub.add_argument("model", metavar="MODEL", type=Path, help=MODEL_HELP)
    sub.add_argument("audio", metavar="AUDIO", type=Path, help="an audio file, or a folder from `asr prepare`")
    sub.add_argument("text", metavar="TEXT", help="the transcript or a file that holds it; for a folder, a split")
    sub.add_argument("--format", choices=["ctm", "json"], default="ctm", help="default: ctm")
    sub.add_argument("--plot", type=Path, metavar="PICTURE", help="draw the occupancy, band and best path (.png, .svg)")
    sub.add_argument("--band", type=int, default=5, help="width of the band in the picture (default: 5)")
    sub.add_argument("--device", help=DEVICE_HELP)

    sub = command(
        "average", "average the weights of several models", "runs/an4 models/an4 --last 3", "a.ckpt b.ckpt out"
    )
    sub.add_argument("models", nargs="+", metavar="MODEL", type=Path, help="checkpoints, model folders or run folders")
    sub.add_argument("out", metavar="OUT", type=Path, help="a new or empty folder, or an earlier mean of these")
    sub.add_argument(
        "--last", type=int, metavar="N", help="of one run folder, its last N checkpoints (default: all kept)"
    )

    sub = command(
        "plan",
        "measure a config's training memory, full against pruned, and find the largest batch",
        "experiment=librispeech_960_rnnt --memory 80GB --seconds 20",
    )
    sub.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="settings, as for `asr train`")
    sub.add_argument("--memory", type=_bytes, help="the budget, such as 24GB or 80GiB (default: the device's memory)")
    sub.add_argument("--seconds", type=float, default=15, help="length of each clip (default: 15)")
    sub.add_argument("--labels", type=int, help="labels per clip (default: 5 a second, or 15 for characters)")
    sub.add_argument("--json", action="store_true", help="print the figures as JSON, in bytes")

    for name in ("prepare", "decode", "transcribe", "score", "lm", "export", "align", "average"):
        group.choices[name].add_argument("--replace", action="store_true", help=REPLACE_HELP)

    if not argv or argv[0] not in group.choices:
        parser.parse_args(argv or ["--help"])
    arguments = group.choices[argv[0]].parse_intermixed_args(argv[1:], argparse.Namespace(command=argv[0]))
    if arguments.command == "transcribe":
        arguments.overrides = [item for item in arguments.audio if OVERRIDE.match(item) and not Path(item).exists()]
        arguments.audio = [item for item in arguments.audio if item not in arguments.overrides]
    return arguments


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _bytes(text: str) -> int:
    size = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([MGT])(I?)B?)?", text.upper())
    if not size:
        raise argparse.ArgumentTypeError(f"'{text}' is not a size such as 800MB, 24GB or 80GiB")
    return int(float(size[1]) * (1024 if size[3] else 1000) ** {"M": 2, "G": 3, None: 3, "T": 4}[size[2]])
