"""A new predictor for a trained joint. Its noise would swamp the joint, so it first learns to answer as the old did."""

import logging
import math

import torch
import torch.nn.functional as F

from asr.core.devices import has_bfloat16
from asr.models import LSTMPredictor, Transducer
from asr.store import StoredModel
from asr.training.optim import Schedule
from asr.training.training_set import TrainingSet

log = logging.getLogger(__name__)

STEPS = 400
STRETCHES = 64  # of text in each step
LENGTH = 16  # labels in each stretch
RATE = 1e-3
SCHEDULE = Schedule(warmup=0.0, decay=0.5)
TRANSCRIPTS = 5000  # at most
RANDOM_SHARE = 0.3  # of the labels, so that it also learns the pieces that the transcripts lack


def distil_predictor(network: Transducer, origin: StoredModel, data: TrainingSet) -> None:
    """Fit the predictor and its projection to `origin`'s, on stretches of the training transcripts."""
    log.info("  the new predictor learns to answer as the source's does")
    source = origin.build()
    old = source.predictor
    old_projection = source.joint.predictor_projection
    new = network.predictor
    projection = network.joint.predictor_projection
    same_size = new.embedding.weight.shape == old.embedding.weight.shape
    with torch.no_grad():
        projection.weight.zero_()
        if same_size:
            shift = isinstance(old, LSTMPredictor) - isinstance(new, LSTMPredictor)  # only an LSTM's blank is last
            new.embedding.weight.copy_(old.embedding.weight.roll(shift, 0))
    weights = [
        w for w in (*new.parameters(), *projection.parameters()) if not same_size or w is not new.embedding.weight
    ]

    texts = [utterance.text for utterance in data.utterances[:: math.ceil(len(data.utterances) / TRANSCRIPTS)]]
    text = torch.tensor([label for row in data.tokenizer.encode(texts) for label in row] or [0])
    optimizer = torch.optim.Adam(weights, fused=True)
    new.eval()
    for step in range(STEPS):
        labels = text[(torch.randint(len(text), (STRETCHES, 1)) + torch.arange(LENGTH)) % len(text)]
        labels = labels.where(torch.rand(labels.shape) > RANDOM_SHARE, torch.randint_like(labels, network.vocab_size))
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16(network.device)):
            with torch.no_grad():
                answers = old_projection(old(labels))
            F.mse_loss(projection(new(labels)).float(), answers.float()).backward(inputs=weights)
        optimizer.param_groups[0]["lr"] = RATE * SCHEDULE(step / STEPS)
        optimizer.step()
        optimizer.zero_grad()
    new.train()
