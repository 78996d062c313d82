import pytest
import torch

from asr.losses.ctc import ctc_loss, lattice_ctc_loss


@pytest.mark.parametrize("seed", range(4))
def test_ctc_on_our_lattice_equals_pytorchs(seed):
    """Two labels make many repeats. One row has no labels, and one has no path."""
    torch.manual_seed(seed)
    logits = torch.randn(6, 12, 3, dtype=torch.float64, requires_grad=True)
    labels = torch.randint(2, (6, 6))
    frames, lengths = torch.tensor([11, 1, 7, 4, 9, 1]), torch.tensor([4, 0, 3, 5, 5, 1])
    results = []
    for route in (lattice_ctc_loss, ctc_loss):
        loss = route(logits.log_softmax(2), labels, frames, lengths)
        results.append((loss, *torch.autograd.grad(loss, logits, torch.arange(1.0, 7).double())))
    torch.testing.assert_close(*results)
    assert loss[3] == torch.inf and loss.isfinite().sum() >= 4
