import pytest

from asr.core.records import Transcript, Word
from asr.inference.formats.cues import cues


def evenly(text, step=0.3):
    return [Word(word, step * index, step * index + step - 0.02, 1.0) for index, word in enumerate(text.split())]


def cues_of(words, seconds=100.0):
    return cues(Transcript("", tuple(words), seconds))


@pytest.mark.parametrize("padding", range(12))
def test_no_line_ends_inside_a_phrase(padding):
    text = "really " * padding + (
        "he told the frightened people of the island that he was not a god and that his friends were only sailors "
        "who had come from a distant country in the hope of finding Mr. Jones before the winter"
    )
    lines = [line for cue in cues_of(evenly(text)) for line in cue.lines]
    assert " ".join(lines) == text and len(lines) > 4
    assert not {line.split()[-1] for line in lines} & {"a", "the", "not", "his", "of", "in", "from", "Mr.", "and", "he"}


def test_without_punctuation_or_known_words_a_cue_ends_at_the_pause():
    words = evenly("kolme " * 20)
    words[7:] = [Word(word.word, word.start + 0.5, word.end + 0.5, 1.0) for word in words[7:]]
    assert [len(" ".join(cue.lines).split()) for cue in cues_of(words)] == [7, 13]


def test_a_cue_stays_for_as_long_as_reading_takes_where_there_is_room():
    quick = evenly("Absolutely everything happened at once.", step=0.2)
    assert cues_of(quick)[0].end == pytest.approx(39 / 15)
    assert [cue.end for cue in cues_of([*quick, Word("Yes.", 2.2, 2.4, 1.0)])] == pytest.approx([2.2, 3.2])
    assert cues_of(quick, seconds=1.5)[0].end == 1.5


def test_a_short_sentence_shares_a_cue_rather_than_flash_by():
    assert [cue.lines for cue in cues_of(evenly("No. That is all there is to say."))] == [
        ["No. That is all there is to say."]
    ]
