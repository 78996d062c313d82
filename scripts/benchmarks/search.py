"""Search alone, beside NeMo's, on the same weights and the same encoder output."""

import importlib.util
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

import asr
from asr.core.records import SAMPLE_RATE
from asr.decoding import beam_search, greedy_search
from asr.inference.encoding import ClipEncoder
from benchmarks.measure import Bench, Row
from benchmarks.subjects import PARAKEET, demo, speech

MODELS, BEAMS, BATCHES = ("Parakeet", "stateless RNN-T", "stateless TDT"), (None, 4), (1, 32)


def run(bench: Bench) -> Iterator[Row]:
    if not importlib.util.find_spec("nemo"):
        raise SystemExit("the search suite needs NeMo: run `make peers`")
    from benchmarks.nemo_peer import MAX_SYMBOLS, NemoSearch

    for name in MODELS:
        cases = {
            (case, batch): beam
            for beam, batch in itertools.product(BEAMS, BATCHES)
            if bench.wants(case := f"search, {name}, {f'beam {beam}' if beam else 'greedy'}", batch)
        }
        if not cases:
            continue
        folder, clips = (Path(PARAKEET), speech(bench.audio)[1]) if name == "Parakeet" else demo(name)
        network = asr.load(folder if name == "Parakeet" else folder / "run", device=str(bench.device)).network
        clips = clips[:32] if name == "Parakeet" else clips[: len(clips) // 32 * 32]
        frames = ClipEncoder(network)(clips)
        for (case, batch), beam in cases.items():
            make = partial(beam_search, network, beam) if beam else partial(greedy_search, network)
            ours = partial(_ours, partial(make, MAX_SYMBOLS), frames, batch)
            theirs = partial(_in_batches, NemoSearch(network, beam), frames, batch)
            row = bench.compare(case, batch, "NeMo", ours, theirs)
            yield row | {"audio_seconds": sum(map(len, clips)) / SAMPLE_RATE}


def _ours(make: Callable[[], Any], frames: Sequence[Tensor], batch: int) -> list[list[int]]:
    """A new search each time, so that its predictor cache has not seen these utterances."""
    found = _in_batches(make().decode, frames, batch)
    return [[token.label for token in hypotheses[0].tokens] for hypotheses in found]


def _in_batches(decode: Callable[[Sequence[Tensor]], list[Any]], frames: Sequence[Tensor], batch: int) -> list[Any]:
    return [result for first in range(0, len(frames), batch) for result in decode(frames[first : first + batch])]
