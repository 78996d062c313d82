"""Every loss, predictor and joint learns a toy task through the training objective, and every search reads it back."""

from dataclasses import replace

import pytest
import torch
from tones import untrained

from asr.inference.options import build_search
from asr.losses import Objective, transducer_loss
from asr.models import Encoded
from asr.settings.compose import compose, config_dir, instantiate, plain

LOSSES = [f"loss={path.stem}" for path in sorted((config_dir() / "loss").glob("*.yaml")) if path.stem != "base"]
OTHERS = [
    "loss=pruned_tdt loss.omega=0.2 loss.topology.hat=true loss.final_blank=true",
    "loss=pruned_tdt loss.topology.durations=[1,2,4]",
    "loss.delay_penalty=0.01",
    "model/predictor=lstm",
    "model/predictor=transformer",
    "model/joint=additive",
    "model/joint=tanh",
]


def toy_batch(size):
    """Each label is a code that lasts four frames. With no encoder to tell repeats apart, there are none."""
    counts, labels = torch.randint(1, 6, (size,)), torch.randint(1, 4, (size, 5)).cumsum(1) % 4
    frames = torch.randn(size, 22, 32) * 0.1
    frames[..., 4:12] += 1
    frames[:, :20, :4] += 5 * torch.eye(4)[labels].repeat_interleave(4, 1) * torch.tensor([1, 3, 1, 1] * 5)[:, None]
    lengths = 4 * counts
    return Encoded.from_padded(frames, lengths), labels, counts


@pytest.mark.slow
@pytest.mark.parametrize("variant", LOSSES + OTHERS)
def test_a_toy_task_is_learnt_and_decoded(variant):
    config, tokenizer, network = untrained(*variant.split())
    criterion, optimiser = instantiate(config.loss), torch.optim.Adam(network.parameters(), 0.02)
    for step in range(120):
        optimiser.zero_grad()
        criterion(network, *toy_batch(16), step / 120).total.mean().backward()
        optimiser.step()

    encoded, labels, counts = toy_batch(40)
    for decoder in ("greedy", "beam"):
        search = build_search(plain(compose("decode", [f"decoder={decoder}"]).decoder), network, tokenizer)[0]
        head = network.ctc if search.reads_ctc else network.joint.encoder_projection
        frames = [
            row[:length] for row, length in zip(encoded.packing.pad(head(encoded.rows)), encoded.lengths, strict=True)
        ]
        found = [[token.label for token in results[0].tokens] for results in search.decode(frames)]
        assert (
            sum(ours == truth[:count].tolist() for ours, truth, count in zip(found, labels, counts, strict=True)) >= 36
        )


def test_the_delay_penalty_starts_after_the_warm_up():
    config, _, network = untrained("loss.delay_penalty=0.1", "loss.warmup=0.2", "loss.delay_start=0.1")
    penalised, batch = instantiate(config.loss), toy_batch(4)
    for done, same in ((0.0, True), (0.19, True), (0.21, False)):
        losses = (
            criterion(network, *batch, done).total for criterion in (penalised, replace(penalised, delay_penalty=0))
        )
        assert torch.equal(*losses) == same
    late = replace(penalised, delay_start=0.5)
    assert torch.equal(late(network, *batch, 0.4).total, replace(late, delay_penalty=0)(network, *batch, 0.4).total)


def test_the_delay_penalty_and_fastemit_both_favour_early_labels():
    def label_gradient_by_frame(objective):
        logits = torch.zeros(1, 10, 2, 2, requires_grad=True)
        transducer_loss(logits, torch.tensor([[0]]), torch.tensor([10]), torch.tensor([1]), objective).backward()
        return logits.grad[0, :, 0, 0]

    usual = label_gradient_by_frame(Objective())
    for objective in (Objective(delay_penalty=0.1), Objective(fastemit_lambda=0.5)):
        assert label_gradient_by_frame(objective)[0] < usual[0]


def test_consistency_is_the_divergence_between_two_views():
    config, _, network = untrained("loss.consistency_weight=0.2")
    encoded, labels, counts = toy_batch(3)
    first = encoded.packing.pad(encoded.rows)
    second, lengths = first + torch.randn_like(first), encoded.lengths.repeat(2)
    both = Encoded.from_padded(torch.cat([first, second]), lengths)
    ours = instantiate(config.loss)(network, both, labels, counts, 1.0).parts["consistency"]
    p, q = (torch.distributions.Categorical(logits=network.ctc(view)) for view in (first, second))
    divergence = (torch.distributions.kl_divergence(p, q) + torch.distributions.kl_divergence(q, p)) / 2
    torch.testing.assert_close(ours, (divergence * encoded.packing.valid).sum(1))
