"""Cuts in planted sound: each word is 0.3 s of level 1, and the model writes it `lead` seconds early."""

import numpy as np
import pytest

from asr.core.records import Word
from asr.inference.hearing import HeardWindow
from asr.recordings.cutting import MarkedWord, cut


def texts(script, lead=0.0, noise=1e-6, confirm=None):
    return [clip.text for clip in clips(script, lead, noise, confirm)]


def clips(script, lead=0.0, noise=1e-6, confirm=None):
    """A number is a pause. "bad" is unusable, "_" is sound with no word, and "^" marks an omission before a word."""
    power = [noise] * 50
    words = []
    for item in script.split():
        if item[0].isdigit():
            power += [noise] * round(100 * float(item))
            continue
        start = len(power) / 100 - lead
        power += [1.0] * 30
        if item != "_":
            word = Word(item.lstrip("^"), start, start + 0.3, 1.0, start + 0.1)
            words.append(MarkedWord(word, item != "bad", item.endswith("."), item.startswith("^")))
    power += [noise] * 50
    window = HeardWindow(0.0, len(power) / 100, None, tuple(w.word for w in words), np.float32(power), None)
    return cut([window], words, confirm)


@pytest.mark.parametrize("noise", [1e-6, 0.05])
@pytest.mark.parametrize("lead", [0.0, 0.3, -0.3])
def test_an_unusable_word_costs_its_phrase_and_no_more(lead, noise):
    assert texts("a b 0.6 c d 0.25 e bad f 0.25 g h 0.6 i", lead, noise) == ["a b c d", "g h i"]


def test_cuts_lie_in_the_pauses_with_a_margin():
    first, second = clips("a b 0.3 bad 2 c d")
    assert (first.start, first.end, second.start, second.end) == pytest.approx((0.1, 1.25, 3.3, 4.7), abs=0.03)


def test_a_gap_too_short_for_a_pause_or_inside_a_word_parts_nothing():
    assert texts("a b 0.08 bad c") == []
    assert texts("a b 0.2 _ bad c") == []


def test_a_cut_at_a_short_gap_is_made_only_beside_an_unusable_word_and_if_it_is_confirmed():
    script = "a b 0.4 c 0.1 d e f 0.1 g bad 0.1 h i j 0.1 k 0.4 l 0.1 m"
    asked = []

    def only_the_first(clips):
        asked.extend(clip.text for clip in clips)
        return [True, False]

    assert texts(script) == ["a b", "l m"]
    assert texts(script, confirm=only_the_first) == ["a b c d e f", "l m"]
    assert asked == ["c d e f", "h i j k"]


def test_a_part_that_is_too_short_to_confirm_is_left_out():
    assert texts("a b 0.4 c 0.1 bad 0.1 d e f g", confirm=lambda clips: [True] * len(clips)) == ["a b", "d e f g"]


def test_sound_without_words_is_kept_out_unless_it_is_a_breath():
    assert texts("a b 0.4 _ _ _ 0.4 c d") == ["a b", "c d"]
    assert texts("a b _ _ _ _ c d") == []
    assert texts("a b 0.4 _ 0.4 c d") == ["a b c d"]


def test_no_utterance_runs_across_text_that_was_left_out():
    assert texts("a b 0.4 ^c d 0.4 e ^f") == ["a b", "c d"]


def test_sentences_part_utterances_that_are_long_enough():
    sentence = "a b c d e f g."
    assert texts(f"{sentence} 0.3 {sentence} 0.3 no. 0.3 {sentence}") == [sentence, sentence, f"no. {sentence}"]


def test_long_speech_is_cut_at_its_longest_pauses_and_dropped_if_it_has_none():
    phrase = "a " * 20
    assert [len(text.split()) for text in texts(f"{phrase} 0.3 {phrase} 0.6 {phrase} 0.3 {phrase}")] == [40, 40]
    assert texts("a " * 140) == []
