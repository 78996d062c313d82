"""Hydra's sweeps, such as ``optim.lr=1e-3,3e-3 seed=range(3)``, as one list of overrides for each run."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from asr.core.errors import InputError
from asr.settings.compose import is_settings_file, quote_path

MAX_RUNS = 1_000


def expand_sweep(overrides: Sequence[str]) -> list[list[str]]:
    """Every combination of the values in `overrides`. Each gets a folder, named after its values, inside `run.dir`."""
    roots = [override.removeprefix("run.dir=") for override in overrides if override.startswith("run.dir=")]
    if not roots:
        raise InputError("a sweep needs run.dir=FOLDER on the command line, to hold its runs")
    choices = [_choices(override) for override in overrides if not override.startswith("run.dir=")]
    if math.prod(map(len, choices)) > MAX_RUNS:
        raise InputError(f"a sweep can have at most {MAX_RUNS:,} runs")
    runs = []
    for combination in itertools.product(*choices):
        swept = [chosen for chosen, options in zip(combination, choices, strict=True) if len(options) > 1]
        name = "_".join(re.sub(r"[^\w.-]+", "-", override).strip("-") for override in swept)
        runs.append([*combination, f"run.dir={Path(roots[-1], name)}"])
    folder, count = Counter(run[-1] for run in runs).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} runs of the sweep would share {folder}")
    return runs


def _choices(override: str) -> list[str]:
    if is_settings_file(override) or ("," not in override and quote_path(override) != override):
        return [override]
    try:
        parsed = OverridesParser.create().parse_override(override)
        if not parsed.is_sweep_override():
            return [override]
        values = list(itertools.islice(parsed.sweep_string_iterator(), MAX_RUNS + 1))
    except (HydraException, TypeError) as error:
        raise InputError(f"cannot sweep over {override}: {str(error).splitlines()[0]}") from None
    if not values:
        raise InputError(f"{override} has no values to sweep over")
    return [f"{parsed.get_key_element()}={value}" for value in values]
