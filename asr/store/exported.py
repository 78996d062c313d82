"""An exported folder on ONNX Runtime, behind the same calls as the PyTorch network."""

import hashlib
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from asr.core.errors import InputError
from asr.core.records import SAMPLE_RATE
from asr.core.topology import Topology
from asr.models import LogMel
from asr.models.cache import FRAMES_DONE, Cache, StreamState
from asr.models.frontend import HOP
from asr.settings.compose import instantiate
from asr.store.guard import check_classes
from asr.store.model_folder import CONFIG, read_description


class ExportedNetwork:
    """The graphs follow sherpa-onnx's NeMo layout, which docs/export.md gives."""

    device = torch.device("cpu")

    def __init__(self, folder: Path) -> None:
        config, self.tokenizer = read_description(folder)
        check_classes(config["frontend"], folder / CONFIG)  # the graphs stand for all the other parts
        self.frontend: LogMel = instantiate(config["frontend"])
        self.vocab_size = self.tokenizer.size
        self.topology = Topology(**config["topology"])
        self.utterance_seconds: float | None = config.get("utterance_seconds")
        self.is_causal = bool(config["encoder"].get("chunks"))
        self._encoder = _Graph(folder / "encoder.onnx")
        metadata = self._encoder.session.get_modelmeta().custom_metadata_map
        of_predictor = ["pred_rnn_layers", "pred_hidden"] if self.topology.has_joint else []
        if not {"subsampling_factor", *of_predictor} <= metadata.keys():
            raise InputError(f"{folder / 'encoder.onnx'} was not written by `asr export`")
        self.subsampling = int(metadata["subsampling_factor"])
        self._state_shape = [int(metadata[key]) for key in of_predictor]
        if self.topology.has_joint:
            self._decoder = _Graph(folder / "decoder.onnx")
            self._joiner = _Graph(folder / "joiner.onnx")
        self._folder = folder
        shift = int(metadata.get("chunk_shift", 0))
        self.chunks = (shift // self.subsampling,) if shift else ()
        self.chunk_ms = 1000 * HOP * shift // SAMPLE_RATE or None
        self._cache_shapes = [
            [int(metadata[f"cache_last_{name}_dim{axis}"]) for axis in (1, 2, 3)]
            for name in ("channel", "time")
            if shift
        ]

    def encode(self, features: Tensor, lengths: Tensor, project: bool = True) -> tuple[Tensor, Tensor]:
        if self.chunks:
            raise InputError("a streaming export cannot hear a clip whole; use the model that it came from")
        frames, lengths = self._encoder(features.transpose(1, 2), lengths)
        return self._by_frame(frames), lengths

    def _by_frame(self, output: Tensor) -> Tensor:
        """[N, T, H]. Only a CTC model's graph gives that already."""
        return output.transpose(1, 2) if self.topology.has_joint else output

    def project(self, frames: Tensor, ctc: bool = False) -> Tensor:
        """The encoder's graph ends with the projection."""
        if ctc and self.topology.has_joint:
            raise InputError("an exported folder has no CTC head; use the model that it came from")
        return frames

    def initial_cache(self, batch: int, room: int = 0) -> StreamState:
        """In the order of the graph's inputs."""
        keys, rest = (torch.zeros(batch, *shape) for shape in self._cache_shapes)
        return {"keys": keys, "rest": rest, FRAMES_DONE: torch.zeros(batch, dtype=torch.int64)}

    def encode_chunk(self, features: Tensor, lengths: Tensor, cache: Cache, ctc: bool = False) -> Tensor:
        names = list(cache.state)
        frames, _, *next_state = self._encoder(features.transpose(1, 2), lengths, *(cache[name] for name in names))
        for name, value in zip(names, next_state, strict=True):
            cache[name] = value
        return self.project(self._by_frame(frames), ctc)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.frontend.style.encode())
        for path in sorted(self._folder.glob("encoder.*")):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def initial_state(self, batch: int) -> tuple[Tensor, ...]:
        return tuple(torch.zeros(batch, *self._state_shape) for _ in range(2))

    def predict(self, tokens: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        ones = torch.ones(len(tokens), dtype=torch.int32)
        output, _, *after = self._decoder(tokens[:, None].int(), ones, *(part.transpose(0, 1) for part in state))
        return output[..., 0], tuple(part.transpose(0, 1) for part in after)

    def join(self, encoder: Tensor, predictor: Tensor) -> Tensor:
        return self._joiner(encoder[..., None], predictor[..., None])[0][:, 0, 0]


class _Graph:
    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # three sessions share the cores
        try:
            self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise InputError(f"cannot load {path}: {str(error).splitlines()[0]}") from None
        self._path = path
        self._names = [item.name for item in self.session.get_inputs()]

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        if len(inputs) != len(self._names):
            raise InputError(f"{self._path} does not belong with the other graphs in its folder")
        feed = {name: np.ascontiguousarray(x.numpy()) for name, x in zip(self._names, inputs, strict=True)}
        return [torch.from_numpy(output) for output in self.session.run(None, feed)]
