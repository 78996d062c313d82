from dataclasses import replace

import numpy as np
import pytest
from folders import TESTS
from tones import speak

import asr
from asr.export import export
from asr.export.sherpa import flush_samples, open_in_sherpa, sherpa_texts
from asr.store import open_model

SENTENCES = ["DO RE MI", "FA", "MI RE FA DO"]


@pytest.mark.slow
@pytest.mark.parametrize(("toy", "int8"), [("rnnt", False), ("rnnt", True), ("streaming", False)])
def test_a_ctc_model_writes_the_same_words_here_and_in_sherpa_onnx(tmp_path, toy, int8):
    hybrid = open_model(TESTS / "toys" / toy)
    config = hybrid.config | {"topology": {"kind": "ctc", "durations": [], "hat": False}, "trivial_head": False}
    weights = {name: each for name, each in hybrid.weights.items() if name.startswith(("feature", "encoder", "ctc"))}
    export(replace(hybrid, config=config, weights=weights), tmp_path, int8)
    recognizer = asr.load(tmp_path)
    chunk_ms = recognizer.options.chunk_ms
    clips = [np.pad(speak(text), (0, flush_samples(chunk_ms))) for text in SENTENCES]
    assert [result.text for result in recognizer.transcribe(clips)] == SENTENCES
    assert sherpa_texts(open_in_sherpa(tmp_path, bool(chunk_ms), ctc=True), clips) == SENTENCES
