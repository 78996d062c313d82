"""Epochs of corpora too large to shuffle whole. Rows are numbered in the order of their shards."""

from collections import Counter
from itertools import islice, pairwise

import numpy as np
import pytest

from asr.data.batches import Batching, EpochPlan
from asr.data.index import Storage
from asr.data.shuffling import RUN, Draw, Pools

SIZE = 600_000
SHARD = 1000
DURATIONS = np.random.default_rng(0).uniform(2, 20, SIZE).astype(np.float32)
TOKENS = (DURATIONS * np.random.default_rng(1).uniform(2, 8, SIZE)).astype(np.uint16)


def make_plan(storage=Storage.SHARDS, epoch=1):
    return EpochPlan(range(SIZE), DURATIONS, TOKENS, Batching(300, 1800, [0.9, 1.1], 0), epoch, storage=storage)


@pytest.fixture(scope="module")
def plan():
    return make_plan()


@pytest.mark.parametrize("storage", Storage)
def test_an_epoch_has_each_utterance_once_in_full_batches_within_the_budgets(storage):
    plan = make_plan(storage, epoch=0)
    batches = [plan.batch(position) for position in range(len(plan))]
    assert np.array_equal(np.sort(np.concatenate([rows for rows, _ in batches])), np.arange(SIZE))
    padded = np.array([len(rows) * (DURATIONS[rows] / speeds).max() for rows, speeds in batches])
    assert (
        padded.max() <= 300 and sum((DURATIONS[rows] / speeds).sum() for rows, speeds in batches) > 0.93 * padded.sum()
    )
    assert max(len(rows) * int(TOKENS[rows].max()) for rows, _ in batches) == plan.most_tokens <= 1800
    assert padded[:3].max() == padded.max()


def test_batches_mix_shards_from_all_over_the_corpus_and_differ_between_epochs(plan):
    shards = [set(plan.batch(position)[0] // SHARD) for position in range(5000, 5100)]
    assert np.mean([len(each) for each in shards]) > 10 and len(set().union(*shards)) > 300
    assert not any(len(one & other) > 2 for one, other in pairwise(shards))
    assert len(set(plan.batch(5000)[0]) & set(make_plan(epoch=2).batch(5000)[0])) < 2


def test_each_worker_reads_long_runs_of_few_shards(plan):
    ranks, workers = 8, 4
    shards = utterances = 0
    for worker in range(workers):
        orders = islice(plan.orders(0, 3, ranks, 1), worker, None, workers)
        rows = np.sort([row for order in orders for row in order.utterances])
        runs = np.diff(np.flatnonzero(np.diff(rows) > 3))
        assert (runs[runs >= RUN].sum()) > 0.85 * len(rows)
        shards += len(set(rows // SHARD))
        utterances += len(rows)
    assert shards < utterances / 100


def test_any_number_of_ranks_resumes_on_the_same_batches(plan):
    position = len(plan) * 9 // 10
    alone = [order[:3] for order in islice(plan.orders(position, 0, 1, 1), 12)]
    fresh = make_plan()
    for rank in range(3):
        assert [order[:3] for order in islice(fresh.orders(position, rank, 3, 2), 4)] == alone[rank::3]


@pytest.mark.parametrize("scale", [1, 1000], ids=["one pool", "streams"])
def test_a_mix_repeats_a_small_corpus_evenly_and_goes_through_a_large_one_before_repeating(scale):
    small, large = range(10 * scale + 3), range(10 * scale + 3, 250 * scale + 3)
    seen = Counter()
    for epoch in range(3):
        pools = Pools([Draw(small, 45 * scale), Draw(large, 80 * scale)], Storage.SHARDS, 25, seed=0, epoch=epoch)
        rows = np.concatenate([pools.rows(pool) for pool in range(len(pools))])
        assert (rows < len(small)).sum() == 45 * scale
        assert (rows[: len(rows) // 2] < len(small)).mean() == pytest.approx(0.36, abs=0.05) or len(pools) == 1
        seen.update(rows.tolist())
    assert {seen[row] for row in large} == {1} and np.ptp([seen[row] for row in small]) <= 1
