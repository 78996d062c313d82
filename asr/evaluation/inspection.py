"""`asr inspect`: one HTML page about a prepared folder, which needs nothing else."""

import base64
import io
import json
import math
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jinja2
import numpy as np
import soundfile

from asr.audio.reading import read_utterance
from asr.core.errors import InputError
from asr.core.files import read_text, write_text
from asr.core.progress_bar import progress_bar
from asr.core.records import SAMPLE_RATE, Utterance
from asr.data.corpus import Corpus
from asr.data.overlap import overlap_warning
from asr.data.selection import Selection, Split
from asr.data.splits import is_held_out
from asr.data.survey import Survey, survey

if TYPE_CHECKING:
    from asr.evaluation.transcript_losses import Verdict
    from asr.inference import Recognizer

RARE_SHARE = 1e-4  # of all characters
SHOWN_RARE = 200
PLAYED_RARE = 10
SHOWN_SPEAKERS = 200  # of each split
SHOWN_SHARE = 0.03  # of the ranked utterances, within the next two limits
FEWEST_SHOWN, MOST_SHOWN = 20, 1000
PLAYED_RANKS = 100
PLAYED_SECONDS = 30


class Ranking(NamedTuple):
    model: str
    total: int  # utterances in the splits, of which these may be a sample
    verdicts: list[tuple[str, "Verdict"]]  # with their splits, the most doubtful first
    failures: list[str]

    @property
    def shown(self) -> list[tuple[str, "Verdict"]]:
        return self.verdicts[: min(max(math.ceil(SHOWN_SHARE * len(self.verdicts)), FEWEST_SHOWN), MOST_SHOWN)]


class _Character(NamedTuple):
    character: str
    name: str
    times: int
    splits: list[str]
    example: Utterance


def rank_by_loss(corpus: Corpus, splits: Sequence[str], recognizer: "Recognizer", model: str, limit: int) -> Ranking:
    """At most `limit` utterances, spread evenly over the splits."""
    from asr.evaluation.transcript_losses import Judge  # a page without a model needs no PyTorch

    total = sum(len(corpus.index(split)) for split in splits)
    count = min(limit, total)
    places = np.arange(count) * total // count
    utterances = Selection([Split(corpus, split) for split in splits]).take(places)
    numbers = np.cumsum([len(corpus.index(split)) for split in splits]).searchsorted(places, "right")
    judge = Judge(recognizer, "".join(corpus.index(split).summary.alphabet for split in splits))
    verdicts = []
    failures = []
    results = progress_bar(judge.verdicts(utterances), "ranking", total=count, unit="utterance", leave=False)
    for number, utterance, result in zip(numbers, utterances, results, strict=True):
        if isinstance(result, InputError):
            failures.append(f"{splits[number]} {utterance.id}: {result}")
        else:
            verdicts.append((splits[number], result))
    return Ranking(model, total, sorted(verdicts, key=lambda pair: -pair[1].excess), failures)


def write_ranking(path: Path, ranking: Ranking) -> None:
    """JSON lines. A transcript that cannot fit into its audio has no excess."""
    lines = []
    for split, verdict in ranking.verdicts:
        excess = round(verdict.excess, 4) if math.isfinite(verdict.excess) else None
        row = {"split": split, "id": verdict.utterance.id, "excess": excess}
        lines.append(json.dumps(row | {"text": verdict.utterance.text, "heard": verdict.heard}, ensure_ascii=False))
    write_text(path, "".join(f"{line}\n" for line in lines))


def write_page(path: Path, corpus: Corpus, splits: Sequence[str], ranking: Ranking | None) -> None:
    surveys = {split: survey(corpus.index(split)) for split in splits}
    counts = sum((each.characters for each in surveys.values()), Counter[str]())
    rare = [character for character, times in reversed(counts.most_common()) if times <= RARE_SHARE * counts.total()]
    template = jinja2.Template(read_text(Path(__file__).with_suffix(".html")), autoescape=True, trim_blocks=True)
    page = template.render(
        title=corpus.folder.resolve().name,
        infos=corpus.splits,
        surveys=surveys,
        warnings=list(_overlaps(corpus, splits)),
        speakers={split: _speakers(each) for split, each in surveys.items()},
        shown_speakers=SHOWN_SPEAKERS,
        alphabet=sorted(counts.items()),
        rare_count=len(rare),
        rare_in=round(1 / RARE_SHARE),
        rare=[_describe(character, corpus, surveys) for character in rare[:SHOWN_RARE]],
        played_rare=PLAYED_RARE,
        ranking=ranking,
        played_ranks=PLAYED_RANKS,
        sound=_sound,
    )
    write_text(path, page)


def _overlaps(corpus: Corpus, splits: Sequence[str]) -> Iterator[str]:
    for split in splits:
        others = [other for other in corpus.splits[split].shared or () if not is_held_out(other)]
        if others and (warning := overlap_warning(corpus, others, split)):
            yield warning


def _speakers(found: Survey) -> list[tuple[str, float]]:
    """With their seconds, the longest first."""
    named = [(speaker, seconds) for speaker, seconds in found.seconds_by_speaker.items() if speaker is not None]
    return sorted(named, key=lambda pair: -pair[1])


def _describe(character: str, corpus: Corpus, surveys: dict[str, Survey]) -> _Character:
    splits = [split for split, each in surveys.items() if character in each.characters]
    return _Character(
        character,
        name=f"U+{ord(character):04X} {unicodedata.name(character, '')}",
        times=sum(surveys[split].characters[character] for split in splits),
        splits=splits,
        example=corpus.index(splits[0]).take(np.array([surveys[splits[0]].first_use[character]]))[0],
    )


def _sound(utterance: Utterance) -> tuple[str | None, str | None]:
    """Its first seconds as an MP3 file in a data URL, or else why there are none."""
    if utterance.duration > PLAYED_SECONDS:
        utterance = utterance._replace(start=utterance.start or 0.0, duration=PLAYED_SECONDS)
    try:
        samples = read_utterance(utterance)
    except InputError as error:
        return None, str(error)
    file = io.BytesIO()
    soundfile.write(file, samples.clip(-1, 1), SAMPLE_RATE, format="MP3")
    return f"data:audio/mpeg;base64,{base64.b64encode(file.getvalue()).decode()}", None
