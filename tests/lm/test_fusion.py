import gzip
import math
import random
import re
import tracemalloc
from itertools import product

import arpa
import numpy as np
import pytest
import soundfile
import torch
from fake_models import RandomModel, every_topology
from foreign_tokenizers import foreign
from tones import speak

import asr
from asr.core.topology import Topology
from asr.decoding import BeamSearch, CtcBeamSearch, Fusion
from asr.lm.estimate import build_arpa
from asr.lm.hotwords import Hotwords, read_hotwords
from asr.lm.ngram import NGram
from asr.lm.scorers import load_scorer
from asr.lm.tables import EMPTY
from asr.text.tokenizer import Tokenizer

RNG = random.Random(0)
WORDS = ["a", "ab", "abb", "b", "ba", "bab", "it's", "café"]
SENTENCES = [" ".join(RNG.choices(WORDS, [30, 20, 9, 5, 4, 2, 1, 1], k=RNG.randint(1, 7))) for _ in range(300)]
TOKENIZER = Tokenizer.train([*SENTENCES, "AB, BA. Z"], "bpe", 24)


def whole(scorer, text, tokenizer=TOKENIZER, heard=True):
    state, total = scorer.start, 0.0
    for label in tokenizer.encode([text])[0]:
        gain, state = scorer.step(state, label, heard)
        total += gain
    return total + scorer.finish(state)


def built(folder, order, tokenizer=None, sentences=SENTENCES):
    (folder / "text.txt").write_text("\n".join(sentences), encoding="utf-8")
    build_arpa(folder / "text.txt", folder / "lm.arpa", order, tokenizer)
    return folder / "lm.arpa"


class Bigram:
    start = 0

    def step(self, state, label, heard=True):
        return math.sin(3 * state + label) * 2, label + 1

    def promise(self, state):
        return 0.0

    def finish(self, state):
        return -state / 3

    def whole(self, labels):
        states = [0, *(label + 1 for label in labels)]
        return sum(self.step(*pair)[0] for pair in zip(states, labels, strict=False)) + self.finish(states[-1])


def by_labels(results):
    return {tuple(token.label for token in result.tokens): result for result in results}


@every_topology
def test_an_unbounded_beam_adds_each_part_to_the_exact_model_score(topology):
    model, frames, lm = RandomModel(topology, 2), torch.randn(3, 8), Bigram()
    fusion = Fusion({"lm": (lm, 0.7)}, ilm_weight=0.3 * topology.hat, length_bonus=0.4)
    unfused = by_labels(BeamSearch(model, 1000, 2).decode([frames])[0])
    search = BeamSearch(model, 1000, 2, fusion)
    stream = search.start()
    for chunk in frames.split(2):
        search.advance([stream], [chunk])
    results = search.results(stream)
    assert by_labels(results).keys() == unfused.keys()
    assert [result.score for result in results] == sorted((result.score for result in results), reverse=True)
    for labels, result in by_labels(results).items():
        prior = sum(model.logits(torch.zeros(8), labels[:u])[:2].log_softmax(0)[y] for u, y in enumerate(labels))
        parts = (
            unfused[labels].score,
            0.7 * lm.whole(labels),
            -fusion.ilm_weight * float(prior),
            0,
            0.4 * len(labels),
            0,
        )
        assert result.scores == pytest.approx(parts, abs=1e-4)


def test_a_blank_penalty_is_paid_for_each_blank():
    model, frames = RandomModel(Topology("modified"), 2), torch.randn(4, 8)
    unfused = by_labels(BeamSearch(model, 99).decode([frames])[0])
    for labels, result in by_labels(BeamSearch(model, 99, 1, Fusion(blank_penalty=0.5)).decode([frames])[0]).items():
        assert result.scores == pytest.approx((unfused[labels].score, 0, 0, 0, 0, -0.5 * (4 - len(labels))), abs=1e-4)


