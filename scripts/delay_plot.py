"""WER against emission delay, as a table and a picture, from folders that `asr decode --times` wrote."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

from asr.core.markdown import markdown_table
from asr.scoring.results import read_results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("runs", nargs="+", metavar="LABEL=FOLDER")
    arguments = parser.parse_args()
    runs = {label: read_results(Path(folder)) for label, _, folder in (run.rpartition("=") for run in arguments.runs)}
    splits = list(next(iter(runs.values())))
    figure = Figure(figsize=(4.5 * len(splits), 3.6), layout="constrained")
    rows = [["Training", "Split", "WER % (95 % interval)", "Mean, ms", "Median", "90th percentile", "Last word, mean"]]
    for split, axes in zip(splits, figure.subplots(1, len(splits), sharey=True, squeeze=False)[0], strict=True):
        for label, results in runs.items():
            wer, (low, high), delay = (results[split][key] for key in ("wer", "wer_interval", "delay_ms"))
            figures = *(delay["per_word"][key] for key in ("mean", "median", "p90")), delay["last_word"]["mean"]
            rows.append([label, split, f"{wer:.1f} ({low:.1f} to {high:.1f})", *(f"{ms:.0f}" for ms in figures)])
            axes.errorbar(figures[0], wer, [[wer - low], [high - wer]], fmt="o", capsize=3, label=label)
        axes.set(title=split, xlabel="mean delay per word, ms", ylabel="WER %")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(arguments.picture, dpi=90)
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
