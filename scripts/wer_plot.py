"""Dev WER against training time, from the metrics.csv of run folders. Prints when each passed the others' last WER."""

import argparse
import csv
from pathlib import Path

from matplotlib.figure import Figure

from asr.core.files import read_text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("runs", nargs="+", metavar="LABEL=FOLDER")
    parser.add_argument("--epochs", action="store_true", help="in place of minutes")
    arguments = parser.parse_args()
    unit = "epochs" if arguments.epochs else "min"
    runs = (run.rpartition("=") for run in arguments.runs)
    curves = {label: curve(Path(folder), arguments.epochs) for label, _, folder in runs}
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for label, points in curves.items():
        axes.plot(*zip(*points, strict=True), "o-", markersize=3, label=label)
        print(f"{label}: {points[-1][1]:.2f} % after {points[-1][0]:.1f} {unit}")
        for other in curves.keys() - {label}:
            if passed := [time for time, wer in points if wer <= curves[other][-1][1]]:
                print(f"  reached the last WER of {other} by {passed[0]:.1f} {unit}")
    axes.set(
        xlabel="epochs" if arguments.epochs else "minutes of training",
        ylabel="dev WER %",
        xlim=(0, None),
        ylim=(0, 105),
    )
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(arguments.picture, dpi=90)


def curve(run: Path, epochs: bool) -> list[tuple[float, float]]:
    rows = csv.DictReader(read_text(run / "metrics.csv").splitlines())
    column, scale = ("epoch", 1) if epochs else ("training_seconds", 60)
    return [(float(row[column]) / scale, float(row["dev_wer"])) for row in rows if row["dev_wer"]]


if __name__ == "__main__":
    main()
