"""Which pieces a language allows."""

import pytest
from foreign_tokenizers import foreign

from asr import InputError
from asr.text.scripts import labels_outside
from asr.text.tokenizer import Tokenizer

TOKENIZER = Tokenizer.train(["aé 5, я λ 音 の"], "char", 20)


@pytest.mark.parametrize(
    ("language", "letters"),
    [
        *((name, "aé") for name in ("en", "EN", "no", "deu", "pt_BR", "sr-Latn", "latin", "Latn")),
        *((name, "я") for name in ("uk", "sr", "Cyrillic")),
        ("el", "λ"),
        ("zh", "音"),
        ("ja", "音の"),
    ],
)
def test_a_language_keeps_its_own_letters_and_all_digits_and_marks(language, letters):
    outside = labels_outside(TOKENIZER, language)
    assert {piece for label, piece in enumerate(TOKENIZER.pieces) if label not in outside} == {
        *letters,
        *"\u25815,",
        "<unk>",
    }


def test_bytes_cannot_spell_another_script():
    tokenizer = foreign(["do re"], vocab_size=300, byte_fallback=True)
    outside = set(labels_outside(tokenizer, "en"))
    assert [outside.isdisjoint(labels) for labels in tokenizer.encode(["xé5", "я", "音"])] == [True, False, False]


@pytest.mark.parametrize(
    ("language", "message"),
    [("english", "unknown language"), ("xx", "unknown language"), ("a}b", "unknown language"), ("ar", "no letter")],
)
def test_a_language_that_cannot_be_kept_to_is_refused(language, message):
    with pytest.raises(InputError, match=message):
        labels_outside(TOKENIZER, language)
