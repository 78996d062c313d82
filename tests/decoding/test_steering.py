"""What an LM, hotwords and a language may change, on a model whose every probability is planted."""

import pytest
import torch
from fake_models import RandomModel

from asr.core.topology import Topology
from asr.decoding import BeamSearch, CtcBeamSearch, Fusion
from asr.inference.options import build_search
from asr.lm.estimate import build_arpa
from asr.lm.hotwords import Hotwords
from asr.lm.scorers import load_scorer
from asr.settings.compose import compose, config_dir, plain
from asr.text.tokenizer import Tokenizer

TOKENIZER = Tokenizer.train(["abcdef я"], "char", 20)
BLANK = "_"
SYMBOLS = [*(piece.replace("\u2581", " ") for piece in TOKENIZER.pieces), BLANK]
every_beam_search = pytest.mark.parametrize("kind", [BeamSearch, CtcBeamSearch])


class PlantedModel(RandomModel):
    """Its frames are its logits. After any label, it takes `momentum` from the blank's, as a real predictor would."""

    def __init__(self, momentum=0.0):
        super().__init__(Topology("modified"), TOKENIZER.size)
        self.join = torch.add
        self.momentum = momentum

    def predict(self, tokens, state):
        output = torch.zeros(len(tokens), len(SYMBOLS))
        output[:, -1] = -self.momentum * (tokens < self.vocab_size)
        return output, super().predict(tokens, state)[1]


def frames(*heard, others=1e-9):
    """Each item is a symbol that is certain, or a frame's probabilities by symbol."""
    rows = [item if isinstance(item, dict) else {item: 1.0} for item in heard]
    return torch.tensor([[row.get(symbol, others) for symbol in SYMBOLS] for row in rows]).log()


def text(search, logits):
    return TOKENIZER.text(search.decode([logits])[0][0].tokens)


def hotwords(*phrases, weight=1.5):
    return Fusion({"hotwords": (Hotwords(phrases, TOKENIZER), weight)})


def lm(folder, sentences, strict=False, weight=0.2):
    (folder / "text.txt").write_text("\n".join(sentences))
    build_arpa(folder / "text.txt", folder / "lm.arpa", 2, None)
    return Fusion({"lm": (load_scorer(folder / "lm.arpa", TOKENIZER, strict), weight)})


@pytest.mark.slow
@every_beam_search
@pytest.mark.parametrize("beam", [4, 16])
def test_an_lm_from_unrelated_text_does_not_empty_a_transcript(tmp_path, kind, beam):
    speech = frames(*({symbol: 0.7, BLANK: 0.3} for symbol in " abc cab bca"))
    assert text(kind(PlantedModel(), beam, fusion=lm(tmp_path, ["def fed"] * 99)), speech) == "abc cab bca"


@every_beam_search
def test_an_lm_and_a_hotword_each_settle_a_doubt(tmp_path, kind):
    speech = frames(*" ab", {"c": 0.6, "d": 0.4}, *" ef")
    assert text(kind(PlantedModel(), 4), speech) == "abc ef"
    for fusion in (lm(tmp_path, ["abd ef", "fed"] * 9), hotwords("abd")):
        assert text(kind(PlantedModel(), 4, fusion=fusion), speech) == "abd ef"


@every_beam_search
def test_a_strict_lm_mends_a_spelling_but_lets_a_clear_new_word_and_silence_be(tmp_path, kind):
    def search(strict):
        return kind(PlantedModel(), 4, fusion=lm(tmp_path, ["abd ef", "fed"] * 9, strict, weight=0.45))

    misspelt = frames(*" ab", {"c": 0.97, "d": 0.03}, *" ef")
    assert [text(search(strict), misspelt) for strict in (False, True)] == ["abc ef", "abd ef"]
    assert text(search(strict=True), frames(*" cab ef")) == "cab ef"
    assert text(search(strict=True), frames(*BLANK * 8, others=0.002)) == ""


def test_a_strict_lm_keeps_only_the_best_of_hypotheses_that_differ_in_forgotten_words(tmp_path):
    search = BeamSearch(PlantedModel(), 2, fusion=lm(tmp_path, ["a ef c", "b ef d"], strict=True))
    speech = frames(" ", {"a": 0.55, "b": 0.45}, *" ef ", {"c": 0.9, "d": 0.1})
    assert [TOKENIZER.text(result.tokens) for result in search.decode([speech])[0]] == ["a ef c", "a ef d"]


@pytest.mark.parametrize(("kind", "momentum"), [(BeamSearch, 0), (BeamSearch, 9), (CtcBeamSearch, 0)])
def test_no_hotword_is_written_into_silence(kind, momentum):
    silence = frames(*BLANK * 8, others=0.002)
    assert text(kind(PlantedModel(momentum), 8, fusion=hotwords("abcd", weight=20)), silence) == ""


@every_beam_search
def test_unfinished_matches_do_not_push_the_best_hypothesis_out(kind):
    doubts = [{"a": 0.7, "d": 0.15, "e": 0.15}, {"b": 0.7, "d": 0.1, "e": 0.1, "f": 0.1}, {"c": 0.7, "d": 0.3}]
    fusion = hotwords("dedededa", "dfdfdfdf", "edededed", "efdefdef", weight=5)
    assert text(kind(PlantedModel(), 2, fusion=fusion), frames(" ", *doubts)) == "abc"


@every_beam_search
def test_a_match_in_progress_stays_in_a_beam_that_likelier_hypotheses_fill(kind):
    doubts = [{"a": 0.5, "b": 0.4, "d": 0.1}, {"c": 0.5, "f": 0.4, "e": 0.1}, {"a": 0.5, "b": 0.5}]
    assert text(kind(PlantedModel(), 2, fusion=hotwords("dea")), frames(" ", *doubts)) == "dea"


@pytest.mark.parametrize(
    "decoder", [path.stem for path in config_dir().glob("decoder/*") if path.stem not in ("base", "lm_beam")]
)
def test_every_search_keeps_to_a_language_and_drops_no_speech_for_it(decoder):
    settings = plain(compose("decode", [f"decoder={decoder}"]).decoder)
    settings |= {"max_symbols": 1} if "max_symbols" in settings else {}
    speech = frames(" ", "a", {"я": 0.9, BLANK: 0.07, "b": 0.03})
    found = [text(build_search(settings, PlantedModel(), TOKENIZER, name)[0], speech) for name in (None, "en")]
    assert found == ["a\u044f", "ab"]
