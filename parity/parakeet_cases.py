"""Parakeet's weights and the clips that went wrong with them.

PARAKEET_CASES names a folder that holds, at any depth, AN4 and LibriSpeech's train-clean-5, test-clean and test-other.
"""

import os
from functools import cache
from pathlib import Path

import pytest

import asr
from asr.inference import Recognizer
from asr.inference.options import Options
from asr.settings.compose import compose, plain

needs_parakeet = [
    pytest.mark.parakeet,
    pytest.mark.skipif("PARAKEET_CASES" not in os.environ, reason="downloads 2.5 GB"),
]


@cache
def parakeet():
    return asr.load("nvidia/parakeet-tdt-0.6b-v3", ["precision=float32"])


def recognizer(*overrides, language=None):
    decoder = plain(compose("decode", overrides).decoder)
    return Recognizer(parakeet().network, parakeet().tokenizer, decoder, Options(language=language))


@cache
def corpus_files():
    walk = os.walk(os.environ["PARAKEET_CASES"], followlinks=True)
    return [Path(folder, name) for folder, _, names in walk for name in names]


def clip(name):
    return next(path for path in corpus_files() if path.stem == name)