def test_ctc_search_fuses_too():
    model, logits, lm = RandomModel(Topology(), 2), torch.randn(4, 3), Bigram()
    unfused = by_labels(CtcBeamSearch(model, 99).decode([logits])[0])
    fused = by_labels(CtcBeamSearch(model, 99, Fusion({"lm": (lm, 0.7)}, length_bonus=1)).decode([logits])[0])
    expected = {labels: result.score + 0.7 * lm.whole(labels) + len(labels) for labels, result in unfused.items()}
    assert {labels: result.score for labels, result in fused.items()} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", [BeamSearch, CtcBeamSearch])
def test_fusion_comes_before_pruning_and_each_stream_has_its_own(kind):
    class Prefers(Bigram):
        def step(self, state, label, heard=True):
            return 50.0 * (label == 6), 0

    search, frames = kind(RandomModel(Topology(), 9), 1), torch.randn(5, 8 if kind is BeamSearch else 10)
    streams = [search.start(Fusion({"hotwords": (Prefers(), 1.0)})), search.start()]
    search.advance(streams, [frames, frames])
    assert next(iter(by_labels(search.results(streams[0])))).count(6) >= 3
    assert by_labels(search.results(streams[1])).keys() == by_labels(search.decode([frames])[0]).keys()


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize("sentences", [SENTENCES, ["a"]], ids=["text", "one word"])
def test_a_built_lm_sums_to_one_and_reads_as_the_arpa_package_reads_it(tmp_path, order, sentences):
    path = built(tmp_path, order, sentences=sentences)
    ours, (theirs,) = NGram(path), arpa.loadf(path, encoding="utf-8")
    for sentence in ("a ab a b", "bab bab café it's", "ba z a"):
        history, total = ours.start, 0.0
        for word in (*sentence.split(), "</s>"):
            following = (math.exp(ours.score(history, unit)[0]) for unit in (*ours.vocabulary, "</s>", "<unk>"))
            assert sum(following) == pytest.approx(1, abs=1e-4)
            gain, history = ours.score(history, word)
            total += gain
        assert total == pytest.approx(theirs.log_s(sentence) * math.log(10), abs=1e-4)


def test_lower_orders_count_contexts_and_not_occurrences(tmp_path):
    model = NGram(built(tmp_path, 2, sentences=["san francisco"] * 9 + ["a cat", "my cat", "his cat"]))
    assert model.score(EMPTY, "cat") > model.score(EMPTY, "francisco")


def earned(arpa_model, words, over_words):
    """The rule for an LM's score, on the arpa package's probabilities. Each word is a list of the LM's units."""
    history, total = ["<s>"], 0.0
    for units in words:
        word_total = 0.0
        for unit in units:
            is_known = unit in arpa_model.vocabulary()
            history.append(unit if is_known else "<unk>")
            word_total += (arpa_model.log_p(tuple(history[-3:])) - arpa_model.log_p(history[-1])) * math.log(10)
            if over_words:
                word_total += 0.25 * (len(unit) + 1) if is_known else -math.inf
            elif is_known:
                word_total += 0.25 * len(unit)
        total += max(word_total, 0)
    return total


@pytest.mark.parametrize("text", ["AB, bab it's BA.", "a abababab ab", "b b b b ba café", "ab Z a"])
def test_a_word_earns_what_its_context_adds_and_never_loses(tmp_path, text):
    (theirs,) = arpa.loadf(path := built(tmp_path, 3), encoding="utf-8")
    with gzip.open(tmp_path / "upper.arpa.gz", "wt", encoding="utf-8") as file:
        file.write(re.sub(r"(?<=[\t ])[abic][^\s]*", lambda word: word[0].upper(), path.read_text("utf-8")))
    words = [[word] for word in re.sub("[,.]", "", text.lower()).split()]
    for scorer in (load_scorer(path, TOKENIZER), load_scorer(tmp_path / "upper.arpa.gz", TOKENIZER)):
        assert 0 < whole(scorer, text) == pytest.approx(earned(theirs, words, over_words=True))
        assert whole(scorer, text, heard=False) == pytest.approx(0) == whole(scorer, "")


