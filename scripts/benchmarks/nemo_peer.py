"""NeMo's own modules and searches, holding the weights of one of our networks."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from nemo.collections.asr import modules
from nemo.collections.asr.parts.submodules import rnnt_malsd_batched_computer as rnnt_beam
from nemo.collections.asr.parts.submodules import tdt_malsd_batched_computer as tdt_beam
from nemo.collections.asr.parts.submodules import transducer_decoding as looping
from nemo.collections.asr.parts.utils.rnnt_utils import batched_hyps_to_hypotheses
from nemo.utils import logging
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from asr.models import LSTMPredictor, Transducer

logging.setLevel(logging.ERROR)

MAX_SYMBOLS = 10
ENCODER_NAMES = {  # transformers': NeMo's
    r"^encoder\.subsampling\.layers": "pre_encode.conv",
    r"^encoder\.subsampling\.linear": "pre_encode.out",
    r"^encoder\.": "",
    r"relative_k_proj": "linear_pos",
    r"o_proj": "linear_out",
    r"\b([qkv])_proj": r"linear_\1",
    r"bias_([uv])": r"pos_bias_\1",
    r"conv\.norm": "conv.batch_norm",
}


class NemoSearch:
    """Label-looping greedy search, or with a `beam` batched beam search, on frames that are already projected."""

    def __init__(self, network: Any, beam: int | None = None) -> None:
        blank, durations, output = network.vocab_size, list(network.topology.durations), network.joint.output
        sizes = {"encoder_hidden": 1, "pred_hidden": network.predictor.dim, "joint_hidden": output.in_features}
        joint = modules.RNNTJoint(sizes | {"activation": network.joint.activation}, blank, len(durations))
        joint.enc = nn.Identity()
        joint.pred.load_state_dict(network.joint.predictor_projection.state_dict())
        joint.joint_net[-1].load_state_dict(output.state_dict())
        parts = {"decoder": _decoder(network), "joint": joint.to(network.device).eval(), "blank_index": blank}
        parts |= {"max_symbols_per_step": MAX_SYMBOLS} | ({"durations": durations} if durations else {})
        if beam:
            kind = tdt_beam.ModifiedALSDBatchedTDTComputer if durations else rnnt_beam.ModifiedALSDBatchedRNNTComputer
            parts["beam_size"] = beam
        else:
            kinds = looping.GreedyBatchedTDTLabelLoopingComputer, looping.GreedyBatchedRNNTLabelLoopingComputer
            kind = kinds[not durations]
        self.beam, self.computer = beam, kind(**parts)

    @torch.inference_mode()
    def __call__(self, utterances: Sequence[Tensor]) -> list[list[int]]:
        frames = pad_sequence(list(utterances), batch_first=True)
        found = self.computer(frames, torch.tensor([len(x) for x in utterances], device=frames.device))[0]
        best = found.to_hyps_list(score_norm=False) if self.beam else batched_hyps_to_hypotheses(found)
        return [[int(label) for label in hypothesis.y_sequence] for hypothesis in best]


class NemoParakeet:
    """Waveforms to labels. `weights` are those of the published file; without them the encoder's are random."""

    def __init__(self, network: Transducer, weights: dict[str, Tensor] | None) -> None:
        self.search, self.device, self.project = NemoSearch(network), network.device, nn.Linear(1024, 640)
        self.frontend = modules.AudioToMelSpectrogramPreprocessor(
            window_size=0.025, n_fft=512, features=128, dither=0.0, pad_to=0
        )
        sizes = {"feat_in": 128, "n_layers": 24, "d_model": 1024, "n_heads": 8, "conv_kernel_size": 9}
        subsampling = {"subsampling": "dw_striding", "subsampling_factor": 8, "subsampling_conv_channels": 256}
        self.encoder = modules.ConformerEncoder(**sizes, **subsampling, xscaling=False, use_bias=False)
        renamed = {}
        for name, weight in (weights or {}).items():
            if name.startswith("encoder."):
                for pattern, replacement in ENCODER_NAMES.items():
                    name = re.sub(pattern, replacement, name)
                renamed[name] = weight
        self.encoder.load_state_dict(renamed, strict=bool(weights))
        self.project.load_state_dict(network.joint.encoder_projection.state_dict())
        for module in (self.frontend, self.encoder, self.project):
            module.to(self.device).eval()

    @torch.inference_mode()
    def __call__(self, clips: Sequence[Any]) -> list[list[int]]:
        audio = pad_sequence([torch.from_numpy(clip) for clip in clips], batch_first=True).to(self.device)
        samples = torch.tensor([len(clip) for clip in clips], device=self.device)
        features, lengths = self.frontend(input_signal=audio, length=samples)
        frames, lengths = self.encoder(audio_signal=features, length=lengths)
        return self.search([row[:length] for row, length in zip(self.project(frames.mT), lengths, strict=True)])


def _decoder(network: Transducer) -> Any:
    ours = network.predictor
    if not isinstance(ours, LSTMPredictor):
        return _StatelessDecoder(ours)
    decoder = modules.RNNTDecoder({"pred_hidden": ours.dim, "pred_rnn_layers": ours.lstm.num_layers}, ours.vocab_size)
    decoder.prediction["embed"].load_state_dict(ours.embedding.state_dict())
    decoder.prediction["dec_rnn"].lstm.load_state_dict(ours.lstm.state_dict())
    return decoder.to(network.device).eval()


class _StatelessDecoder(modules.StatelessTransducerDecoder):
    """NeMo's own stateless network has other weights, so ours runs inside its handling of states."""

    def __init__(self, predictor: Any) -> None:
        super().__init__({"pred_hidden": predictor.dim}, predictor.vocab_size)
        self.ours = predictor

    def initialize_state(self, y: Tensor) -> list[Tensor]:
        return list(self.ours.initial_state(len(y)))

    def predict(self, y: Tensor, state: list[Tensor] | None = None, **_: Any) -> tuple[Tensor, list[Tensor]]:
        output, after = self.ours.step(y[:, 0], state or self.initialize_state(y))
        return output[:, None], list(after)

    def batch_aggregate_states_beam(self, state: list[Tensor], batch: int, beam: int, chosen: Tensor) -> list[Tensor]:
        return [state[0].view(batch, beam, -1).take_along_dim(chosen[..., None], 1).flatten(0, 1)]
