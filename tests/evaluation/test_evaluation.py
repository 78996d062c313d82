import itertools
import json
import os
import shutil
import subprocess

import jiwer
import numpy as np
import pytest
import soundfile
from tones import speak

from asr import InputError
from asr.core.records import Transcript, Word
from asr.data.corpus import Corpus
from asr.evaluation import provenance
from asr.inference.formats import FORMATS
from asr.scoring import compare, read_transcripts, score
from asr.scoring.delay import emission_delay, read_ctm
from asr.scoring.transcripts import write_transcripts

REFERENCES = {f"s{i % 3}-{i}": "one two three four five" for i in range(2000)}


def system(wrong):
    return score(
        REFERENCES,
        {
            key: text.replace("two", "to") if bad else text
            for (key, text), bad in zip(REFERENCES.items(), wrong, strict=True)
        },
    )


def test_the_normalisers_differ_and_are_recorded():
    texts = {"a": "MISTER SMITH'S COLOUR IS TWENTY TWO"}, {"a": "Mr. Smith's color is 22."}
    results = [score(*texts, name).as_dict() for name in ("whisper", "plain", "none")]
    assert [(r["normaliser"], r["errors"]) for r in results] == [("whisper", 0), ("plain", 4), ("none", 6)]


def test_cer_is_jiwers_and_the_interval_is_the_binomial_one():
    wrong = np.random.default_rng(0).random(2000) < 0.3
    result, share = system(wrong).as_dict(), wrong.mean()
    half = 1.96 * (share * (1 - share) / 2000) ** 0.5
    assert result["wer_interval"] == pytest.approx([20 * (share - half), 20 * (share + half)], abs=0.04)
    assert result["cer"] == pytest.approx(100 * share * jiwer.cer("one two three four five", "one to three four five"))


def test_pairing_finds_a_difference_that_overlapping_intervals_hide():
    rng = np.random.default_rng(0)
    wrong = rng.random(2000) < 0.3
    a, better, shuffled = system(wrong), system(wrong & (np.arange(2000) > 60)), system(rng.permutation(wrong))
    assert better.as_dict()["wer_interval"][1] > a.wer
    assert compare(a, better)["p"] < 0.01 and compare(a, better)["interval"][1] < 0
    assert compare(a, shuffled)["p"] > 0.5 and compare(a, a)["p"] == 1
    with pytest.raises(InputError, match="cannot be paired"):
        compare(a, score({"a": "x"}, {"a": "x"}))


def test_two_runs_are_compared_under_one_normaliser(tmp_path, run, data, asr_command):
    printed = asr_command("decode", run, data, "--out", tmp_path / "a", "--splits", "test-clean")
    assert "9 utterances, where the whole split has 2,620" in printed.err
    assert "the whole split has 2,620" in (tmp_path / "a/test-clean.html").read_text()
    settings = "decoder=beam", "decoder.length_bonus=-99", "nbest=2", "--normaliser", "none"
    asr_command("decode", run, data, "--out", tmp_path / "b", *settings)
    first = json.loads((tmp_path / "b/test-clean.hyp.jsonl").read_text().splitlines()[0])
    assert first["scores"]["total"] == first["nbest"][0]["scores"]["model"] and "log-sum" in first["merge"]
    assert "give --normaliser" in asr_command("compare", tmp_path / "a", tmp_path / "b", status=1).err
    assert "A is better" in asr_command("compare", tmp_path / "a", tmp_path / "b", "--normaliser", "plain").out


def test_overlap_with_training_data_is_marked_in_every_result(tmp_path, monkeypatch, run, data, asr_command):
    monkeypatch.chdir(tmp_path)
    shutil.copy(Corpus(data).read("train-clean-5")[0].audio, "copy.flac")
    soundfile.write("own.wav", speak("DO RE"), 16_000)
    rows = "audio,text,split\ncopy.flac,DO,test\nown.wav,DO RE,dev\nown.wav,DO RE,calls\n"
    (tmp_path / "t.csv").write_text(rows)
    asr_command("prepare", "table", "t.csv", "data")
    table = asr_command("decode", run, "data", "--splits", "dev,test", "--out", "a").out
    entries = json.loads((tmp_path / "a/results.json").read_text())["splits"]
    assert "1 also in calls" in entries["dev"]["overlap"]
    warning = entries["test"]["overlap"]
    assert f"1 also in train-clean-5 of {data} (such as copy = 1-7-0000)" in warning
    for shown in (
        table,
        (tmp_path / "a/test.html").read_text(),
        asr_command("compare", "a", "a").out,
        asr_command("score", "a/test.ref.tsv", "a/test.hyp.tsv").out,
    ):
        assert warning in shown
    assert "overlap" not in asr_command("decode", run, data, "--splits", "test-other", "--out", "b").out
    assert "itself training" in provenance.overlap_with_training(run, Corpus(data), "train-clean-5")


def test_a_run_in_training_gives_one_named_checkpoint_though_it_moves_on(tmp_path, run, data, asr_command, monkeypatch):
    folder = tmp_path / "run/checkpoints"
    folder.mkdir(parents=True)
    shutil.copy(run / "checkpoints/best.ckpt", folder / "step-000000010.ckpt")
    (folder / "step-000000030.ckpt").write_text("damaged")
    open_recognizer = provenance.open_recognizer

    def overtaken(path, *arguments):
        if path.name == "step-000000010.ckpt":
            path.rename(folder / "step-000000020.ckpt")
        return open_recognizer(path, *arguments)

    monkeypatch.setattr(provenance, "open_recognizer", overtaken)
    printed = asr_command("decode", tmp_path / "run", data, "--splits", "test-other", "--out", tmp_path / "out").out
    entry = json.loads((tmp_path / "out/results.json").read_text())["splits"]["test-other"]
    assert (entry["checkpoint"], entry["step"]) == (str(folder / "step-000000020.ckpt"), 20) and "at step 20" in printed


