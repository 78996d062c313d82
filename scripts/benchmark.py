"""Time this toolkit beside its peers, in one process, on the same torch, threads and inputs.

After `make peers` it moves itself into the peers' environment. Without them it compares with whichever peers
are installed, and with plain PyTorch. docs/benchmarks.md gives the method and the current figures.
"""

import argparse
import importlib
import json
import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PEERS = ROOT / ".peers"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "suite", choices=["loss", "train", "data", "search", "transcribe", "shape", "switches", "counts"]
    )
    parser.add_argument("--toy", action="store_true", help="tiny models and few rounds, to see that a suite runs")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the rows here, after each one")
    parser.add_argument("--only", default="", metavar="REGEX", help='run the cases whose "CASE, batch N" matches')
    parser.add_argument("--device", help="default: a GPU if there is one")
    parser.add_argument(
        "--shapes",
        type=Path,
        default=ROOT.parent / "shared/data/train-clean-5.tsv",
        metavar="TSV",
        help="id, seconds and transcript of real utterances; without the file, seeded lengths like LibriSpeech's",
    )
    parser.add_argument(
        "--audio",
        type=Path,
        default=ROOT.parent / "shared/data/librispeech-sample/LibriSpeech/test-clean",
        metavar="FOLDER",
        help="FLAC files of speech, for Parakeet",
    )
    arguments = parser.parse_args()
    if arguments.suite == "counts":
        os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported
    has_peers = arguments.suite not in ("data", "switches", "counts") and not arguments.toy
    if has_peers and (PEERS / ".installed").exists() and Path(sys.prefix).resolve() != PEERS.resolve():
        os.execl(PEERS / "bin/python", PEERS / "bin/python", *sys.argv)

    from benchmarks.measure import Bench

    bench = Bench(arguments.device, arguments.shapes, arguments.audio, arguments.only, arguments.toy)
    rows = []
    for row in importlib.import_module(f"benchmarks.{arguments.suite}").run(bench):
        rows.append(row)
        print(bench.describe(row), flush=True)
        if arguments.json:
            arguments.json.parent.mkdir(parents=True, exist_ok=True)
            arguments.json.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
