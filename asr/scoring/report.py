"""One HTML page that needs nothing else: aligned errors, the commonest confusions, and WER by speaker."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import jinja2

from asr.core.files import read_text, write_text
from asr.scoring.counts import Aligned, Score

SHOWN_CONFUSIONS = 15
SHOWN_UTTERANCES = 5000


def is_report(path: Path) -> bool:
    """For a page of release 0.1, which kept no record of what it wrote."""
    with path.open("rb") as file:
        start = file.read(100_000)
    return start.startswith(b"<!doctype html>") and b'<h2>Commonest confusions</h2>\n<div class="columns">' in start


def write_report(
    path: Path,
    title: str,
    result: Score,
    speakers: Mapping[str, str | None],
    notes: list[str],
    warning: str | None = None,
) -> None:
    wrong = sorted((a for a in result.aligned if a.errors), key=lambda a: -a.errors)
    mistakes = Counter(pair for a in wrong for pair in a.pairs() if pair[0] != pair[1]).most_common()
    confusions: dict[str, list[tuple[str | None, int]]] = {
        "Substituted": [(f"{said} \u2192 {written}", n) for (said, written), n in mistakes if said and written],
        "Deleted": [(said, n) for (said, written), n in mistakes if not written],
        "Inserted": [(written, n) for (said, written), n in mistakes if not said],
    }
    spoken: dict[str, list[Aligned]] = defaultdict(list)
    for aligned in result.aligned:
        if speaker := speakers.get(aligned.id):
            spoken[speaker].append(aligned)
    totals = [(name, len(a), sum(len(x.reference) for x in a), sum(x.errors for x in a)) for name, a in spoken.items()]
    totals.sort(key=lambda row: -row[3] / max(row[2], 1))
    page = jinja2.Template(read_text(Path(__file__).with_suffix(".html")), autoescape=True, trim_blocks=True).render(
        title=title,
        warning=warning,
        notes=notes,
        figures=result.as_dict(),
        confusions={kind: rows[:SHOWN_CONFUSIONS] for kind, rows in confusions.items()},
        speakers=totals,
        speaker_of=speakers,
        wrong=len(wrong),
        utterances=wrong[:SHOWN_UTTERANCES],
    )
    write_text(path, page)
