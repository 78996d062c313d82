import math
import os
import subprocess
import sys

import pytest
import torch
import torchaudio
from loss_cases import TDT, assert_same_loss, every_objective, make_case

from asr import InputError
from asr.lattice import best_path, full_band
from asr.losses import (
    Objective,
    OutputLayer,
    Topology,
    rnnt_loss,
    tdt_loss,
    tiles,
    transducer_loss,
    trivial,
)


@every_objective
@pytest.mark.parametrize("seed", range(3))
def test_full_losses_match_path_enumeration(objective, seed, monkeypatch):
    monkeypatch.setattr(tiles, "TILE_ELEMENTS", {"cpu": 50})
    monkeypatch.setattr(tiles, "MIN_PRODUCT_ROWS", 1)
    torch.manual_seed(seed)
    frames, labels = [1, 2, 4, *torch.randint(1, 6, (2,)).tolist()], [0, 3, 2, *torch.randint(4, (2,)).tolist()]
    case = make_case(frames, labels, objective.topology, activation=["tanh", "relu", None][seed])
    expected = case.enumerated(objective)
    assert_same_loss(transducer_loss(case.logits, *case.batch, objective, reduction="none"), expected, case.inputs)
    assert_same_loss(case.fused(objective, reduction="none", gradient_threshold=0), expected, case.inputs)


@every_objective
@pytest.mark.parametrize("width", [2, 3])
def test_pruned_loss_sums_exactly_the_paths_inside_its_band(objective, width):
    case = make_case([5, 4, 3, 5], [4, 3, 0, 1], objective.topology)
    result = case.pruned(objective, reduction="none", band_width=width, gradient_threshold=0)
    assert result.pruned.isfinite().all()
    assert result.band.widths.tolist() == [width, width, 1, 2]
    assert_same_loss(result.pruned, case.enumerated(objective, result.band), case.inputs)


@every_objective
def test_the_trivial_joiner_gives_the_same_in_groups(objective, monkeypatch):
    case = make_case([20, 7, 13], [3, 6, 9], objective.topology)
    together = case.pruned(objective, reduction="none", band_width=3)
    monkeypatch.setattr(trivial, "GROUP_ELEMENTS", {"cpu": 1})
    alone = case.pruned(objective, reduction="none", band_width=3)
    assert torch.equal(alone.band.starts, together.band.starts)
    assert_same_loss(alone.trivial, together.trivial, [case.am, case.lm])


@every_objective
def test_a_band_as_wide_as_the_lattice_gives_the_full_loss(objective):
    case = make_case([20, 13, 9], [7, 9, 2], objective.topology)
    pruned = case.pruned(objective, reduction="none", band_width=10).pruned
    assert_same_loss(pruned, case.fused(objective, reduction="none"), case.inputs)


@every_objective
def test_the_band_always_holds_a_path(objective):
    frames = torch.randint(1, 40, (200,))
    most = frames * (3 if objective.topology.guide().kind == "rnnt" else 1)
    case = make_case(frames.tolist(), (torch.rand(200) * (most + 1)).long().tolist(), objective.topology)
    case.am, case.lm = case.am * 8, case.lm * 8
    for width in (2, 5):
        assert case.pruned(objective, reduction="none", band_width=width).pruned.isfinite().all()


def test_the_band_follows_a_planted_alignment():
    emitted = [2, 3, 3, 15, 16, 17, 18, 27]
    case = make_case([30], [8], vocab=8)
    case.batch = (torch.arange(8)[None], *case.batch[1:])
    case.am, case.lm = torch.zeros(1, 30, 9).double(), torch.zeros(1, 9, 9).double()
    case.am[0, :, :8] = -20
    case.am[0, emitted, range(8)] = 20
    case.lm[0, :, :8] = -40 * (1 - torch.eye(9, 8))
    starts = case.pruned(band_width=3, lm_smoothing=0).band.starts[0]
    for position, frame in enumerate(emitted):
        assert starts[frame] <= position and position + 1 < starts[frame] + 3


