import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from talks import talk
from tones import speak

import asr
from asr.core.records import Word
from asr.inference.alignment import align, align_hearing
from asr.inference.alignment.anchors import Gap, find_gaps
from asr.inference.alignment.comparison import Comparison, say_the_same
from asr.inference.alignment.lattices import Lattices, Stretch
from asr.inference.formats.reading import read_transcript
from asr.losses import Objective, transducer_loss

TOYS = Path(__file__).parents[1] / "toys"


def prose(rng, count):
    """Words whose frequencies fall off as a language's do."""
    return [f"w{rank}" for rank in rng.zipf(1.3, count)]


@pytest.mark.parametrize("seed", range(5))
def test_gaps_are_the_planted_ones_even_in_a_text_far_longer_than_the_speech(seed):
    rng = np.random.default_rng(seed)
    first, second, third = (prose(rng, 300) for _ in range(3))
    text = prose(rng, 5000) + first + prose(rng, 40) + second + third + prose(rng, 5000)
    heard = first + second + prose(rng, 30) + third
    heard[100] = "misheard"
    gaps = find_gaps(text, heard)
    assert [(len(gap.text), len(gap.heard)) for gap in gaps] == [(5000, 0), (1, 1), (40, 0), (0, 30), (5000, 0)]
    assert gaps[1] == Gap(range(5100, 5101), range(100, 101))


@pytest.mark.parametrize("seed", range(20))
def test_all_between_the_gaps_agrees(seed):
    rng = np.random.default_rng(seed)
    text = prose(rng, rng.integers(60))
    heard = [new for word in text for new in ([word], [], prose(rng, 2))[rng.choice(3, p=[0.8, 0.1, 0.1])]]
    gaps = Comparison(" ".join(text), [Word(word, i, i + rng.random(), 1) for i, word in enumerate(heard)]).gaps()
    for gap in reversed(gaps):
        del text[gap.text.start : gap.text.stop], heard[gap.heard.start : gap.heard.stop]
    assert text == heard


def test_common_words_do_not_tie_unrelated_passages_together():
    start, end = ["it", "was", "a", "dark", "night"], ["and", "so", "they", "went", "home"]
    text = ["nobody", "ever", "saw", "one", "of", "the", "old", "sailors", "near", "that", "harbour"]
    heard = ["please", "switch", "off", "all", "of", "the", "phones", "in", "your", "bags", "now"]
    assert find_gaps(start + text + end, start + heard + end) == [Gap(range(5, 16), range(5, 16))]


def test_an_extra_sentence_is_found_whole_though_it_begins_like_the_next():
    heard = [Word(word, index, index + 1, 1) for index, word in enumerate(["we", "left", "the", "end", "came"])]
    comparison = Comparison("We left. The dog barked. The end came.", heard)
    assert [comparison.text_of(gap) for gap in comparison.gaps()] == ["The dog barked."]


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("25", "twenty five", True),
        ("in 1984,", "IN NINETEEN EIGHTY FOUR", True),
        ("Mr.", "mister", True),
        ("to-day", "today", True),
        ("26", "twenty five", False),
        ("", "um", False),
    ],
)
def test_what_is_only_spelt_differently(one, other, expected):
    assert say_the_same(one, other) == expected


@pytest.mark.parametrize("toy", ["rnnt", "tdt"])
@torch.inference_mode()
def test_a_batch_of_stretches_scores_as_the_loss_does_on_each(toy):
    recognizer = asr.load(TOYS / toy)
    network = recognizer.network
    (frames,) = recognizer.encoder([speak("DO RE MI FA")])
    stretches = [Stretch(frames, [3, 5, 2]), Stretch(frames[2:7], [4], [1, 6]), Stretch(frames[:4], [], [2])]
    expected = []
    for own in stretches:
        outputs = network.predictor(torch.tensor([[*own.history, *own.labels]]))[0, len(own.history) :]
        logits = network.join(own.frames[:, None], network.joint.predictor_projection(outputs)[None])[None]
        lengths = torch.tensor([len(own.frames)]), torch.tensor([len(own.labels)])
        labels = torch.tensor([own.labels], dtype=torch.int64)
        expected.append(-float(transducer_loss(logits, labels, *lengths, Objective(network.topology))))
    assert Lattices(network, stretches).log_likelihoods() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("toy", ["rnnt", "tdt"])
