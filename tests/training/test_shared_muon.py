"""Muon's work shared among ranks, which are threads here."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, local

import pytest
import torch
from tones import untrained

from asr.training import optim


@pytest.mark.parametrize("ranks", [2, 5])
def test_ranks_that_share_the_work_take_the_step_of_one_alone(ranks, monkeypatch):
    thread, barrier, sent, done = local(), Barrier(ranks, timeout=60), {}, []

    def all_gather(shares, own):
        sent[thread.rank] = own
        barrier.wait()
        for rank, share in enumerate(shares):
            share.copy_(sent[rank])
        barrier.wait()

    def step(rank, network, shared=True):
        thread.rank = rank
        for weight in network.parameters():
            weight.grad = weight.detach().mul(1e3).sin()
        optim.MuonAdamW(network, True, 0.01, 0.1, [0.9, 0.98], shared=shared).step()
        return network.state_dict()

    alone, *networks = (torch.manual_seed(0) and untrained("model.encoder.layers=3")[2] for _ in range(ranks + 1))
    monkeypatch.setattr(optim, "has_bfloat16", lambda device: False)
    monkeypatch.setattr(optim, "rank_and_count", lambda: (thread.rank, ranks))
    monkeypatch.setattr(optim.dist, "all_gather", all_gather)
    monkeypatch.setattr(torch.linalg, "matrix_norm", counting(torch.linalg.matrix_norm, done))
    expected = step(0, alone, shared=False)
    work_of_one = sum(done)
    with ThreadPoolExecutor(ranks) as threads:
        for found in threads.map(step, range(ranks), networks):
            torch.testing.assert_close(found, expected)
    assert sum(done) - work_of_one < 0.7 * ranks * work_of_one


def counting(function, counts):
    return lambda matrices, **options: counts.append(len(matrices)) or function(matrices, **options)
