from itertools import groupby, product

import pytest
import torch

from asr.losses.ctc import ctc_loss, label_spans, lattice_ctc_loss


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


def test_label_spans_are_the_mean_over_every_alignment():
    log_probs = torch.randn(2, 6, 3, dtype=torch.float64).log_softmax(2)
    labels, frames, lengths = torch.tensor([[0, 0, 1], [1, 0, 0]]), torch.tensor([6, 4]), torch.tensor([3, 2])
    spans = label_spans(log_probs, labels, frames, lengths)
    for row, length in enumerate(lengths):
        weights, found = [], []
        for path in product(range(3), repeat=frames[row]):
            runs = [list(run) for symbol, run in groupby(range(len(path)), path.__getitem__) if symbol != 2]
            if [path[run[0]] for run in runs] == labels[row, :length].tolist():
                weights.append(log_probs[row, range(len(path)), path].sum())
                found.append([[run[0], run[-1] + 1] for run in runs])
        expected = (torch.stack(weights).softmax(0)[:, None, None] * torch.tensor(found)).sum(0)
        torch.testing.assert_close(spans[row, :length], expected)
