"""The best learning rate for each width and step size of a sweep, and the power law that fits those rates.

A run is judged by its transducer loss over its last fifth.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from asr.core.files import read_text
from asr.core.markdown import markdown_table

JUDGED_FROM = 0.8  # share of the run


class Case(NamedTuple):
    width: int
    step_seconds: float
    epochs: int


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN")
    losses: dict[Case, dict[float, float]] = defaultdict(dict)
    for run in parser.parse_args().runs:
        settings = yaml.safe_load(read_text(run / "train.yaml"))
        width = settings["model"]["encoder"]["dim"]
        case = Case(width, settings["data"]["step_seconds"], settings["trainer"]["max_epochs"])
        losses[case][float(settings["optim"]["lr"])] = final_loss(run)

    rates = sorted({rate for by_rate in losses.values() for rate in by_rate})
    best = {case: best_rate(losses[case]) for case in sorted(losses)}
    rows = [["Width", "Step, s", "Epochs", *(f"{rate:g}" for rate in rates), "Best rate"]]
    for case, rate in best.items():
        cells = [f"{losses[case][each]:.3f}" if each in losses[case] else "" for each in rates]
        rows.append([*(f"{value:g}" for value in case), *cells, f"{rate:.4f}" if rate else "Not bracketed"])
    print(markdown_table(rows))
    print(power_law({case: rate for case, rate in best.items() if rate}))


def final_loss(run: Path) -> float:
    rows = [row for row in csv.DictReader(read_text(run / "metrics.csv").splitlines()) if row["loss"]]
    return float(np.mean([float(row["loss_transducer"]) for row in rows[int(JUDGED_FROM * len(rows)) :]]))


def best_rate(losses: dict[float, float]) -> float | None:
    """The low point of a parabola through the best rate and its two neighbours, on a log scale."""
    rates = sorted(losses)
    best = int(np.argmin([losses[rate] for rate in rates]))
    if not 0 < best < len(rates) - 1:
        return None
    nearest = rates[best - 1 : best + 2]
    curvature, slope, _ = np.polyfit(np.log(nearest), [losses[rate] for rate in nearest], 2)
    return float(np.exp(-slope / (2 * curvature)))


def power_law(best: dict[Case, float]) -> str:
    """By least squares, in those fields that vary."""
    varied = [name for name in Case._fields if len({getattr(case, name) for case in best}) > 1]
    if len(best) <= len(varied):
        return "Too few best rates are bracketed to fit a rule."
    logarithms = np.log([[np.e, *(getattr(case, name) for name in varied)] for case in best])
    constant, *powers = np.linalg.lstsq(logarithms, np.log(list(best.values())))[0]
    terms = [f"{name}^{power:.2f}" for name, power in zip(varied, powers, strict=True)]
    return "best rate = " + " x ".join([f"{np.exp(constant):.3g}", *terms])


if __name__ == "__main__":
    main()