def test_the_trivial_loss_is_the_additive_joint_smoothed_with_its_language_model():
    case = make_case([9, 6], [4, 2])
    additive = case.am[:, :, None] + case.lm[:, None]
    trivial = case.pruned(reduction="none", lm_smoothing=0).trivial
    assert_same_loss(trivial, rnnt_loss(additive, *case.batch, reduction="none"), [case.am, case.lm])

    mixed = 0.75 * additive.log_softmax(-1) + 0.25 * case.lm.log_softmax(-1)[:, None]
    batch = (x.int() for x in case.batch)
    expected = torchaudio.functional.rnnt_loss(mixed.float(), *batch, reduction="none", fused_log_softmax=False)
    smoothed = case.pruned(reduction="none", lm_smoothing=0.25).trivial.float()
    assert_same_loss(smoothed, expected, [case.am, case.lm], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("blank", [-1, 0, 4])
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_rnnt_matches_torchaudio(blank, reduction):
    logits = torch.randn(3, 31, 13, 17, requires_grad=True)
    targets = torch.randint(16, (3, 12))
    batch = [targets + (targets >= blank % 17), torch.tensor([31, 1, 20]), torch.tensor([5, 12, 1])]
    batch = [x.int() for x in batch]
    ours = rnnt_loss(logits, *batch, blank=blank, reduction=reduction)
    expected = torchaudio.functional.rnnt_loss(logits, *batch, blank=blank, reduction=reduction)
    assert_same_loss(ours.reshape(-1), expected.reshape(-1), [logits], atol=1e-4, rtol=1e-4)


def test_the_two_frame_example():
    # [frame][position] = (label, other label, blank)
    probs = torch.tensor([[[0.3, 0.1, 0.6], [0.2, 0.1, 0.7]], [[0.4, 0.1, 0.5], [0.1, 0.1, 0.8]]])
    loss = rnnt_loss(probs.log()[None], torch.tensor([[0]]), torch.tensor([2]), torch.tensor([1]))
    assert math.exp(-loss) == pytest.approx(0.36)


def test_the_fastemit_gradient_matches_its_closed_form():
    frames, target, weight = 5, [1, 0, 1], 0.3
    logits = torch.randn(frames, 4, 3, dtype=torch.float64, requires_grad=True)
    p = logits.detach().softmax(-1)
    blank, label = p[..., 2], torch.stack([p[:, u, y] for u, y in enumerate(target)] + [p[:, 0, 0] * 0], 1)
    alpha, beta = torch.zeros(2, frames + 1, 5, dtype=torch.float64)
    alpha[0, 0] = beta[frames, 3] = 1
    nodes = [(t, u) for t in range(frames) for u in range(4)]
    for t, u in nodes:
        alpha[t + 1, u] += alpha[t, u] * blank[t, u]
        alpha[t, u + 1] += alpha[t, u] * label[t, u]
    for t, u in reversed(nodes):
        beta[t, u] = blank[t, u] * beta[t + 1, u] + label[t, u] * beta[t, u + 1]
    counts = torch.zeros_like(p)
    counts[..., 2] = alpha[:-1, :-1] * blank * beta[1:, :-1] / beta[0, 0]
    for u, y in enumerate(target):
        counts[:, u, y] = (1 + weight) * alpha[:-1, u] * label[:, u] * beta[:-1, u + 1] / beta[0, 0]

    batch = torch.tensor([target]), torch.tensor([frames]), torch.tensor([3])
    loss = rnnt_loss(logits[None], *batch, fastemit_lambda=weight)
    loss.backward()
    torch.testing.assert_close(loss, -beta[0, 0].log())
    torch.testing.assert_close(logits.grad, counts.sum(-1, keepdim=True) * p - counts)


def test_tdt_with_duration_one_is_the_modified_transducer():
    case = make_case([7, 4], [3, 4], Topology("tdt", (1,)))
    modified = transducer_loss(case.logits[..., :-1], *case.batch, Objective(Topology("modified")))
    torch.testing.assert_close(tdt_loss(case.logits, *case.batch, durations=[1], blank=3), modified)


@pytest.mark.parametrize("topology", [Topology(), TDT])
@pytest.mark.parametrize(("frames", "labels"), [(2, 10), (272, 274)])
def test_the_band_widens_for_dense_labels(topology, frames, labels):
    case = make_case([frames, 50], [labels, 5], topology)
    result = case.pruned(Objective(topology), band_width=3, reduction="none")
    assert result.pruned.isfinite().all()
    assert result.band.widths.tolist() == [6 if frames == 2 else 3, 3]


def test_an_utterance_with_no_path_is_named_and_left_out():
    objective = Objective(Topology("tdt", (1, 2)))
    case = make_case([6, 2, 5], [2, 10, 3], objective.topology)
    each = case.pruned(objective, band_width=3, reduction="none").pruned
    assert each.isfinite().tolist() == [True, False, True]
    with pytest.warns(UserWarning, match=r"batch rows \[1\] have no path"):
        result = case.pruned(objective, band_width=3)
    torch.testing.assert_close(result.pruned, each[[0, 2]].mean())
    (result.pruned + result.trivial).backward()
    for grad in (case.encoder.grad, case.am.grad):
        assert grad.isfinite().all() and grad[0].any() and not grad[1].any()


@pytest.mark.parametrize("labels", [[0, 3], [0, 0]])
def test_empty_transcripts_have_the_all_blank_loss(labels):
    case = make_case([6, 5], labels)
    all_blank = -case.logits[0, :, 0].log_softmax(-1)[:, -1].sum()[None]
    for losses in (case.pruned(reduction="none").pruned, case.fused(reduction="none")):
        assert_same_loss(losses[:1], all_blank, case.inputs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("topology", [Topology(), TDT])
def test_large_logits_under_autocast(dtype, topology):
    case = make_case([150, 90], [30, 20], topology, vocab=20, dtype=torch.float32)
    case.output = OutputLayer(case.output.weight * 100, case.output.bias, "tanh")
    case.am, case.lm = (case.am * 60).to(dtype), (case.lm * 60).to(dtype)

    def losses():
        objective = Objective(topology)
        pruned, trivial, _ = case.pruned(objective)
        return torch.stack(
            [pruned, trivial, case.fused(objective), transducer_loss(case.logits, *case.batch, objective)]
        )

    expected = losses()
    with torch.autocast("cpu", dtype):
        ours = losses()
    assert ours.dtype == torch.float32 and expected[0] > 5_000
    torch.testing.assert_close(ours, expected, rtol=0.01, atol=0)
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(ours.sum(), [*case.inputs, case.am, case.lm]))


@pytest.mark.slow
@pytest.mark.skipif(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") < 8e9, reason="needs 5 GB")
def test_offsets_are_64_bit():
    logits = torch.empty(33, 256, 64, 4096, dtype=torch.bfloat16)  # its pages stay untouched but for these
    small = torch.randn(33, 3, 3, 4096, dtype=torch.bfloat16, requires_grad=True)
    logits[:, :3, :3] = small.detach()
    batch = torch.randint(4095, (33, 2)), torch.full((33,), 3), torch.full((33,), 2)
    ours, expected = (rnnt_loss(x, *batch, reduction="none") for x in (logits.requires_grad_(), small))
    (ours.sum() + expected.sum()).backward()
    assert logits[:32].numel() >= 2**31 and torch.equal(ours, expected)
    assert torch.equal(logits.grad[:, :3, :3], small.grad)


@pytest.mark.parametrize("topology", [Topology(), Topology(hat=True), TDT])
@pytest.mark.parametrize("threshold", [1e-5, 1e-3, 1e-1])
def test_the_sparse_backward_pass_keeps_to_its_bound(topology, threshold, monkeypatch):
    """Each node left out has a logit gradient of L1 norm below 6 (1 + lambda) * threshold * its utterance's weight."""
    objective, weights = Objective(topology, fastemit_lambda=0.5), torch.tensor([1.0, 1e-6]).double()
    case = make_case([40, 30], [12, 9], topology, vocab=10)
    logits = case.logits
    (dense,) = torch.autograd.grad(transducer_loss(logits, *case.batch, objective, reduction="none"), logits, weights)
    rows = torch.cat([dense[0].flatten(0, 1), dense[1, :30, :10].flatten(0, 1)])
    bound = threshold * 6 * 1.5 * torch.cat([weights[0].expand(520), weights[1].expand(300)])

    kept, select = [], tiles.significant_rows
    monkeypatch.setattr(tiles, "significant_rows", lambda *arguments: kept.append(select(*arguments)) or kept[-1])
    losses = case.fused(objective, reduction="none", gradient_threshold=threshold)
    (bias,) = torch.autograd.grad(losses, case.output.bias, weights)
    dropped = torch.ones(len(rows), dtype=torch.bool).index_fill(0, kept[0], False)
    assert dropped.float().mean() > 0.1 and not dropped[520:].all()
    assert (rows.abs().sum(1) <= bound)[dropped].all()
    torch.testing.assert_close(bias, rows[~dropped].sum(0))
    assert (bias - rows.sum(0)).abs().sum() <= bound[dropped].sum()


def test_the_exact_loss_never_holds_the_logits():
    case = make_case([300] * 4, [60] * 4, vocab=1000, dtype=torch.float32)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        case.fused().backward()
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < 4 * 300 * 61 * 1001 * 4 / 50


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Topology("tdt", (0,)), "needs a duration above 0"),
        (lambda: Topology("tdt", (1, 1)), "distinct"),
        (lambda: Topology("rnnt", (0, 1)), "takes no durations"),
        (lambda: Topology("multiblank", (1, 2)), "2 frames or more"),
        (lambda: Topology("tdt", (0, 2)).guide(), "needs duration 1"),
        (lambda: Objective(sigma=0.1), "sigma has no effect"),
        (lambda: Objective(fastemit_lambda=-1), "0 or more"),
        (lambda: Objective(TDT, backend="k2"), "k2 has no 'tdt'"),
        (lambda: Objective(backend="k2"), "backend=k2 needs k2 built for torch"),
    ],
)
def test_nonsense_is_refused(make, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "k2", None)
    with pytest.raises(InputError, match=message):
        make()


