"""The whole proof that the toolkit works on this machine's GPU, as one Markdown report. It needs no network.

Stages, each under eight minutes: (a) the CUDA tests, (b) the demo and AN4 from `prepare` to `export` with a kill and
a resume, (c) the benchmarks, (d) a word-piece preset at full size. docs/gpu.md says more.
"""

import argparse
import shutil
import sys
from pathlib import Path

from gpu_checks import kit
from gpu_checks.report import write_report
from gpu_checks.runner import ROOT, Runner
from gpu_checks.stages import STAGES, Corpora


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, metavar="OUT", help="gets report.md, and each stage's logs and runs")
    parser.add_argument("--stages", default="".join(STAGES), help="such as ac; the report keeps the others' results")
    parser.add_argument("--kit", type=Path, default=ROOT / "gpu-kit", help="from gpu_kit.py (default: gpu-kit)")
    parser.add_argument("--an4", type=Path, metavar="FOLDER", help="in place of the kit's")
    parser.add_argument("--librispeech", type=Path, metavar="FOLDER", help="with train-clean-5 and dev-clean; likewise")
    parser.add_argument("--toy", action="store_true", help="tiny models on the CPU, to see that the stages run")
    arguments = parser.parse_args()
    if unknown := set(arguments.stages) - set(STAGES):
        parser.error(f"there is no stage '{min(unknown)}'")
    out = arguments.out.resolve()
    if any(out.glob("*")) and not (out / kit.MARK).exists():
        parser.error(f"{out} holds other files; choose a new or empty folder")
    out.mkdir(parents=True, exist_ok=True)
    (out / kit.MARK).touch()

    packages = kit.install_wheels(arguments.kit, out / "packages")
    corpora, passed = Corpora(arguments.kit.resolve(), arguments.an4, arguments.librispeech), True
    for letter in arguments.stages:
        shutil.rmtree(out / letter, ignore_errors=True)
        runner = Runner(out / letter, packages, arguments.toy)
        runner.run_stage(STAGES[letter].work, corpora)
        passed &= runner.passed
        write_report(out)
    print(f"{'passed' if passed else 'FAILED'}; the report is {out / 'report.md'}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
