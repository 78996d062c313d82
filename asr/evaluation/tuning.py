"""`asr decode --tune`: the fusion weights that make the fewest errors on a dev split."""

import logging
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from asr.core.errors import InputError
from asr.core.ranks import rank_and_count
from asr.core.records import Utterance
from asr.inference import Recognizer

log = logging.getLogger(__name__)

Weights = dict[str, float]  # by their keys in the `decoder` group

CANDIDATES = {
    "lm_weight": (0.0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0, 1.5),
    "hotword_weight": (0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0),
    "ilm_weight": (0.0, 0.1, 0.2, 0.3, 0.45, 0.6),
    "length_bonus": (-2.0, -1.0, -0.5, -0.25, 0.0, 0.25, 0.5, 1.0, 2.0),
}


def tune(recognizer: Recognizer, error_rate: Callable[[Recognizer], float], given: Collection[str]) -> Weights:
    """The weights of the lowest `error_rate`. Those whose dotted keys the user has `given` are left out.

    Each clip is encoded once, into `cache.dir` or else a temporary folder. With `chunk_ms` there is no such cache.
    """
    start = {key: recognizer.decoder[key] for key in _in_effect(recognizer) if f"decoder.{key}" not in given}
    if not start:
        raise InputError("--tune has nothing to choose, since every weight is given")

    with tempfile.TemporaryDirectory() as scratch:
        options = recognizer.options
        if options.cache_dir is None and options.chunk_ms is None:
            options = replace(options, cache_dir=scratch)
            recognizer = Recognizer(recognizer.network, recognizer.tokenizer, recognizer.decoder, options)

        def try_weights(weights: Weights) -> float:
            rate = error_rate(recognizer.with_weights(weights))
            _report(f"WER {rate:.2f} % with {as_overrides(weights)}")
            return rate

        best = descend(try_weights, start, CANDIDATES)
    _report(f"chose {as_overrides(best)}")
    return best


def spread(utterances: Sequence[Utterance], size: int | None) -> Sequence[Utterance]:
    """So many utterances at even steps, and thus from all speakers. None takes all."""
    if size is None or size >= len(utterances):
        return utterances
    return [utterances[index * len(utterances) // size] for index in range(size)]


def _report(message: str) -> None:
    if rank_and_count()[0] == 0:
        log.info("tuning: %s", message)


def _in_effect(recognizer: Recognizer) -> list[str]:
    """The weights that can change this recogniser's results."""
    if recognizer.fusion is None:
        raise InputError("--tune chooses the weights of a beam search; add decoder=modified_beam")
    scorers = recognizer.fusion.scorers
    has_internal_lm = recognizer.network.topology.hat and not recognizer.search.reads_ctc
    applies = {
        "lm_weight": "lm" in scorers,
        "hotword_weight": "hotwords" in scorers,
        "ilm_weight": "lm" in scorers and has_internal_lm,
        "length_bonus": True,
    }
    return [key for key in CANDIDATES if applies[key]]


def descend(cost: Callable[[Weights], float], start: Weights, candidates: Mapping[str, Sequence[float]]) -> Weights:
    """Coordinate descent: walk each weight down and up its `candidates` until the cost rises, until none moves.

    A weight moves only for a lower cost, so where the data cannot tell, the defaults stay.
    """
    costs: dict[tuple[float, ...], float] = {}

    def cost_of(weights: Weights) -> float:
        key = tuple(weights.values())
        if key not in costs:
            costs[key] = cost(weights)
        return costs[key]

    best = start
    cost_of(best)
    while True:
        before = best
        for key in start:
            lower = [value for value in reversed(candidates[key]) if value < best[key]]
            higher = [value for value in candidates[key] if value > best[key]]
            for direction in (lower, higher):
                for value in direction:
                    trial = best | {key: value}
                    if cost_of(trial) > cost_of(best):
                        break
                    if cost_of(trial) < cost_of(best):
                        best = trial
        if best == before:
            return best


def as_overrides(weights: Weights) -> str:
    """As they are given on the command line."""
    return " ".join(f"decoder.{key}={value:g}" for key, value in weights.items())
