"""Which hypothesis belongs to which reference, in two files that a user brings."""

import logging
from pathlib import Path

from asr.core.errors import InputError
from asr.scoring.alternatives import closest_reading
from asr.scoring.normalisers import NORMALISERS
from asr.scoring.transcripts import Layout, TranscriptFile, open_transcripts

log = logging.getLogger(__name__)

MANY_LINES = 30  # so many sentences never all start with different words

Texts = dict[str, str]


def read_pairs(reference: Path, hypothesis: Path, pair_by: str | None, normaliser: str) -> tuple[Texts, Texts]:
    """Both files' texts under the same keys. `pair_by` is "id" or "line"; with None the files decide."""
    files = open_transcripts(reference), open_transcripts(hypothesis)
    if pair_by == "line" or (pair_by is None and not _have_ids(*files)):
        references, hypotheses = _by_line(*files, drop_ids=pair_by is None)
        if pair_by is None:
            log.info("paired line by line, since no ids were found in both files; --pair id takes the first words")
    else:
        references = files[0].by_id()
        hypotheses = files[1].by_id()
        if Layout.TRN in (files[0].layout, files[1].layout):  # sclite ignores the letter case of ids
            hypotheses = _in_the_case_of(references, hypotheses)
    if files[0].layout is Layout.TRN:
        for key in [key for key, text in references.items() if "{" in text and key in hypotheses]:
            try:
                references[key] = closest_reading(references[key], hypotheses[key], NORMALISERS[normaliser])
            except InputError as error:
                raise InputError(f"{reference}, utterance {key}: {error}") from None
    return references, hypotheses


def _in_the_case_of(references: Texts, hypotheses: Texts) -> Texts:
    """`hypotheses` with the references' spelling of each id, unless letter case tells some ids apart."""
    spelling = {key.casefold(): key for key in references}
    respelt = {spelling.get(key.casefold(), key): text for key, text in hypotheses.items()}
    return respelt if (len(spelling), len(respelt)) == (len(references), len(hypotheses)) else hypotheses


def _have_ids(a: TranscriptFile, b: TranscriptFile) -> bool:
    plain = [file.layout is Layout.LINES for file in (a, b)]
    if not any(plain):
        return True
    first, second = ([cells[0] for _, cells in file.rows] for file in (a, b))
    mostly_shared = 2 * len(set(first) & set(second)) > min(len(set(first)), len(set(second)))
    if not all(plain):
        return mostly_shared
    # Two files of sentences share their first words too, so it takes more to show that these are ids.
    has_texts = any(len(cells) > 1 for _, cells in a.rows)
    if not (mostly_shared and has_texts and len(set(first)) == len(first)):
        return False
    is_reordered = first != second and sorted(first) == sorted(second)
    is_counting = len(first) > 1 and all(key.isdigit() or (len(key) == 1 and key.isascii()) for key in first)
    return is_reordered or is_counting or len(first) >= MANY_LINES


def _by_line(a: TranscriptFile, b: TranscriptFile, drop_ids: bool) -> tuple[Texts, Texts]:
    """An empty line is an empty text, unless the files match only without such lines."""
    first, second = (
        list(file.by_id().values()) if not file.lines or (drop_ids and file.layout is not Layout.LINES) else file.lines
        for file in (a, b)
    )
    filled = [[line for line in lines if line.strip()] for lines in (first, second)]
    if len(first) != len(second) and len(filled[0]) == len(filled[1]):
        first, second = filled
    length = min(len(first), len(second))
    if any(line.strip() for line in first[length:] + second[length:]):
        counts = f"{a.path} has {len(filled[0]):,} texts and {b.path} has {len(filled[1]):,}"
        raise InputError(f"{counts}, so they cannot be paired by line; if each line starts with an id, add --pair id")
    width = len(str(length))
    pairs = {f"line {number:0{width}}": pair for number, pair in enumerate(zip(first, second, strict=False), 1)}
    pairs = {key: pair for key, pair in pairs.items() if "".join(pair).strip()}
    return {key: pair[0] for key, pair in pairs.items()}, {key: pair[1] for key, pair in pairs.items()}
