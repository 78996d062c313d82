"""Parakeet in our network against transformers. PARAKEET_AUDIO names a folder of FLAC files."""

import os
from pathlib import Path

import pytest
import torch
import transformers

import asr
from asr.audio.reading import read_audio

NAME = "nvidia/parakeet-tdt-0.6b-v3"


@pytest.mark.skipif("PARAKEET_AUDIO" not in os.environ, reason="downloads 2.5 GB")
def test_greedy_transcripts_and_tokenisation_equal_those_of_transformers():
    clips = sorted((read_audio(path) for path in Path(os.environ["PARAKEET_AUDIO"]).rglob("*.flac")), key=len)
    recognizer = asr.load(NAME, ["precision=float32"], "cpu")
    ours = [result.text for result in recognizer.transcribe(clips)]

    processor, model = (
        transformers.AutoProcessor.from_pretrained(NAME),
        transformers.ParakeetForTDT.from_pretrained(NAME),
    )
    theirs = []
    for first in range(0, len(clips), 8):
        with torch.inference_mode():
            output = model.generate(
                **processor(clips[first : first + 8], sampling_rate=16_000), return_dict_in_generate=True
            )
        theirs += processor.batch_decode(output.sequences, skip_special_tokens=True)
    assert ours == [text.strip() for text in theirs] != []
    assert recognizer.tokenizer.encode(ours) == processor.tokenizer(ours, add_special_tokens=False).input_ids
