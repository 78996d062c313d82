"""The peers in training: their encoders at our sizes, with our heads in plain PyTorch."""

from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asr.data.loading import Batch
from asr.decoding.search import State
from asr.losses import OutputLayer, Topology
from asr.models import LogMel
from asr.models.packing import valid_frames
from asr.settings.compose import instantiate
from asr.settings.schema import Train
from benchmarks.loss_peers import pruned_peer


class PeerModel(nn.Module):
    """Our searches can run it."""

    def add_heads(self, config: Train, pieces: int, device: torch.device) -> None:
        sizes, joint = _encoder_sizes(config), config.model.joint["dim"]
        self.vocab_size, self.topology, self.device = pieces, Topology(), device
        self.embedding, self.mix = nn.Embedding(pieces + 1, sizes.dim), nn.Linear(2 * sizes.dim, sizes.dim)
        self.to_joint = nn.ModuleList(nn.Linear(sizes.dim, joint) for _ in range(2))
        self.to_tokens = nn.ModuleList(nn.Linear(sizes.dim, pieces + 1) for _ in range(3))
        self.output, self.pruned = nn.Linear(joint, pieces + 1), pruned_peer(device)[1]
        self.ctc_weight = config.loss.ctc_weight

    def encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Frames [B, T, dim], and their lengths on the host."""
        raise NotImplementedError

    def forward(self, batch: Batch, **pruning: float) -> Tensor:
        labels, blank, (encoded, frames) = batch.labels.to(self.device), self.vocab_size, self.encode(batch)
        predicted = self._predicted(F.pad(labels, (2, 0), value=blank).unfold(1, 2, 1))
        am, lm, ctc = self.to_tokens[0](encoded), self.to_tokens[1](predicted), self.to_tokens[2](encoded)
        output = OutputLayer(self.output.weight, self.output.bias)
        joint = self.to_joint[0](encoded), self.to_joint[1](predicted), output
        log_probs = ctc.float().log_softmax(2).transpose(0, 1)
        ctc_loss = F.ctc_loss(log_probs, labels, frames, batch.label_lengths, blank, "sum", zero_infinity=True)
        return self.pruned(*joint, am, lm, labels, frames, batch.label_lengths, **pruning) + self.ctc_weight * ctc_loss

    def initial_state(self, batch: int) -> State:
        return (torch.full((batch, 2), self.vocab_size, device=self.device),)

    def predict(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        window = torch.cat([state[0][:, 1:], tokens[:, None]], 1)
        return self.to_joint[1](self._predicted(window)), (window,)

    def join(self, encoder: Tensor, predictor: Tensor) -> Tensor:
        return self.output((encoder + predictor).relu())

    def _predicted(self, windows: Tensor) -> Tensor:
        return self.mix(self.embedding(windows).flatten(-2)).relu()


class NemoModel(PeerModel):
    """NeMo's front end, SpecAugment and encoder. Its subsampling gets our width, a quarter of its usual or less."""

    def __init__(self, config: Train, pieces: int, device: torch.device, identical: bool = False) -> None:
        from nemo.collections.asr import modules

        super().__init__()
        sizes, masks = _encoder_sizes(config), config.data.spec_augment
        self.frontend = modules.AudioToMelSpectrogramPreprocessor(window_size=0.025, features=80, dither=0.0)
        self.augment = modules.SpectrogramAugmentation(
            masks.frequency_masks, masks.time_masks, round(masks.frequency_width), masks.time_width
        )
        self.encoder = modules.ConformerEncoder(
            80,
            sizes.layers,
            sizes.dim,
            subsampling="dw_striding",
            subsampling_factor=sizes.subsampling,
            subsampling_conv_channels=sizes.subsampling_channels,
            ff_expansion_factor=sizes.expansion,
            conv_kernel_size=sizes.kernel,
            n_heads=sizes.heads,
            xscaling=not identical,
            dropout=sizes.dropout,
            dropout_pre_encoder=sizes.dropout,
            dropout_emb=0.0,
            use_pytorch_sdpa=device.type == "cuda",
        )
        for layer in self.encoder.layers if identical else ():  # ours has no dropout inside its feed-forward layers
            layer.feed_forward1.dropout.p = layer.feed_forward2.dropout.p = 0.0
        self.add_heads(config, pieces, device)

    def encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        features, lengths = self.frontend(input_signal=batch.audio, length=batch.samples.to(self.device))
        if self.training:
            features = self.augment(input_spec=features, length=lengths)
        encoded, frames = self.encoder(audio_signal=features, length=lengths)
        return encoded.transpose(1, 2), frames.cpu()


class TransformersModel(PeerModel):
    """The padded Conformer of transformers' Parakeet. It gets our front end and SpecAugment, since its own is slow."""

    def __init__(self, config: Train, pieces: int, device: torch.device, identical: bool = False) -> None:
        import transformers

        super().__init__()
        sizes = _encoder_sizes(config)
        self.frontend, self.augment = LogMel("parakeet"), instantiate(config.data.spec_augment)
        shape = transformers.ParakeetEncoderConfig(
            hidden_size=sizes.dim,
            num_hidden_layers=sizes.layers,
            num_attention_heads=sizes.heads,
            intermediate_size=sizes.expansion * sizes.dim,
            conv_kernel_size=sizes.kernel,
            subsampling_factor=sizes.subsampling,
            subsampling_conv_channels=sizes.subsampling_channels,
            dropout=sizes.dropout,
            activation_dropout=0.0 if identical else sizes.dropout,
            attention_dropout=0.0,
            layerdrop=0.0,
        )
        self.encoder = transformers.ParakeetEncoder(shape)
        self.add_heads(config, pieces, device)

    def encode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        features, lengths = self.frontend(batch.audio, batch.samples)
        valid = valid_frames(lengths, features.shape[1], self.device)
        encoded = self.encoder(self.augment(features, lengths), valid.long()).last_hidden_state
        return encoded, -(-lengths // self.encoder.config.subsampling_factor)


def _encoder_sizes(config: Train) -> SimpleNamespace:
    return SimpleNamespace(**config.model.encoder)
