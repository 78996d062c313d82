"""Tiny models for the searches: one with random weights, and one that follows a script."""

import copy

import pytest
import torch

from asr.core.topology import Topology
from asr.models import FeedForwardJoint, StatelessPredictor

TDT = Topology("tdt", (0, 1, 2, 3))
TOPOLOGIES = [
    Topology(),
    Topology(hat=True),
    Topology("modified"),
    Topology("constrained"),
    Topology("multiblank", (2, 3)),
    TDT,
    Topology("tdt", (2, 0, 1), hat=True),
]
every_topology = pytest.mark.parametrize("topology", TOPOLOGIES, ids=lambda t: t.kind)


class RandomModel:
    device = torch.device("cpu")

    def __init__(self, topology, vocab_size=4, predictor=StatelessPredictor):
        self.topology, self.vocab_size, self.predicted = topology, vocab_size, 0
        self.predictor = predictor(vocab_size, 8).eval()
        self.join = FeedForwardJoint(8, 8, vocab_size + topology.special_outputs, 8, "tanh").requires_grad_(False)
        self.join.output.weight *= 5
        self.join.output.bias[vocab_size] += -1.0 if topology.hat else 1.5
        self.initial_state = self.predictor.initial_state

    def to(self, device):
        moved = copy.copy(self)
        moved.device = torch.device(device)
        moved.predictor = copy.deepcopy(self.predictor).to(device)
        moved.join = copy.deepcopy(self.join).to(device)
        moved.initial_state = moved.predictor.initial_state
        return moved

    def predict(self, tokens, state):
        self.predicted += len(tokens)
        return self.predictor.step(tokens, state)

    @torch.no_grad()
    def logits(self, frame, labels):
        return self.join(frame, self.predictor(torch.tensor([labels], dtype=torch.int64))[0, -1])


class ScriptedModel(RandomModel):
    """Its frames are its logits."""

    def __init__(self, topology):
        super().__init__(topology, 2)
        self.join = lambda encoder, predictor: encoder

    def frames(self, *decisions):
        """One (symbol, duration) for each frame. Symbol 2 is the blank."""
        logits = torch.zeros(len(decisions), 3 + len(self.topology.durations))
        for frame, (symbol, duration) in enumerate(decisions):
            logits[frame, [symbol, 3 + duration]] = 12
        return logits


def assert_same_results(found, expected):
    """For each utterance, the same labels at the same times, with the same scores to rounding."""
    assert [[*map(timed, results)] for results in found] == [[*map(timed, results)] for results in expected]
    scores = [[part for results in side for result in results for part in result.scores] for side in (found, expected)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-2)


def timed(hypothesis):
    return [token[:3] for token in hypothesis.tokens]
