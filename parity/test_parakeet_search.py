"""Fusion and languages with Parakeet's weights, on clips that went wrong."""

import shutil
import subprocess

import numpy as np
import pytest
from parakeet_cases import clip, corpus_files, needs_parakeet, parakeet, recognizer

from asr.decoding import Fusion
from asr.lm.estimate import build_arpa
from asr.lm.hotwords import Hotwords
from asr.scoring import score

pytestmark = needs_parakeet


@pytest.fixture(scope="module")
def small_lm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lm")
    transcripts = [path for path in corpus_files() if "train-clean-5" in path.parts and path.suffix == ".txt"]
    lines = [line.partition(" ")[2] for path in transcripts for line in path.read_text().splitlines()]
    (folder / "text.txt").write_text("\n".join(lines))
    build_arpa(folder / "text.txt", folder / "words.arpa", None, None)
    return folder / "words.arpa"


@pytest.mark.parametrize("beam", [4, 12])
def test_a_small_lm_does_not_empty_a_sentence_of_names(small_lm, beam):
    settings = "decoder=modified_beam", f"decoder.beam={beam}", f"decoder.lm={small_lm}"
    (result,) = recognizer(*settings).transcribe(clip("8455-210777-0035"))
    said = "That is all quite true, mister Neverbend, said Sir Ferdinando Brown."
    assert score({"clip": said}, {"clip": result.text}).errors <= 1  # the model itself may misspell Neverbend


@pytest.mark.parametrize("beam", [4, 12])
def test_the_search_writes_no_hotword_into_silence_noise_or_tones(beam):
    """The clips go straight to the encoder, so that no voice detector can hide them from the search."""
    rng, time = np.random.default_rng(0), np.arange(32_000) / 16_000
    clips = [0 * time, *(rng.normal(0, level, len(time)) for level in (0.001, 0.01, 0.1))]
    clips += [0.1 * np.sin(2 * np.pi * pitch * time) for pitch in (50, 440, 2000)]
    frames = parakeet().encoder([samples.astype(np.float32) for samples in clips])
    beam_search = recognizer("decoder=modified_beam", f"decoder.beam={beam}")
    fusion = Fusion({"hotwords": (Hotwords(["thank you very much"], parakeet().tokenizer), 1.5)})
    streams = [beam_search.search.start(fusion) for _ in frames]
    beam_search.search.advance(streams, frames)
    texts = [parakeet().tokenizer.text(beam_search.search.results(stream)[0].tokens) for stream in streams]
    assert texts[0] == "" and not any("very much" in text for text in texts)


def test_a_phrase_that_only_begins_like_the_speech_leaves_it_whole():
    search = recognizer("decoder=modified_beam", "decoder.hotword_weight=1.5")
    (result,) = search.transcribe(clip("4350-10919-0017"), ["and then he went to the house of commons"])
    assert result.text.lower() == "and then the mother wishes it, he added."


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")
@pytest.mark.parametrize("language", [None, "el"])
def test_a_letter_that_the_vocabulary_lacks_leaves_no_special_piece(tmp_path, language):
    greek = "Ο καιρός της πόλης είναι καλός και ο δρόμος μας είναι μακρύς."  # noqa: RUF001
    subprocess.run(["espeak-ng", "-v", "el", "-s", "130", "-w", tmp_path / "greek.wav", greek], check=True)
    (result,) = recognizer(language=language).transcribe(tmp_path / "greek.wav")
    assert result.text == greek.replace("ς", "")  # the model writes <unk> for each final sigma


@pytest.mark.parametrize("decoder", ["greedy", "graph_greedy", "modified_beam"])
def test_a_named_language_keeps_a_short_command_in_its_script(decoder):
    (result,) = recognizer(f"decoder={decoder}", language="en").transcribe(clip("an326-ftal-b"))
    assert result.text == "Stop."
