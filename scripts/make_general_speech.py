"""Synthesise the bundled general speech, on which an adapted model is held to its source.

Run it as `make_demo_corpus.py`, in an environment of its own:

    python scripts/make_general_speech.py asr/data/general_speech

Three voices are few, so each sentence gets its own pitch, room and noise.
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from make_demo_corpus import VOICES, write_opus
from numpy.typing import NDArray
from piper import PiperVoice, SynthesisConfig

RATE = 22_050  # of all three voices
GAP = np.zeros(RATE // 5)


def speak(voice: PiperVoice, text: str, rng: np.random.Generator) -> NDArray[np.float64]:
    pitch = rng.uniform(0.85, 1.15)
    settings = SynthesisConfig(length_scale=pitch * rng.uniform(0.9, 1.2))
    parts = [part for chunk in voice.synthesize(text, settings) for part in (chunk.audio_float_array, GAP)]
    samples = np.concatenate([GAP, *parts])
    samples = np.interp(np.arange(0, len(samples), pitch), np.arange(len(samples)), samples)
    room = rng.normal(0, rng.uniform(0, 0.03), RATE // 8) * np.exp(-np.linspace(0, 6, RATE // 8))
    room[0] = 1
    samples = np.convolve(samples, room)[: len(samples)]
    samples += rng.normal(0, samples.std() * 10 ** (-rng.uniform(15, 45) / 20), len(samples))
    return samples * rng.uniform(0.3, 0.9) / np.abs(samples).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="it holds sentences.txt")
    folder = parser.parse_args().folder
    voices = []
    for model in VOICES.values():
        hf_hub_download("rhasspy/piper-voices", model + ".json")
        voices.append(PiperVoice.load(hf_hub_download("rhasspy/piper-voices", model)))
    rng = np.random.default_rng(0)
    sentences = (folder / "sentences.txt").read_text(encoding="utf-8").splitlines()
    clips = [speak(voices[index % len(voices)], text, rng) for index, text in enumerate(sentences)]
    ends = np.cumsum([len(clip) for clip in clips]) / RATE
    (folder / "ends.txt").write_text("".join(f"{end:.3f}\n" for end in ends))
    write_opus(folder / "speech.opus", np.concatenate(clips).astype(np.float32), RATE)


if __name__ == "__main__":
    main()
