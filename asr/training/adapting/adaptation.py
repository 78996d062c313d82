"""The network that an adaptation trains, and its loss."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from asr import accelerate
from asr.accelerate.lora import SCALE, add_lora, merge_lora
from asr.audio.samples import Samples
from asr.core.devices import has_int8, upload
from asr.data.loading import Batch
from asr.inference import Recognizer
from asr.inference.options import Options
from asr.models import Encoded
from asr.settings.compose import plain
from asr.settings.schema import Train
from asr.store import StoredModel
from asr.training.adapting.stages import LowerBlocks
from asr.training.adapting.teacher import Teacher
from asr.training.dropout import without_dropout
from asr.training.finetune import frozen_precision
from asr.training.training_set import TrainingSet
from asr.training.vocabulary import new_rows, with_vocabulary

log = logging.getLogger(__name__)

NEW_LANGUAGE = 0.1  # the share of the transcripts' labels that are new, from which the predictor and joint are trained


class Adaptation:
    """`network` is `origin` with something to train. Whatever is frozen is `origin`'s own tensor, and not a copy."""

    def __init__(self, settings: Train, origin: StoredModel, data: TrainingSet) -> None:
        self.settings = settings
        self.origin = origin
        self.start = replace(with_vocabulary(origin, data.tokenizer), config=plain(settings.model))
        self.network = self.start.build().train().requires_grad_(False)
        self.new_rows = new_rows(origin, data.tokenizer)  # of the weights in which only those are trained
        new_share = data.label_counts[origin.tokenizer.size :].sum() / max(data.label_counts.sum(), 1)
        self._unfreeze(trains_heads=new_share >= NEW_LANGUAGE or not settings.finetune.lora_rank)
        # Training takes the frozen blocks' frames in int8, which is twice as fast. Dev WER takes them as they will be.
        self.lower: LowerBlocks | None = None
        self.exact_lower: LowerBlocks | None = None

    def _unfreeze(self, trains_heads: bool) -> None:
        network = self.network
        finetune = self.settings.finetune
        blocks = network.encoder.repeated_blocks() or [network.encoder]
        upper = blocks[-(finetune.blocks or len(blocks)) :]
        self.frozen_blocks = len(blocks) - len(upper)
        heads = [part for name, part in network.named_children() if name not in ("frontend", "encoder")]
        whole = (heads if trains_heads else []) + ([] if finetune.lora_rank else upper)
        for weight in [*map(network.get_parameter, self.new_rows), *nn.ModuleList(whole).parameters()]:
            weight.data = weight.data.clone()
            weight.requires_grad_()
        if finetune.lora_rank:
            add_lora(upper, finetune.lora_rank)
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm1d):
                layer.eval()  # small batches of one kind of speech would spoil its statistics
        how = f"LoRA of rank {finetune.lora_rank} on" if finetune.lora_rank else "the weights of"
        self.description = f"{how} the top {len(upper)} of the encoder's {len(blocks)} blocks"
        if trains_heads:
            self.description += ", and all that follows the encoder"
            self.new_rows = {}
        elif self.new_rows:
            self.description += ", and the new labels' rows"

    def own_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Those of the network's `weights` that the source cannot supply."""
        trained = {name for name, weight in self.network.named_parameters() if weight.requires_grad}
        return {name: weight for name, weight in weights.items() if name in trained or name.endswith(SCALE)}

    def begin(self) -> None:
        """Call this once the network is on its device."""
        network = self.network
        for name, rows in self.new_rows.items():
            network.get_parameter(name).register_hook(partial(_only_rows, rows))
        self.precision = frozen_precision(self.settings, network.device)
        cache = self.settings.finetune.cache
        if cache and network.device.type == "cpu":
            self.lower = self.exact_lower = LowerBlocks(self.origin, self.frozen_blocks, self.precision, cache)
            if has_int8(network.device):
                self.lower = LowerBlocks(self.origin, self.frozen_blocks, "int8", cache)
        on_device = network.state_dict()
        changing = self.own_weights(on_device)
        weights = {
            name: weight.to(network.device) if name in changing else on_device[name]
            for name, weight in self.origin.weights.items()
        }
        self.source = self.recognizer(replace(self.origin, weights=weights))
        teaching = self.lower.serving(self.source) if self.lower else self.source
        self.teacher = Teacher(teaching, self.start.tokenizer, clips_recur=bool(cache))

    def model(self, weights: dict[str, Tensor]) -> StoredModel:
        """The plain model that the network is with these `weights`."""
        merged = merge_lora(self.network.state_dict() | weights)
        return replace(self.start, weights=merged, source=Path(self.settings.run.dir))

    def recognizer(self, model: StoredModel) -> Recognizer:
        """For the source or a `model` made from it, with weights on the network's device."""
        network = accelerate.for_inference(model.build().to(self.network.device))
        recognizer = Recognizer(network, model.tokenizer, self.settings.decoder, Options(precision=self.precision))
        return self.exact_lower.serving(recognizer) if self.exact_lower else recognizer

    def drift(self, batch: Batch) -> Tensor:
        """How far the network has moved from its source on some general speech, in nats per label."""
        clips, heard = self.teacher.lesson(batch)
        with without_dropout(self.network):
            return self.teacher.divergence(self.network, self.encode(clips), heard)

    def encode(self, clips: Sequence[Samples]) -> Encoded:
        """With no augmentation."""
        network = self.network
        if self.lower:
            return self.lower.encode(network, clips)
        audio = upload(pad_sequence(list(map(torch.from_numpy, clips)), batch_first=True), network.device)
        features, lengths = network.frontend(audio, torch.tensor([len(clip) for clip in clips]))
        return network.encoder(network.normalise(features), lengths)


def _only_rows(rows: slice, grad: Tensor) -> Tensor:
    kept = torch.zeros_like(grad)
    kept[rows] = grad[rows]
    return kept