def test_delay_counts_only_correct_words(tmp_path):
    (tmp_path / "a.ctm").write_text(
        ";; times\nu 1 1.0 0.5 two\nu 1 0.0 0.5 One,\nu A 2 0.5 three 0.9\n\nv 1 0 1 four\n"
    )
    words = {"u": [("ONE", 0.6), ("oh", 1.0), ("to", 1.9), ("three.", 2.8)], "v": [("for", 9.0)]}
    written = {key: [Word(word, 0, 0, 1, time) for word, time in row] for key, row in words.items()}
    assert emission_delay(read_ctm(tmp_path / "a.ctm", "uv"), written) == {
        "per_word": {"mean": 200, "median": 200, "p90": 280, "words": 2},
        "last_word": {"mean": 300, "median": 300, "p90": 300, "words": 1},
    }
    with pytest.raises(InputError, match=r"a\.ctm has no words for w"):
        read_ctm(tmp_path / "a.ctm", "uw")


def test_transcripts_stay_text_in_a_table(tmp_path):
    texts = {"a": "=SUM(A1)", "@b": '"Well," he said', "c d": "", "e,f": "-1, x"}
    write_transcripts(tmp_path / "a.tsv", texts)
    cells = (tmp_path / "a.tsv").read_text().replace("\n", "\t").split("\t")
    assert not any(cell.startswith(("=", "@", "-")) for cell in cells) and read_transcripts(tmp_path / "a.tsv") == texts


@pytest.fixture
def page(tmp_path, asr_command):
    (tmp_path / "ref.txt").write_text("ann-1 the cat sat\nann-2 the cat\nbob-1 fine\n<b>-1 x\n")
    (tmp_path / "hyp.txt").write_text(
        "ann-1 the bat\nann-2 the bat\nbob-1 fine\n<b>-1 <script>document.title=7</script>\n"
    )
    asr_command(
        "score", tmp_path / "ref.txt", tmp_path / "hyp.txt", "--report", tmp_path / "a.html", "--normaliser", "none"
    )
    return tmp_path / "a.html"


def test_the_report_holds_errors_confusions_and_speakers_as_text(page):
    text = page.read_text()
    assert "<td>cat \u2192 bat<td>2" in text and "<td>ann<td>2<td>5<td>3<td>60.00" in text
    assert "the <del>cat</del><ins>bat</ins>" in text and "&lt;script&gt;" in text
    assert text.count("<script>") == 1 and "<b>-1" not in text and "src=" not in text and "href=" not in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_filters_in_a_browser(tmp_path, page):
    typing = """<script>const box = document.querySelector("input"); box.value = "SAT";
        box.dispatchEvent(new Event("input"))</script>"""
    page.write_text(page.read_text() + typing)
    quiet = ["--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
    flags = ["--headless", *quiet, f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    shown = subprocess.run(
        ["chromium", *flags, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=90
    )
    assert shown.stdout.count("<article>") == 1 and shown.stdout.count("<article hidden") == 2
    assert "<title>hyp.txt</title>" in shown.stdout


def test_subtitles_keep_a_transcript_as_text():
    words = tuple(Word(word, 0.0, 1.0, 1.0, 1.0) for word in ("<i>R&D", "-->", "&lt;"))
    srt, vtt = (FORMATS[kind]("a.wav", Transcript("", words, 1.0)).split("\n")[-3] for kind in ("srt", "vtt"))
    assert (srt, vtt) == ("&lt;i&gt;R&D --&gt; &amp;lt;", "&lt;i&gt;R&amp;D --&gt; &amp;lt;")


def cues_of(words):
    """(start, end, lines) of each cue in the WebVTT file."""
    blocks = FORMATS["vtt"]("a.wav", Transcript("", tuple(words), 1.0)).strip().split("\n\n")[1:]
    return [
        (*(np.dot([3600, 60, 1], list(map(float, clock.split(":")))) for clock in span.split(" --> ")), lines)
        for span, *lines in map(str.splitlines, blocks)
    ]


def test_subtitles_end_with_a_sentence_or_else_a_clause():
    text = (
        "He had never been father, lover, husband, friend. The heart of that old man, Mr. J. Valjean, was full of "
        "a vague and very far off memory of his sister."
    )
    words = [Word(word, 0.3 * index, 0.3 * index + 0.25, 1.0, 1.0) for index, word in enumerate(text.split())]
    assert [lines for *_, lines in cues_of(words)] == [
        ["He had never been father,", "lover, husband, friend."],
        ["The heart of that old man,"],
        ["Mr. J. Valjean, was full of a vague", "and very far off memory of his sister."],
    ]


@pytest.mark.parametrize("seed", range(5))
def test_subtitles_hold_every_word_in_order_and_within_their_limits(seed):
    rng, words, now = np.random.default_rng(seed), [], 0.0
    for _ in range(400):
        text = "w" * rng.integers(1, 20) + rng.choice(["", "", "", "", ",", "."])
        start = now + rng.choice([0, 0.1, 0.9, 1.5], p=[0.5, 0.3, 0.15, 0.05])
        words.append(Word(text, start, now := start + rng.uniform(0.05, 0.8), 1.0, 1.0))
    cues = cues_of(words)
    assert [word for *_, lines in cues for word in " ".join(lines).split()] == [word.word for word in words]
    assert all(
        0 < end - start <= 7.001 and len(lines) <= 2 and max(map(len, lines)) <= 42 for start, end, lines in cues
    )
    assert all(before[1] <= after[0] for before, after in itertools.pairwise(cues))
