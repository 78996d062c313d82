"""Search. Every search has `start`, `advance` and `results`; offline decoding is one chunk.

Start reading at `transducer.py`, which holds the loop. docs/architecture.md follows one step through the modules.
"""

from asr.decoding.beam import BeamSearch
from asr.decoding.ctc import CtcBeamSearch, CtcGreedySearch
from asr.decoding.fusion import Fusion
from asr.decoding.graph import GraphGreedySearch
from asr.decoding.greedy import GreedySearch
from asr.decoding.restricted import Restricted
from asr.decoding.search import Search, SearchModel

__all__ = [
    "BeamSearch",
    "CtcBeamSearch",
    "CtcGreedySearch",
    "Fusion",
    "GraphGreedySearch",
    "GreedySearch",
    "Restricted",
    "Search",
    "SearchModel",
]


def greedy_search(model: SearchModel, max_symbols: int) -> Search:
    """The greedy search that suits the model's topology and device."""
    if not model.topology.has_joint:
        return CtcGreedySearch(model)
    if model.device.type == "cpu":
        return GreedySearch(model, max_symbols)
    return GraphGreedySearch(model, max_symbols)


def beam_search(model: SearchModel, beam: int, max_symbols: int, fusion: Fusion | None = None) -> Search:
    """The beam search that suits the model's topology."""
    if not model.topology.has_joint:
        return CtcBeamSearch(model, beam, fusion)
    return BeamSearch(model, beam, max_symbols, fusion)
