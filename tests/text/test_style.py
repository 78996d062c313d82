import random

import pytest

from asr.scoring.normalisers import plain
from asr.text.style import borrow_style, count_marks


@pytest.mark.parametrize(
    ("transcript", "heard", "styled"),
    [
        ("well i met anna", "Well, I met Anna.", "Well, I met Anna."),
        ("WELL I MET ANNA", "Well, I met Hannah.", "Well, I met anna."),
        ("so we left then it rained", "Though we left. When it rained?", "So we left. Then it rained?"),
        ("five two one", "521.", "five two one."),
        ("m a s o n", "M-A-S-O-N", "M A S O N"),
        ("call b b c now", "Call BBC now!", "Call B B C now!"),
        ("see you on monday", "See you.", "See you on monday."),
        ("see you", "See you on Monday.", "See you."),
        ("qué tal", "¿Qué tal?", "¿Qué tal?"),
        ("it is 3.5 now", "It is 3.5 now.", "It is 3.5 now."),
        ("we saw McDonald there", "We saw Macdonald, there.", "we saw McDonald, there."),
        ("yes, we did", "Yes we did.", "Yes, we did"),
        ("NO", "", "NO"),
    ],
)
def test_a_transcript_takes_only_the_style_that_it_lacks(transcript, heard, styled):
    assert borrow_style(transcript, heard) == styled


def test_the_words_never_change():
    rng = random.Random(0)
    words = ["a", "b", "ab", "it's", "x-ray", "3.5", "straße", "ok"]
    for _ in range(500):
        transcript = " ".join(rng.choices(words, k=rng.randint(1, 6)))
        heard = [rng.choice([str, str.title, str.upper])(word) for word in rng.choices(words, k=rng.randint(0, 6))]
        heard = " ".join(word + rng.choice(["", "", ",", ".", " ."]) for word in heard)
        assert plain(borrow_style(transcript, heard)) == plain(transcript)


def test_the_marks_of_numbers_are_no_punctuation():
    assert count_marks("Yes, 1,000.5 at 3:15.") == 2
