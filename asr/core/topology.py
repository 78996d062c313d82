"""Transducer variants as data: which arcs leave a node, and what the joint's outputs mean.

The joint's output is laid out as ``[labels..., blank, extras...]``. The extras are TDT's duration
logits or a multi-blank transducer's big blanks, in the order of `Topology.durations`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from asr.core.errors import InputError

KINDS = ("rnnt", "modified", "constrained", "multiblank", "tdt", "ctc")

LABEL, LABEL_AT_CAP, FIRST_BLANK = 0, 1, 2  # the rows of `Topology.moves`


class Arc(NamedTuple):
    """How far one decision moves through the lattice."""

    frames: int
    labels: int


@dataclass(frozen=True)
class Topology:
    """`durations` are TDT's durations, or the lengths of the big blanks. `hat` gives blank its own sigmoid."""

    kind: str = "rnnt"
    durations: tuple[int, ...] = ()
    hat: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "durations", tuple(self.durations))
        durations = list(self.durations)
        if self.kind not in KINDS:
            raise InputError(f"unknown topology '{self.kind}'; choose from {', '.join(KINDS)}")
        if len(set(durations)) != len(durations) or not all(isinstance(d, int) and d >= 0 for d in durations):
            raise InputError(f"durations must be distinct whole numbers of frames, got {durations}")
        if self.kind == "tdt":
            if not any(durations):
                raise InputError(f"TDT needs a duration above 0, got {durations}")
        elif self.kind == "multiblank":
            if min(durations, default=0) < 2:
                raise InputError(f"multiblank needs big blanks of 2 frames or more, got durations {durations}")
        elif durations:
            raise InputError(f"topology '{self.kind}' takes no durations, got {durations}")
        if self.kind == "ctc" and self.hat:
            raise InputError("HAT separates the joint's blank from its labels, and a CTC model has no joint")

    @cached_property
    def blank_steps(self) -> tuple[int, ...]:
        """Frames that each blank symbol advances. TDT adds its predicted duration instead."""
        return {"tdt": (0,), "multiblank": (1, *self.durations)}.get(self.kind, (1,))

    @cached_property
    def label_step(self) -> int:
        """Frames that a label advances. TDT adds its predicted duration instead."""
        return int(self.kind in ("modified", "constrained"))

    @cached_property
    def added_steps(self) -> tuple[int, ...]:
        """The classes of the duration head. A topology without one always adds 0."""
        return self.durations if self.kind == "tdt" else (0,)

    @property
    def has_joint(self) -> bool:
        """False for CTC, whose model is an encoder and one linear head."""
        return self.kind != "ctc"

    @cached_property
    def moves(self) -> tuple[tuple[int, ...], ...]:
        """How many frames a decision advances: one row for each kind of symbol, one column for each duration class.

        Row LABEL is any label. Row LABEL_AT_CAP is the last that a search allows on a frame, which must leave it.
        The blank and then the big blanks follow, from row FIRST_BLANK.
        """
        label = tuple(self.label_step + added for added in self.added_steps)
        last_label = tuple(max(frames, 1) for frames in label)
        blanks = [tuple(step + added for added in self.added_steps) for step in self.blank_steps]
        return label, last_label, *blanks

    @cached_property
    def arcs(self) -> tuple[Arc, ...]:
        """Blank arcs, then label arcs. A blank that would not advance is no arc."""
        if self.kind == "ctc":
            raise InputError("CTC has no transducer lattice")
        blanks = [Arc(frames, 0) for row in self.moves[FIRST_BLANK:] for frames in row if frames]
        return (*blanks, *(Arc(frames, 1) for frames in self.moves[LABEL]))

    @property
    def special_outputs(self) -> int:
        """How many of the joint's outputs follow the labels."""
        return 1 + len(self.durations)

    def guide(self) -> "Topology":
        """The topology of the trivial joiner whose occupancies place this one's band."""
        if Arc(1, 0) not in self.arcs:
            raise InputError(f"pruned TDT needs duration 1 to keep its band connected, got {list(self.durations)}")
        if Arc(0, 1) in self.arcs:
            return Topology("rnnt")
        return Topology("constrained" if self.kind == "constrained" else "modified")

    def log_probs(self, logits: Tensor) -> tuple[Tensor, Tensor | None]:
        """Joint outputs [..., C] as log-probabilities of (labels then blanks, TDT's durations or None)."""
        labels = logits.shape[-1] - self.special_outputs
        symbols = logits
        durations = None
        if self.kind == "tdt":
            symbols = logits[..., : labels + 1]
            durations = logits[..., labels + 1 :].log_softmax(-1)
        if self.hat:  # labels that sum to one leave blank with the sigmoid of its logit
            symbols = torch.cat([symbols[..., :labels].log_softmax(-1), symbols[..., labels:]], -1)
        return symbols.log_softmax(-1), durations
