"""The lattice on k2's `mutual_information_recursion`, for the topologies that it has."""

from collections.abc import Sequence

import torch
from torch import Tensor

from asr.core.errors import InputError
from asr.core.topology import Arc, Topology
from asr.lattice.band import Band

KINDS = ("rnnt", "modified", "constrained")


def require_k2(topology: Topology) -> None:
    if topology.kind not in KINDS:
        raise InputError(f"backend=k2 has no '{topology.kind}' topology, only {', '.join(KINDS)}; use backend=auto")
    try:
        import k2  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"backend=k2 needs k2 built for torch {torch.__version__}, and importing it failed ({error}). "
            "backend=auto gives the same loss without it"
        ) from None


def forward_backward(weights: Tensor, band: Band, arcs: Sequence[Arc]) -> tuple[Tensor, Tensor]:
    """Log-likelihoods [B] and occupancies [N, 2]. k2 takes the whole lattice, so all outside the band is -inf."""
    import k2

    utterance, frame, position = band.nodes
    (batch, frames) = band.starts.shape
    labels = max(int(band.labels.max()), 1)
    dense = weights.new_full((2, batch, labels + 1, frames + 1), -torch.inf)
    padding = (frame >= band.table[utterance, 0]) | (position > band.table[utterance, 1])
    dense[:, utterance, position, frame] = weights.masked_fill(padding[:, None], -torch.inf).T
    # k2 reads the topology from a shape: one more column of label arcs means that labels stay on their frame.
    label_frames = frames + 1 - arcs[1].frames
    px = dense[1, :, :labels, :label_frames].contiguous()
    py = dense[0, :, :, :frames].contiguous()
    boundary = torch.nn.functional.pad(band.table[:, [1, 0]], (2, 0))
    total, (label_occupancy, blank_occupancy) = k2.mutual_information_recursion(px, py, boundary, return_grad=True)

    dense.zero_()
    dense[1, :, :labels, :label_frames] = label_occupancy
    dense[0, :, :, :frames] = blank_occupancy
    dense.masked_fill_((total == -torch.inf)[:, None, None], 0)
    return total, dense[:, utterance, position, frame].T.contiguous()