def test_faults_of_a_transcript_are_marked_and_the_rest_keeps_its_times(tmp_path, asr_command, toy):
    spoken = talk(30)
    lines = list(spoken.sentences)
    lines[20:21] = []
    lines[10:10] = ["This line was never spoken at all."]
    (tmp_path / "a.txt").write_text("\n".join(["Chapter 1", *lines]))
    soundfile.write(tmp_path / "a.wav", spoken.samples, 16_000)
    printed = asr_command("align", TOYS / toy, tmp_path / "a.wav", tmp_path / "a.txt", "--format", "json")
    result = json.loads(printed.out)
    assert [(own["kind"], own["text"], own["heard"]) for own in result["mismatches"]] == [
        ("unspoken", "Chapter 1", ""),
        ("unspoken", "This line was never spoken at all.", ""),
        ("untranscribed", "", spoken.sentences[20]),
    ]
    assert "2 unspoken, 1 untranscribed" in printed.err
    places = [index for index in range(30) if index != 20 for _ in range(5)]
    assert [word["word"] for word in result["words"]] == " ".join(spoken.sentences[:20] + spoken.sentences[21:]).split()
    for word, place in zip(result["words"], places, strict=True):
        assert spoken.starts[place] - 0.3 <= word["start"] <= spoken.ends[place]


def test_a_number_that_the_model_cannot_write_takes_the_time_of_what_was_heard_there():
    recognizer = asr.load(TOYS / "rnnt")
    heard = recognizer.transcribe(speak("DO RE MI FA"))[0].words
    result = align(recognizer, speak("DO RE MI FA"), "DO 42 FA")
    number = result.transcript.words[1]
    assert (number.word, number.start, number.end, number.confidence) == ("42", heard[1].start, heard[2].end, 0)
    assert [(own.kind, own.heard_text) for own in result.mismatches] == [("different", "RE MI")]


@pytest.mark.parametrize("toy", ["rnnt", "tdt"])
def test_a_word_that_the_search_missed_is_found_on_the_frames(toy):
    recognizer = asr.load(TOYS / toy)
    spoken = talk(3)
    (hearing,) = recognizer.hear([spoken.samples], for_alignment=True)
    expected = [(word.word, pytest.approx(word.start, abs=0.09)) for word in hearing.words]
    window = hearing.windows[1]
    hearing.windows[1] = window._replace(words=window.words[:2] + window.words[3:])
    result = align_hearing(recognizer, hearing, " ".join(spoken.sentences))
    assert not result.mismatches and [(word.word, word.start) for word in result.transcript.words] == expected


def test_a_wrong_word_is_marked_unless_the_text_is_exact():
    recognizer = asr.load(TOYS / "rnnt")
    (hearing,) = recognizer.hear([speak("DO RE MI FA")], for_alignment=True)
    text = "DO RE DO RE DO FA"
    assert [own.kind for own in align_hearing(recognizer, hearing, text).mismatches] == ["different"]
    exact = align_hearing(recognizer, hearing, text, is_exact=True)
    assert not exact.mismatches and [word.word for word in exact.transcript.words] == text.split()


def test_the_joint_runs_only_where_the_text_differs(monkeypatch):
    recognizer = asr.load(TOYS / "rnnt")
    join = recognizer.network.join
    counts = []
    for size in (10, 40):
        spoken = talk(size)
        (hearing,) = recognizer.hear([spoken.samples], for_alignment=True)
        words = " ".join(spoken.sentences).split()
        del words[22]
        rows = []
        with monkeypatch.context() as patch:
            patch.setattr(recognizer.network, "join", lambda a, b, rows=rows: rows.append(len(a)) or join(a, b))
            align_hearing(recognizer, hearing, " ".join(words))
        counts.append(sum(rows))
    assert 0 < counts[1] < 2 * counts[0] < 4000


SRT = "1\n00:00:01,000 --> 00:00:02,000\n<i>DO</i> RE &amp;\n{\\an8}MI\n\n2\n00:00:03,000 --> 00:00:04,000\n1984\n"
VTT = (
    "WEBVTT\nKind: captions\n\nNOTE by someone\n\nfirst\n"
    "00:01.000 --> 00:02.000 align:start\n<v Ann>DO RE &amp;\nMI\n\n"
    "00:03.000 --> 00:04.000\nMI\n<00:00:03.500><c>1984</c>\n"
)


@pytest.mark.parametrize("text", [SRT, VTT], ids=["srt", "vtt"])
@pytest.mark.parametrize(
    "form", [str, lambda text: "\ufeff\r\n" + text.replace("\n", "\r\n")], ids=["plain", "windows"]
)
def test_subtitles_are_read_as_their_words(tmp_path, text, form):
    (tmp_path / "a.txt").write_bytes(form(text).encode())
    assert read_transcript(tmp_path / "a.txt").split() == ["DO", "RE", "&", "MI", "1984"]