def strictly_earned(arpa_model, units):
    history, total = ["<s>"], 0.0
    for unit in units:
        is_known = unit in arpa_model.vocabulary()
        history.append(unit if is_known else "<unk>")
        letters = len(unit.replace("\u2581", ""))
        log_prob = (arpa_model.log_p(tuple(history[-3:])) - arpa_model.log_p(history[-1]) / 2) * math.log(10)
        total += max(log_prob + 0.85 * letters if is_known else -math.inf, -5 - 0.5 * letters)
    return total


@pytest.mark.parametrize("over_pieces", [False, True])
def test_by_the_strict_rule_a_word_can_lose_whether_it_was_heard_or_not(tmp_path, over_pieces):
    (theirs,) = arpa.loadf(path := built(tmp_path, 3, TOKENIZER if over_pieces else None), encoding="utf-8")
    scorer = load_scorer(path, TOKENIZER, strict=True)
    for text in ("ab bab it's ba", "a abababab caf ab", "b b b b ba café"):
        units = [TOKENIZER.pieces[label] for label in TOKENIZER.encode([text])[0]] if over_pieces else text.split()
        assert whole(scorer, text, heard=False) == pytest.approx(strictly_earned(theirs, units), abs=1e-4)


def test_an_unfinished_word_is_scored_as_all_that_it_can_become(tmp_path):
    """The exact sum is the least. A listed word counts again at each of the two back-offs, which is the most."""
    (theirs,) = arpa.loadf(path := built(tmp_path, 3), encoding="utf-8")
    scorer = load_scorer(path, TOKENIZER, strict=True)
    for before, start in product(["a ab", "café it's", "b bab"], ["a", "ab", "abb", "b", "ba", "c", "it"]):
        state, total = scorer.start, 0.0
        for label in TOKENIZER.encode([f"{before} {start}"])[0]:
            gain, state = scorer.step(state, label, True)
            total += gain
        words = [word for word in WORDS if word.startswith(start)]
        exact = sum(theirs.p(f"{before} {word}") for word in words)
        advance = total - whole(scorer, before) - 0.85 * len(start) + math.log(sum(map(theirs.p, words))) / 2
        assert 0.999 < math.exp(advance) / exact < 3


@every_topology
@pytest.mark.parametrize("names", [["lm"], ["hotwords"], ["lm", "hotwords"]])
def test_scorers_that_answer_for_a_whole_beam_agree_with_one_label_at_a_time(tmp_path, topology, names):
    """The two streams share the LM, and each has its own hotwords."""
    lm, frames = load_scorer(built(tmp_path, 3), TOKENIZER), torch.randn(2, 24, 8)
    scorers = [{"lm": lm, "hotwords": Hotwords(listed, TOKENIZER)} for listed in (["a", "a b", "bab"], ["b", "ab"])]
    settings = {"ilm_weight": 0.3 * topology.hat, "length_bonus": 0.4}
    fusions = [Fusion({name: (own[name], 3.0) for name in names}, **settings) for own in scorers]
    search = BeamSearch(RandomModel(topology, TOKENIZER.size), 5, 2, Fusion(**settings))

    def results(chunk):
        streams = list(map(search.start, fusions))
        for chunks in frames.split(chunk, 1):
            search.advance(streams, list(chunks))
        return [by_labels(search.results(stream)) for stream in streams]

    at_once = results(chunk=5)
    for scorer in (lm, *(own["hotwords"] for own in scorers)):
        assert scorer.takes_arrays
        scorer.takes_arrays = False
    for found, expected in zip(at_once, results(chunk=24), strict=True):
        assert list(found) == list(expected)
        assert all(any(getattr(result.scores, name) for result in expected.values()) for name in names)
        for labels, result in expected.items():
            assert found[labels].scores == pytest.approx(result.scores, abs=1e-4)