@every_objective
def test_the_best_path_is_the_likeliest(objective):
    frames, labels, arcs = 6, 3, objective.topology.arcs
    weights = torch.randn(frames, labels + 1, len(arcs))

    def paths(t, u):
        if (t, u) == (frames, labels):
            yield []
        if t < frames and u <= labels:
            yield from ([(t, u, i), *rest] for i, arc in enumerate(arcs) for rest in paths(t + arc[0], u + arc[1]))

    band = full_band(torch.tensor([frames]), torch.tensor([labels]), weights.device)
    assert best_path(weights.flatten(0, 1), band, arcs) == max(paths(0, 0), key=lambda p: sum(weights[n] for n in p))


def test_padding_is_never_read_and_the_input_is_left_alone():
    case = make_case([8, 3], [2, 4])
    clean = case.logits.detach()
    dirty = clean.clone()
    dirty[0, :, 3:] = dirty[1, 3:] = torch.nan
    case.batch[0][0, 2:] = -1
    before = dirty.clone()
    loss = rnnt_loss(dirty.requires_grad_(), *case.batch)
    loss.backward()
    assert loss == rnnt_loss(clean, *case.batch) and dirty.grad.isfinite().all()
    torch.testing.assert_close(dirty.detach(), before, equal_nan=True, rtol=0, atol=0)


def test_a_nan_reaches_the_loss_and_the_gradient():
    case = make_case([8, 5], [2, 3])
    case.encoder.data[1, 2] = torch.nan
    losses = case.fused(reduction="none")
    assert losses.isnan().tolist() == [False, True]
    losses.sum().backward()
    assert case.output.weight.grad.isnan().any()


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        (1, 0, "row 1 has 0 frames"),
        (1, 9, "row 1 has 9 frames"),
        (2, 5, "row 1 has 5 labels"),
        (2, -1, "row 1 has -1 labels"),
        (0, 4, "row 1 has 4 as a label; labels run from 0 to 3"),
        (0, -2, "row 1 has -2 as a label"),
        (0, 3, "row 1 has 3 as a label, which is the blank"),
    ],
)
def test_bad_batches_name_the_row(field, value, message):
    case = make_case([8, 5], [2, 4])
    case.batch[field][1] = value
    for loss in (case.fused, case.pruned, lambda: rnnt_loss(case.logits, *case.batch)):
        with pytest.raises(InputError, match=message):
            loss()


@pytest.mark.slow
def test_the_losses_load_without_the_training_stack():
    code = "import sys, asr; asr.losses.rnnt_loss; print({'lightning', 'lhotse', 'hydra'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
