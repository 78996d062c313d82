"""Tokenizers that others made, and text that a vocabulary lacks."""

import pickle

import pytest
from foreign_tokenizers import foreign
from tones import PITCHES, speak, train_arguments

import asr
from asr.core.records import Token
from asr.export.sherpa import open_in_sherpa, sherpa_texts
from asr.text.tokenizer import Tokenizer


def like_icefall(*symbols):
    special = {"user_defined_symbols": ["<blk>", "<sos/eos>", *symbols], "unk_id": 2, "bos_id": -1, "eos_id": -1}
    return foreign(list(PITCHES), vocab_size=30, model_type="bpe", **special)


def round_trip(tokenizer, text):
    (labels,) = tokenizer.encode([text])
    assert tokenizer.unknown not in labels
    return tokenizer.text([Token(label, 0, 1, 0.0) for label in labels])


def test_symbols_and_control_pieces_are_no_letters():
    for tokenizer in (like_icefall(), foreign(list(PITCHES), vocab_size=30, model_type="char")):
        assert not tokenizer.needs_lower_case(["DO RE"]) and round_trip(tokenizer, "Do, re!") == "DO RE"
    assert tokenizer.is_characters
    assert round_trip(like_icefall("[noise]"), "do [noise] re") == "DO [noise] RE"


def test_byte_pieces_decode_to_their_characters():
    tokenizer = foreign(["do re mi"], vocab_size=300, byte_fallback=True)
    assert round_trip(tokenizer, "Do ré 音 5%") == "do ré 音 5%"
    half = tokenizer.encode(["do é"])[0][:-1]
    assert tokenizer.text([Token(label, 0, 1, 0.0) for label in half]) == "do"


def test_no_special_piece_reaches_the_text():
    for tokenizer in (like_icefall("<|en|>"), foreign(list(PITCHES), vocab_size=30)):
        special = [label for label, piece in enumerate(tokenizer.pieces) if piece.startswith("<")]
        do, re = tokenizer.encode(["DO", "RE"])
        tokens = [Token(label, 0, 1, 0.0) for label in (*special, *do, *special, *re, *special)]
        assert len(special) >= 3 and tokenizer.text(tokens) == "DO RE"


def test_a_tokenizer_in_use_can_be_sent_to_another_process():
    tokenizer = like_icefall()
    expected = tokenizer.encode(["do re"])
    assert pickle.loads(pickle.dumps(tokenizer)).encode(["do re"]) == expected


@pytest.mark.parametrize("text", ["5 %", "do & re", "do@re", "#5", "5\uff05", "-5", "5.5", "5:5"])
def test_a_mark_that_is_spoken_is_never_dropped(text):
    tokenizer = Tokenizer.train(["do re 5"], "char", 20)
    assert tokenizer.lacking([text, "do, re-do. (5)"]) == [next(c for c in text if not c.isalnum() and c != " ")]


@pytest.mark.slow
def test_an_icefall_vocabulary_trains_and_exports(tmp_path, data, asr_command):
    (tmp_path / "bpe.model").write_bytes(like_icefall().proto)
    settings = f"tokenizer.path={tmp_path / 'bpe.model'}", "trainer.max_steps=1", "optim.lr=0", "data.dev=[]"
    printed = asr_command(*train_arguments(data, tmp_path / "run", *settings)).err
    assert "96 utterances" in printed and "left out" not in printed
    asr_command("export", tmp_path / "run", tmp_path / "export")
    pieces = [line.split()[0] for line in (tmp_path / "export/tokens.txt").read_text().splitlines()]
    assert len(set(pieces)) == len(pieces) and pieces[-1] == "<blk>"  # sherpa-onnx finds the blank by that name
    assert len(sherpa_texts(open_in_sherpa(tmp_path / "export", streaming=False), [speak("DO")])) == 1
    assert asr.load(tmp_path / "export").tokenizer.pieces[0] == "<blk>"