def test_an_lm_over_pieces_pays_by_the_word_too_and_passes_over_punctuation_that_it_lacks(tmp_path):
    (theirs,) = arpa.loadf(path := built(tmp_path, 3, TOKENIZER), encoding="utf-8")
    scorer, text = load_scorer(path, TOKENIZER), "bab café abZ bbbab ab"
    words = [[TOKENIZER.pieces[label] for label in labels] for labels in TOKENIZER.encode(text.split())]
    assert 0 < whole(scorer, text) == pytest.approx(earned(theirs, words, over_words=False))
    assert whole(scorer, "bab, ab.") == pytest.approx(whole(scorer, "bab ab"))
    assert whole(scorer, text, heard=False) == 0
    with pytest.raises(asr.InputError, match="pieces of another tokenizer"):
        load_scorer(path, Tokenizer.train(["xyz"], "char", 9))


def test_text_in_capitals_gives_a_cased_model_an_lm_in_lower_case(tmp_path):
    expected = built(tmp_path, 2, TOKENIZER).read_bytes()
    assert built(tmp_path, 2, TOKENIZER, [text.upper() for text in SENTENCES]).read_bytes() == expected


def test_scorers_spell_characters_that_come_as_bytes(tmp_path):
    tokenizer = foreign(["a ab abb b ba bab it's caf"], vocab_size=300, byte_fallback=True)
    assert whole(Hotwords(["Café", "音 a"], tokenizer), "ab café 音 a cafè", tokenizer) == 7
    path = built(tmp_path, 3, sentences=["ab café", "a b"] * 9)
    expected = whole(load_scorer(path, TOKENIZER), "ab café")
    scorer = load_scorer(path, tokenizer)
    assert whole(scorer, "ab cafè", tokenizer) < whole(scorer, "ab café", tokenizer) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: text.index("\\2-grams")], "announces"),
        (lambda text: text.replace("\t", "x\t", 1), "line 6: not a log-probability"),
        (lambda text: text.replace("ngram 2=", "ngram 2=9999999"), "limit"),
        (lambda text: text.replace("-99.000000", "nan"), "line 6: not a log-probability"),
        (lambda text: "plain text\n", "not an ARPA file; `asr lm`"),
    ],
)
def test_a_bad_lm_is_named(tmp_path, change, message):
    path = built(tmp_path, 2)
    path.write_text(change(path.read_text("utf-8")), "utf-8")
    with pytest.raises(asr.InputError, match=f"lm.arpa.*{message}"):
        NGram(path)


def test_a_no_break_space_is_part_of_an_arpa_word(tmp_path):
    path = built(tmp_path, 2)
    model = NGram(path)
    expected = model.score(model.start, "bab")[0]
    path.write_text(path.read_text("utf-8").replace("bab", "10\u00a0000"), "utf-8")
    assert NGram(path).score(model.start, "10\u00a0000")[0] == expected


def test_sentence_marks_in_the_text_are_not_words(tmp_path):
    expected = built(tmp_path, 3).read_bytes()
    assert built(tmp_path, 3, sentences=[f"<s> {text} </s>" for text in SENTENCES]).read_bytes() == expected


def test_building_an_lm_takes_under_100_bytes_for_each_byte_of_text(tmp_path):
    words = [f"w{index}" for index in range(3000)]
    sentences = [" ".join(RNG.choices(words, k=20)) for _ in range(5000)]
    tracemalloc.start()
    built(tmp_path, 5, sentences=sentences)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * (tmp_path / "text.txt").stat().st_size


def test_a_hotword_is_paid_once_and_a_partial_match_is_withdrawn():
    scorer = Hotwords(["bab", "Ab ba"], TOKENIZER)
    paid = [whole(scorer, text) for text in ("bab", "a bab, bab.", "ba", "babb", "abab", "AB BA", "ab b", "ab ab ba")]
    assert paid == [3, 6, 0, 0, 0, 5, 0, 5]


