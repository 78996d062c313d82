"""What gets word pieces aligned early."""

import numpy as np
import pytest
import torch
from jobs import metrics
from tones import train_arguments, untrained

from asr.data.augment import SpecAugment
from asr.settings.compose import plain
from asr.store.model_folder import build_network
from asr.training import module
from asr.training.priors import start_at_label_frequencies


@pytest.mark.parametrize("choice", ["loss=pruned_rnnt", "loss=pruned_tdt", "loss=pruned_hat", "model/joint=additive"])
def test_a_large_vocabulary_starts_at_its_labels_frequencies(choice):
    network = build_network(plain(untrained(choice)[0].model), 500).eval()
    counts = 20_000 // np.arange(1, 501)
    start_at_label_frequencies(network, counts, seconds=30_000)
    frame, frames = torch.randn(1, network.encoder.dim), 30_000 * 25
    predicted = network.predictor(torch.tensor([[3]]))[:, -1]
    transducer = torch.tensor([*counts, frames]) / (counts.sum() + frames)
    for joint in (network.joint, network.trivial):
        logits = joint(joint.encoder_projection(frame), joint.predictor_projection(predicted))
        torch.testing.assert_close(logits[0, :501].log_softmax(0), transducer.log(), atol=0.7, rtol=0)
    ctc = torch.tensor([*counts, frames - counts.sum()]) / frames
    torch.testing.assert_close(network.ctc(frame)[0].log_softmax(0), ctc.log(), atol=0.7, rtol=0)


def test_masks_grow_over_the_ramp():
    augment, features = SpecAugment(ramp=0.5), torch.ones(200, 100, 80)
    masked = [float((augment.at(done)(features, torch.tensor([100] * 200)) == 0).float().mean()) for done in (0, 0.25)]
    assert masked[0] == 0 < masked[1] < 0.3 and augment.at(0.5) == augment.at(1.0) == augment


def test_the_second_view_starts_late_but_the_first_steps_try_its_memory(tmp_path, data, asr_command, monkeypatch):
    views, losses = [], module.batch_losses

    def watch(*arguments):
        found = losses(*arguments)
        views.append(1 + ("consistency" in found.parts))
        return found

    monkeypatch.setattr(module, "batch_losses", watch)
    late = "loss.consistency_weight=0.2", "loss.consistency_start=0.7", "trainer.log_every_n_steps=1", "data.dev=[]"
    asr_command(*train_arguments(data, tmp_path, *late, "trainer.max_steps=8"))
    assert views == [2, 2, 2, 1, 1, 1, 2, 2] and list(metrics(tmp_path, "loss_consistency")) == [1, 2, 3, 7, 8]


def test_masked_frames_do_not_blow_up_a_deep_encoders_first_gradient():
    encoder = untrained("model.encoder.layers=19")[2].encoder
    encoder.initialise()
    features = torch.randn(1, 80, 80)
    features[:, 20:50] = 0
    rows = encoder(features, torch.tensor([80])).rows
    (rows * torch.randn_like(rows)).mean().backward()
    assert torch.nn.utils.get_total_norm([weight.grad for weight in encoder.parameters()]) < 100
