"""Front end, encoder, predictor and joint as one network."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from asr.core.errors import InputError
from asr.core.topology import Topology
from asr.models.cache import Cache, StreamState
from asr.models.encoder import Encoder
from asr.models.frontend import LogMel
from asr.models.joint import AdditiveJoint, FeedForwardJoint
from asr.models.predictors import LSTMPredictor, State, WindowPredictor


class Transducer(nn.Module):
    """The parts arrive as Hydra partials, which still lack the sizes that depend on one another.

    Labels are 0 to ``vocab_size - 1`` and the blank is `vocab_size`. Lengths stay on the host.
    With the topology "ctc" there is no predictor and no joint.
    """

    feature_mean: Tensor
    feature_std: Tensor

    def __init__(
        self,
        vocab_size: int,
        topology: Mapping[str, Any],
        frontend: LogMel,
        encoder: Callable[..., Encoder],
        predictor: Callable[..., WindowPredictor | LSTMPredictor],
        joint: Callable[..., AdditiveJoint],
        trivial_head: bool,
        ctc_head: bool,
        utterance_seconds: float | None = None,
    ) -> None:
        super().__init__()
        self.utterance_seconds = utterance_seconds  # 99 % of its training utterances were no longer; None if unknown
        self.vocab_size = vocab_size
        self.topology = Topology(**topology)
        self.frontend = frontend
        self.register_buffer("feature_mean", torch.zeros(frontend.bins))
        self.register_buffer("feature_std", torch.ones(frontend.bins))
        self.encoder = encoder(bins=frontend.bins)
        if not isinstance(self.encoder, Encoder):
            raise InputError(f"the encoder {type(self.encoder).__name__} must be a subclass of asr.models.Encoder")
        if self.encoder.chunks and frontend.normalises_per_utterance:
            raise InputError("the parakeet front end is normalised over the whole clip, so it cannot stream")
        if self.encoder.chunks and frontend.is_centred != bool(self.encoder.lead):
            raise InputError("in a stream, the front end 'nemo' and the encoder NemoConformer go only with each other")
        self.ctc = nn.Linear(self.encoder.dim, vocab_size + 1) if ctc_head else None
        if not self.topology.has_joint:
            return
        self.predictor = predictor(vocab_size=vocab_size)
        dims = self.encoder.dim, self.predictor.dim
        self.joint = joint(*dims, outputs=vocab_size + self.topology.special_outputs)
        self.trivial = AdditiveJoint(*dims, vocab_size + 1) if trivial_head else None

    @property
    def device(self) -> torch.device:
        return self.feature_mean.device

    @property
    def subsampling(self) -> int:
        return self.encoder.subsampling

    @property
    def chunks(self) -> tuple[int, ...]:
        """The chunk sizes that it was trained to stream at, in encoder frames."""
        return self.encoder.chunks

    @property
    def is_causal(self) -> bool:
        """Whether it was trained to stream, and so writes a word's last pieces only after their sound."""
        return bool(self.encoder.chunks)

    def hidden_modules(self) -> list[nn.Module]:
        """All but the layers whose outputs are logits."""
        if not self.topology.has_joint:
            return [self.encoder]
        modules: list[nn.Module] = [self.encoder, self.predictor]
        if isinstance(self.joint, FeedForwardJoint):
            modules += [self.joint.encoder_projection, self.joint.predictor_projection]
        return modules

    def fingerprint(self) -> str:
        """Equal for two networks only if they give the same frames before `project`."""
        digest = hashlib.sha256(f"{self.frontend.style}, {self.encoder.extra_repr()}".encode())
        for weight in (self.feature_mean, self.feature_std, *self.encoder.state_dict().values()):
            digest.update(weight.contiguous().numpy(force=True).data)
        return digest.hexdigest()

    def normalise(self, features: Tensor) -> Tensor:
        """By the training set's statistics, so that a frame never depends on the rest of its utterance."""
        return (features - self.feature_mean) / self.feature_std

    def encode(self, features: Tensor, lengths: Tensor, project: bool = True) -> tuple[Tensor, Tensor]:
        """Log-mel `features` [B, T, bins] as frames [B, T', H] and their lengths."""
        encoded = self.encoder(self.normalise(features), lengths)
        frames = encoded.packing.pad(self.project(encoded.rows) if project else encoded.rows)
        return frames[:, : self.encoder.output_length(features.shape[1])], encoded.lengths

    def initial_cache(self, batch: int, room: int = 0) -> StreamState:
        return self.encoder.initial_cache(batch, room)

    def encode_chunk(self, features: Tensor, lengths: Tensor, cache: Cache, ctc: bool = False) -> Tensor:
        """As `encode`, for the next chunk of each of B streams. `cache` moves on."""
        return self.project(self.encoder.step(self.normalise(features), lengths, cache), ctc)

    def project(self, frames: Tensor, ctc: bool = False) -> Tensor:
        """For the joint or, with `ctc` or no joint, to the CTC head's logits."""
        head = self.ctc if ctc or not self.topology.has_joint else self.joint.encoder_projection
        if head is None:
            raise InputError("this model has no CTC head: it was trained with loss.ctc_weight=0")
        return head(frames)

    def initial_state(self, batch: int) -> State:
        return self.predictor.initial_state(batch)

    def predict(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        output, state = self.predictor.step(tokens, state)
        return self.joint.predictor_projection(output), state

    def join(self, encoder: Tensor, predictor: Tensor) -> Tensor:
        return self.joint.forward(encoder, predictor)  # without the hooks' cost, at every step of a search
