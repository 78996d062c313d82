"""Audio that holds no speech, and a little that does."""

from functools import cache

import numpy as np
from folders import ROOT

from asr.audio.reading import read_audio

RATE = 16_000
NOISE_SHAPES = {
    "white": lambda hertz: np.ones_like(hertz),
    "pink": lambda hertz: hertz**-0.5,
    "brown": lambda hertz: 1 / hertz,
    "rumble": lambda hertz: 1 / (1 + (hertz / 150) ** 4),
    "telephone": lambda hertz: (hertz > 300) & (hertz < 3400),
}


def noise(kind, length, rng):
    """With a standard deviation of 1."""
    hertz = np.fft.rfftfreq(length, 1 / RATE).clip(min=RATE / length)
    samples = np.fft.irfft(np.fft.rfft(rng.normal(size=length)) * NOISE_SHAPES[kind](hertz), length)
    return samples / samples.std()


def sine(hertz, length):
    return np.sin(2 * np.pi * hertz * np.arange(length) / RATE)


def hum(length, rng):
    mains = rng.choice([50, 60])
    return sum(sine(mains * n, length) / n for n in range(1, 12)) + 0.05 * rng.normal(size=length)


def melody(length, rng):
    note = round(rng.uniform(0.15, 0.5) * RATE)
    pitches = 220 * 2 ** (rng.choice([0, 2, 4, 5, 7, 9, 11, 12], length // note + 1) / 12)
    notes = [sum(sine(pitch * n, note) / n**1.5 for n in (1, 2, 3, 4)) for pitch in pitches]
    return (np.array(notes) * np.exp(-4 * np.arange(note) / RATE)).reshape(-1)[:length] / 2


def clicks(length, rng):
    click = rng.normal(size=200) * np.exp(-np.arange(200) / 40)
    return np.convolve(rng.random(length) < 3 / RATE, click, "same") + 0.01 * noise("pink", length, rng)


STEADY = {
    "zeros": lambda length, rng: np.zeros(length),
    **{kind: lambda length, rng, kind=kind: noise(kind, length, rng) for kind in NOISE_SHAPES},
    "tone": lambda length, rng: sine(np.exp(rng.uniform(4, 8.5)), length),
    "dial tone": lambda length, rng: sine(350, length) + sine(440, length),
    "hum": hum,
    "offset": lambda length, rng: 1 + 0.1 * rng.normal(size=length),
}
CHANGING = {
    "beeps": lambda length, rng: sine(rng.uniform(300, 2000), length) * (sine(rng.uniform(0.5, 4), length) > 0),
    "sweep": lambda length, rng: sine(100 + rng.uniform(50, 400) * np.arange(length) / RATE, length),
    "swell": lambda length, rng: noise("pink", length, rng) * (1 + 0.9 * sine(rng.uniform(0.2, 3), length)),
    "clicks": clicks,
    "melody": melody,
}


def without_speech(kinds, each, seed=0):
    """(kind, samples) for `each` clips of every kind: 0.5 to 8 s long, at -70 to -14 dB, in 16 bits."""
    rng = np.random.default_rng(seed)
    for kind, make in kinds.items():
        for _ in range(each):
            samples = make(round(rng.uniform(0.5, 8) * RATE), rng) * 10 ** rng.uniform(-3.5, -0.7)
            yield kind, (np.round(samples * 32768) / 32768).astype(np.float32)


@cache
def speech(voice):
    """Ten seconds of the demo corpus's ljspeech, john or cori."""
    return read_audio(ROOT / f"asr/data/demo_corpus/{voice}.opus", duration=10)
