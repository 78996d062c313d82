import json

import pytest
from folders import ROOT

from asr.scoring import score
from asr.scoring.normalisers import NORMALISERS
from asr.scoring.results import results_table

PUBLISHED = ROOT.parent / "shared/data/scoring"


@pytest.fixture
def score_files(tmp_path, asr_command):
    def call(reference, hypothesis, status=0):
        (tmp_path / "ref.txt").write_bytes(reference if isinstance(reference, bytes) else reference.encode())
        (tmp_path / "hyp.txt").write_bytes(hypothesis.encode())
        printed = asr_command("score", tmp_path / "ref.txt", tmp_path / "hyp.txt", "--json", status=status)
        return printed.err if status else json.loads(printed.out)

    return call


def test_errors_are_pooled_over_words():
    long = " ".join(f"w{i}" for i in range(99))
    assert score({"a": "yes", "b": long}, {"a": "no", "b": long}).wer == 1


def test_an_empty_reference_counts_insertions():
    result = score({"a": "", "b": "one two"}, {"a": "oh no", "b": "one two"})
    assert (result.insertions, result.errors, result.words) == (2, 2, 2)
    assert score({"a": ""}, {"a": "oh"}).insertions == 1


def test_punctuation_is_no_error_unless_it_changes_a_word():
    assert score({"a": "WELL KNOWN IT'S 3.5 %"}, {"a": '"Well-known," it\u2019s 3.5 %.'}).errors == 0
    assert score({"a": "it's 3.5 %"}, {"a": "its 35"}).errors == 3


def test_each_kind_of_error_is_counted(score_files):
    result = score_files("a one two three\nb four five\nc six\n", "c\nb four five five\na one too three\n")
    counts = {"substitutions": 1, "deletions": 1, "insertions": 1}
    assert result.items() >= {"wer": 50, "errors": 3, "words": 6, "utterances": 3, **counts}.items()
    assert result["cer"] == pytest.approx(100 * 9 / 25) and result["normaliser"] == "plain"


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffa\tcafé au lait\r\nb\tnon\r\n",
        "\n a   CAFÉ  au\u00a0lait \n\t\n\nb non",
        'Results, week 3\n\n"ID";"Text";\n"a";"café au lait";\n;;\n"b";"non";\n',
        "a,café au lait\nb,non\n",
        'Text,Speaker,ID\n"café\nau lait",x,a\nnon,y,b\n',
        "id text\na café au lait\nb non\n",
        "utt_id\tText\nb\tnon\na\tcafe\u0301 au lait\n",
    ],
)
def test_files_as_people_save_them(score_files, saved):
    result = score_files(saved, "a café au lit\nb non\n")
    assert (result["errors"], result["words"], result["utterances"]) == (1, 4, 2)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "message"),
    [
        ("a x\nb y\n", "a x\n", "hyp.txt: no hypothesis for b"),
        ("one two\nthree\n", "one two\n", "ref.txt has 2 texts and"),
        ("x (u1)\ny (u2)\nz\n", "x (u1)\n", "line 3: it does not end in an (id)"),
        ("{ x / y (u1)\n", "x (u1)\n", "utterance u1: a '{' is never closed"),
        ("id,ref,hyp\na,x,y\n", "a x\n", "has ref and hyp; keep one"),
        ("id,text\na,x, y\n", "a x\n", "line 2: it has 3 cells under 2 headers"),
        ("u1 x\n", "u1 x\nu3 z\n", "no reference for u3"),
        ("u1 x\n\nu1 y\n", "u1 x\n", "ref.txt, line 3: id 'u1' appears twice"),
        ("a\tx\t0.9\n", "a x\n", "ref.txt, line 1: 3 columns"),
        ("", "", "no utterances"),
        ("a x\n".encode("utf-16"), "a x\n", "ref.txt is not UTF-8"),
    ],
)
def test_bad_files_are_named(score_files, reference, hypothesis, message):
    assert message in score_files(reference, hypothesis, status=1)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "errors"),
    [
        ("it is -5", "it is 5", 1),
        ("it is \u22125", "it is -5.", 0),
        (".5 or -.5", "5 or .5", 2),
        ("covid-19 - 5 cases...5", "covid 19 5 cases 5", 0),
        ("\u2018hello\u2019", "hello", 0),
        ("he said, 'it's late, isn't it?'", "he said it's late isn't it", 0),
        ("the dogs' bone", "the dogs bone", 1),
        ("hy\u00adphen", "hyphen", 0),
    ],
)
def test_a_sign_counts_and_quotation_marks_do_not(reference, hypothesis, errors):
    assert score({"a": reference}, {"a": hypothesis}).errors == errors


def test_chinese_is_scored_by_character_without_its_punctuation():
    result = score({"a": "你好\uff0c世界。"}, {"a": "你 好世届"})
    assert result.as_dict()["cer"] == result.wer == 25 and str(result).startswith("CER 25.00")
    entry = result.as_dict() | dict.fromkeys(["rtfx", "cached_clips", "partial", "step", "overlap"], 0)
    assert results_table({"test": entry}).startswith("| Split | CER %")


@pytest.mark.parametrize(
    ("reference", "hypothesis", "errors", "words"),
    [
        ("hello world\ngood day to you\n", "hello word\ngood day to you", 1, 6),
        ("Hello, world.\nthe end\nthe start\n", "yellow world\n\nthe start\n", 3, 6),
        ("one two\n\nthree four\n", "one two\nthree for\n\n\n\n", 1, 4),
        ("yes\nno\n", "no\nyes\n", 2, 2),
        ("-5 degrees\n", "5 degrees\n", 1, 2),
        ("u1\tone two\nu2\tthree\n", "one too\nthree\n", 1, 3),
        ("ann one two\nbob three\n", "bob three\nann one too\n", 1, 3),
        (";; sclite\nshe had (cmh_sa01)\nyour suit (cmh_sa02)\n", "(CMH_SA02)\nshe had (cmh_sa01)\n", 2, 4),
        ("she had (a)\n", "a\tshe has\n", 1, 2),
        ("u1 yes (laughs)\n", "u1 yes\n", 1, 2),
        ("i've { um / uh / @ } gone (u1)\n{ a b / { c / @ } } d (u2)\n", "i've uh gone (u1)\nd (u2)\n", 0, 4),
    ],
)
def test_lines_are_paired_by_their_ids_or_else_in_order(score_files, reference, hypothesis, errors, words):
    result = score_files(reference, hypothesis)
    assert (result["errors"], result["words"]) == (errors, words)


def test_the_user_can_say_that_plain_words_are_ids(tmp_path, asr_command):
    (tmp_path / "a.txt").write_text("ann one two\nbob three\n")
    files = tmp_path / "a.txt", tmp_path / "a.txt"
    assert "paired line by line" in asr_command("score", *files).err
    assert "in 3 words" in asr_command("score", *files, "--pair", "id").out


@pytest.mark.skipif(not PUBLISHED.exists(), reason="needs the published recognition output")
def test_a_published_score(asr_command):
    files = (PUBLISHED / f"test-clean.{side}.tsv" for side in ("ref", "hyp"))
    result = json.loads(asr_command("score", *files, "--json").out)
    assert (result["errors"], result["words"], result["utterances"]) == (1921, 52576, 2620)


@pytest.mark.parametrize(
    "text", ["I cannot, I'd say, pay $4 0 5", "o lord, Main St. at one, two and three", "She's got the 1st of O'Neil's"]
)
def test_the_whisper_normaliser_is_the_one_that_transformers_has(text):
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    assert NORMALISERS["whisper"](text).split() == EnglishTextNormalizer({})(text).split()