def test_hotwords_earn_the_characters_that_whole_matches_cover():
    for _ in range(300):
        phrases = [" ".join(RNG.choices(WORDS[:4], k=RNG.randint(1, 3))) for _ in range(4)]
        text = " ".join(RNG.choices(WORDS[:5], k=8))
        starts = [
            (at, phrase) for phrase in phrases for at in range(len(text)) if f" {text} "[at:].startswith(f" {phrase} ")
        ]
        covered = {at + index for at, phrase in starts for index in range(len(phrase))}
        assert whole(Hotwords(phrases, TOKENIZER), text) == len(covered), (phrases, text)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffab ba\r\n\r\ncafé\r\n",
        'Our names\n\nHotwords;\n"ab ba";\n;\ncafe\u0301;\n',
        "sep=;\n# Exported: 2021-11-25\n\nhotwords\nab ba\ncafé\n",
        "AB  BA, café",
        "ab-ba\tcafé",
    ],
)
def test_hotword_files_as_people_save_them(tmp_path, saved):
    (tmp_path / "list.txt").write_bytes(saved.encode())
    assert Hotwords(read_hotwords(tmp_path / "list.txt"), TOKENIZER).phrases == {"ab ba", "café"}


def test_silence_has_no_words_and_an_lm_at_weight_0_changes_nothing(tmp_path, trained, asr_command):
    (tmp_path / "text.txt").write_text("do do do\n" * 9)
    asr_command("lm", tmp_path / "text.txt", tmp_path / "do, only.arpa", "--model", trained)
    clips, beam = [speak("RE MI"), np.r_[speak(""), np.zeros(32_000)]], ["decoder=modified_beam", "nbest=3"]
    with_lm = [*beam, f"decoder.lm={tmp_path / 'do, only.arpa'}"]
    found = asr.load(trained, beam).transcribe(clips)
    assert [result.text for result in found] == ["RE MI", ""]
    assert asr.load(trained, [*with_lm, "decoder.lm_weight=0"]).transcribe(clips) == found
    (tmp_path / "text.txt").write_text("re mi\n" * 9)
    asr_command("lm", tmp_path / "text.txt", tmp_path / "do, only.arpa", "--model", trained)
    speech, silence = asr.load(trained, [*with_lm, "decoder.lm_weight=2"]).transcribe(clips)
    assert speech.scores.lm > 0 and silence.text == ""


def test_hotwords_reach_the_search_from_a_file_and_from_python(tmp_path, trained, asr_command):
    soundfile.write(tmp_path / "a.wav", speak("RE MI"), 16_000)
    recognizer = asr.load(trained, ["decoder=beam", "decoder.hotword_weight=0.25", "nbest=3"])
    (result,) = recognizer.transcribe(tmp_path / "a.wav", hotwords=["mi"])
    assert result.scores.hotwords == 0.5 and "log-sum" in result.merge and result.nbest[0].text == "RE MI"
    assert len({other.text for other in result.nbest}) == len(result.nbest) > 1
    listed = recognizer.transcribe_each([tmp_path / "a.wav"] * 2, [["fa"], ["re mi"]])
    assert [result.scores.hotwords for result in listed] == [0, 1.25]

    def command(content, *more, status=0):
        (tmp_path / "list.txt").write_text(content)
        settings = f"decoder.hotwords={tmp_path / 'list.txt'}", *more
        printed = asr_command("transcribe", trained, tmp_path / "a.wav", "--format", "json", *settings, status=status)
        return printed.out + printed.err

    assert '"hotwords": 2.0' in command("Mi\n", "decoder=beam", "decoder.hotword_weight=1")
    assert "add decoder=modified_beam" in command("Mi\n", status=1)
    assert "list.txt: the model cannot write the 'l' of the hotword 'la'" in command("la\n", "decoder=beam", status=1)
    assert "line 2: a phrase takes no weight" in command("do\nmi :2.5\n", "decoder=beam", status=1)
    assert "add decoder.lm=FILE" in command("do", "decoder=lm_beam", status=1)
    assert "HAT" in command("do", "decoder=beam", "decoder.ilm_weight=0.1", status=1)
