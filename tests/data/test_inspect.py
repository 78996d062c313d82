import base64
import html
import io
import json
import re

import numpy as np
import pytest
import soundfile
import torch
import torchaudio
from folders import TESTS
from tones import speak, untrained

import asr
from asr.audio.reading import read_utterance
from asr.core.records import Utterance
from asr.data import index
from asr.data.corpus import Corpus
from asr.data.prepare import prepare
from asr.data.sources import Source
from asr.data.survey import survey
from asr.evaluation import transcript_losses
from asr.evaluation.transcript_losses import Judge
from asr.inference import Recognizer
from asr.settings.compose import compose, plain

WRONG = {3: "FA FA DO", 10: "DO"}  # swapped and cut


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("inspect")
    rng = np.random.default_rng(0)
    utterances = []
    for number in range(20):
        text = "DO RE MI" if number in WRONG else " ".join(rng.choice(["DO", "RE", "MI", "FA"], rng.integers(2, 6)))
        soundfile.write(root / f"{number}.wav", speak(text, seed=number), 16_000)
        utterances.append(Utterance(f"u{number}", str(root / f"{number}.wav"), WRONG.get(number, text), speaker="ann"))
    utterances[-1] = utterances[-1]._replace(id="<b>", text="<i>é" + " DO" * 4000, speaker="<u>")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("asr.data.merging.BATCH_ROWS", 7)
        patch.setattr(index, "BATCH_ROWS", 7)
        prepare("table", Source({"train": utterances}, labelled_by="teacher"), root / "data")
    return root / "data"


def test_a_survey_counts_what_a_plain_loop_counts(folder):
    utterances = Corpus(folder).read("train")
    found = survey(Corpus(folder).index("train"))
    assert found.seconds_by_speaker["ann"] == pytest.approx(sum(each.duration for each in utterances[:-1]))
    assert found.characters["R"] == sum(each.text.count("R") for each in utterances) and found.first_use["é"] == 19
    assert found.lengths[1] == sum(1 <= each.duration < 2 for each in utterances) and found.paces[-1] == 1
    assert found.extremes["slowest"] == sorted(utterances, key=lambda each: len(each.text) / each.duration)[:3]


def test_the_page_plays_the_oddest_and_keeps_text_as_text(tmp_path, folder, asr_command):
    asr_command("inspect", folder, "--out", tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text()
    assert "model-labelled by teacher" in page and "U+00E9 LATIN SMALL LETTER E WITH ACUTE" in page
    assert html.escape("Fastest: <b>, speaker <u>") in page and "<i>é" not in page
    sound = re.search(r"Slowest: u10,.*?base64,([^\"]+)", page, re.DOTALL)[1]
    played = soundfile.read(io.BytesIO(base64.b64decode(sound)))[0]
    assert np.corrcoef(played, speak("DO RE MI", seed=10))[0, 1] > 0.95
    (tmp_path / "a.html").write_text("mine")
    assert "has been changed" in asr_command("inspect", folder, "--out", tmp_path / "a.html", status=1).err
    assert "need a MODEL" in asr_command("inspect", folder, "--limit", "5", status=1).err


@pytest.mark.parametrize("model", ["rnnt", "tdt"])
def test_a_model_ranks_the_wrong_transcripts_first(tmp_path, folder, asr_command, model):
    files = "--out", tmp_path / "a.html", "--ranking", tmp_path / "a.jsonl"
    assert "ranked 19 of 20" in asr_command("inspect", folder, TESTS / "toys" / model, *files).out
    rows = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert {(row["id"], row["heard"]) for row in rows[:2]} == {("u3", "DO RE MI"), ("u10", "DO RE MI")}
    page = (tmp_path / "a.html").read_text()
    assert f"in train: {rows[0]['id']}," in page and "1 could not be ranked" in page


@pytest.mark.parametrize(("loss", "decoder"), [("rnnt", "greedy"), ("ctc", "ctc_greedy")])
def test_the_loss_is_pytorchs(folder, loss, decoder):
    _, tokenizer, network = untrained(f"loss={loss}")
    recognizer = Recognizer(network, tokenizer, plain(compose("decode", [f"decoder={decoder}"]).decoder))
    utterance = Corpus(folder).read("train")[0]
    (verdict,) = Judge(recognizer, "DOREMIFA ").verdicts([utterance])
    labels = torch.tensor(tokenizer.encode([utterance.text]), dtype=torch.int32)
    with torch.inference_mode():
        (frames,) = recognizer.encoder([read_utterance(utterance)])
        lengths = [torch.tensor([size], dtype=torch.int32) for size in (len(frames), labels.shape[1])]
        if loss == "ctc":
            log_probs = frames.log_softmax(1)[:, None]
            expected = torch.nn.functional.ctc_loss(log_probs, labels, *lengths, tokenizer.size, "sum")
        else:
            predicted = network.joint.predictor_projection(network.predictor(labels.long()))
            expected = torchaudio.functional.rnnt_loss(network.join(frames[None, :, None], predicted), labels, *lengths)
    assert verdict.loss == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.parametrize("model", ["rnnt", "tdt"])
def test_leaving_out_the_words_that_agree_changes_little(tmp_path, monkeypatch, model):
    spoken = "DO RE MI FA DO MI RE FA MI DO RE FA"
    soundfile.write(tmp_path / "a.wav", speak(spoken), 16_000)
    texts = [spoken.replace("MI RE", new) for new in ("MI", "MI DO", "MI FA RE")] + [spoken[9:], spoken[:-9], ""]
    utterances = [Utterance("a", str(tmp_path / "a.wav"), text) for text in texts]
    judge = Judge(asr.load(TESTS / "toys" / model, device="cpu"), spoken)
    short = [verdict.excess for verdict in judge.verdicts(utterances)]
    monkeypatch.setattr(transcript_losses, "MARGIN_WORDS", 99)
    assert short == pytest.approx([verdict.excess for verdict in judge.verdicts(utterances)], rel=0.2)
    assert min(short) > 0.1
