import pytest

from asr.text.growing import grow_tokenizer
from asr.text.tokenizer import Tokenizer

OLD = ["the cat sat on the mat", "a dog ran to the cat"] * 20


@pytest.fixture(params=["bpe", "unigram", "char"])
def old(request):
    return Tokenizer.train(OLD, request.param, 25)


def spelt(tokenizer, text):
    return [tokenizer.pieces[label] for label in tokenizer.encode([text])[0]]


def test_new_characters_get_labels_and_old_text_keeps_its_own(old):
    grown = grow_tokenizer(old, ["the Привет cat", "é"] + ["привет"] * 20)
    assert grown.pieces[: old.size] == old.pieces and grown.encode(OLD) == old.encode(OLD)
    assert "".join(spelt(grown, "привет é")) == "▁привет▁é"
    assert len(spelt(grown, "привет")) == (7 if old.kind == "char" else 1)


def test_a_vocabulary_that_lacks_nothing_stays(old):
    assert grow_tokenizer(old, ["The cat, the dog!"]) is old


def test_jargon_gets_pieces_on_request(old):
    grown = grow_tokenizer(old, ["mastodon"] * 20, pieces=10)
    assert grown.size <= old.size + 10
    assert len(spelt(old, "mastodon")) > 3 and len(spelt(grown, "mastodon")) == (9 if old.kind == "char" else 1)
