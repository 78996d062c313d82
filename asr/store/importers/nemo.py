"""NeMo's `.nemo` archives: a tar file with a config, a tokenizer and weights.

Nothing is unpacked to disk, the classes that the config names are only compared with names that we know, and the
weights are read as plain tensors.
"""

import io
import pickle
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO, Any

import torch
import yaml
from torch import Tensor

from asr.core.errors import InputError
from asr.store.importers.conformers import Architecture, Heads, imported, naming, require
from asr.store.model_folder import StoredModel
from asr.text.tokenizer import Tokenizer

SUFFIX = ".nemo"
CONFIG = "model_config.yaml"
WEIGHTS = "model_weights.ckpt"
MOST_SMALL_BYTES = 50_000_000  # of a config or a tokenizer

# The values that our network has, by setting. NeMo's default is among them.
FRONT_END: dict[str, list[Any]] = {
    "sample_rate": [16_000],
    "window_stride": [0.01],
    "window": ["hann"],
    "n_fft": [512, None],
    "normalize": ["per_feature", "NA", None, False],
    "preemph": [0.97],
    "lowfreq": [0],
    "highfreq": [None, 8_000],
    "log": [True],
    "log_zero_guard_type": ["add"],
    "log_zero_guard_value": [2**-24],
    "mag_power": [2],
    "mel_norm": ["slaney"],
    "frame_splicing": [1],
    "exact_pad": [False],
}
ENCODER: dict[str, list[Any]] = {
    "self_attention_model": ["rel_pos"],
    "subsampling": ["striding", "dw_striding"],
    "conv_norm_type": ["batch_norm", "layer_norm"],
    "att_context_style": ["regular", "chunked_limited"],
    "conv_context_style": ["regular"],
    "reduction": [None],
}


def load_archive(path: Path) -> StoredModel:
    try:
        with tarfile.open(path) as archive, naming(path):
            members = {PurePosixPath(member.name).name: member for member in archive if member.isfile()}
            if CONFIG not in members or WEIGHTS not in members:
                raise InputError(f"{path} is no NeMo model: it lacks {CONFIG} or {WEIGHTS}")
            config = _config(archive, members[CONFIG])
            architecture = _architecture(config)
            tokenizer = _tokenizer(archive, members, config["tokenizer"])
            return imported(architecture, _weights(archive, members[WEIGHTS], path), tokenizer, path)
    except (tarfile.TarError, EOFError, zlib.error, RuntimeError, yaml.YAMLError) as error:
        raise InputError(f"{path} is damaged, or is no NeMo model ({str(error).splitlines()[0]})") from None


def check_start(stream: IO[bytes], name: str) -> None:
    """Refuse an archive by its config, if that comes before its weights, as NeMo writes it. No more is read."""
    with tarfile.open(fileobj=stream, mode="r|*") as archive, naming(name):
        for member in archive:
            if PurePosixPath(member.name).name == CONFIG and member.isfile():
                _architecture(_config(archive, member))
                return
            if member.size > MOST_SMALL_BYTES:
                return


def _small_file(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    require(member.size <= MOST_SMALL_BYTES, f"a {member.name} of {member.size:,} bytes")
    return _opened(archive, member).read()


def _opened(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    file = archive.extractfile(member)
    assert file is not None
    return file


def _config(archive: tarfile.TarFile, member: tarfile.TarInfo) -> dict[str, Any]:
    return yaml.safe_load(_small_file(archive, member))


def _tokenizer(archive: tarfile.TarFile, members: dict[str, tarfile.TarInfo], settings: dict[str, Any]) -> Tokenizer:
    """Its path is `nemo:` and a member's name, or in older archives where the file lay during training."""
    name = PurePosixPath(settings.get("model_path", "tokenizer.model").removeprefix("nemo:")).name
    return Tokenizer(_small_file(archive, members[name]))


def _weights(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> dict[str, Tensor]:
    file = _opened(archive, member)
    if not isinstance(archive.fileobj, io.BufferedReader):  # in a compressed archive, each seek would start again
        file = io.BytesIO(file.read())
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(f"{path} holds more than tensors in its weights, so it could run code; refused") from None


def _architecture(config: dict[str, Any]) -> Architecture:
    front_end, encoder = config["preprocessor"], config["encoder"]
    require(_class(encoder) == "ConformerEncoder", f"the encoder {_class(encoder)}")
    require(_class(front_end) == "AudioToMelSpectrogramPreprocessor", f"the front end {_class(front_end)}")
    for settings, supported in ((front_end, FRONT_END), (encoder, ENCODER)):
        for key, values in supported.items():
            require(key not in settings or settings[key] in values, f"{key}={settings.get(key)!s:.80}")
    require(front_end.get("window_size") == 0.025, f"window_size={front_end.get('window_size', 0.02)}")
    require((config.get("tokenizer") or {}).get("type") == "bpe", "no single SentencePiece tokenizer")
    dim = encoder["d_model"]
    require(encoder.get("feat_out", -1) in (-1, dim), "a projection after the encoder")
    channels = encoder.get("subsampling_conv_channels", -1)
    kernel = encoder.get("conv_kernel_size", 31)
    chunks, left_context = _contexts(encoder, kernel)
    return Architecture(
        bins=encoder["feat_in"],
        normalises=front_end.get("normalize", "per_feature") == "per_feature",
        scales_input=encoder.get("xscaling", True),
        dim=dim,
        layers=encoder["n_layers"],
        attention_heads=encoder.get("n_heads", 4),
        kernel=kernel,
        expansion=encoder.get("ff_expansion_factor", 4),
        dropout=encoder.get("dropout", 0.1),
        conv_norm=encoder.get("conv_norm_type", "batch_norm").removesuffix("_norm"),
        subsampling=encoder.get("subsampling_factor", 4),
        subsampling_channels=dim if channels == -1 else channels,
        heads=_heads(config),
        separable=encoder.get("subsampling") == "dw_striding",
        chunks=chunks,
        left_context=left_context,
    )


def _contexts(encoder: dict[str, Any], kernel: int) -> tuple[list[int] | None, int | None]:
    """The chunk sizes and the left context of a cache-aware encoder. Neither for one that hears whole clips."""
    contexts = encoder.get("att_context_size") or [-1, -1]
    contexts = contexts if isinstance(contexts[0], list) else [contexts]
    left, right = contexts[0]
    convolution = encoder.get("conv_context_size")
    causal_subsampling = encoder.get("causal_downsampling", False)
    if (left, right) == (-1, -1):
        is_centred = convolution in (None, [kernel // 2] * 2) and not causal_subsampling
        require(is_centred, "causal convolutions with unlimited attention")
        return None, None
    is_chunked = encoder.get("att_context_style") == "chunked_limited"
    require(left > 0 and (right == 0 or (is_chunked and right > 0)), f"attention over [{left}, {right}] frames")
    require(
        convolution in ("causal", [kernel - 1, 0]) and causal_subsampling, "chunks with convolutions that look ahead"
    )
    return [ahead + 1 for back, ahead in contexts if back == left and (ahead == 0 or (is_chunked and ahead > 0))], left


def _heads(config: dict[str, Any]) -> Heads:
    decoder = config["decoder"]
    if _class(decoder) == "ConvASRDecoder":
        return Heads()
    require(_class(decoder) == "RNNTDecoder", f"the decoder {_class(decoder)}")
    joint = config["joint"]
    require(_class(joint) == "RNNTJoint", f"the joint {_class(joint)}")
    require(not decoder.get("normalization_mode"), "a normalised LSTM")
    durations: list[int] = []
    if extras := joint.get("num_extra_outputs"):
        durations = (config.get("decoding") or {}).get("durations") or []
        require(len(durations) == extras, "extra outputs that are not TDT's durations")
    return Heads(
        kind="tdt" if durations else "rnnt",
        has_ctc="aux_ctc" in config,
        durations=durations,
        predictor_dim=decoder["prednet"]["pred_hidden"],
        predictor_layers=decoder["prednet"]["pred_rnn_layers"],
        joint_dim=joint["jointnet"]["joint_hidden"],
        activation=joint["jointnet"]["activation"].lower(),
    )


def _class(settings: dict[str, Any]) -> str:
    return str(settings.get("_target_") or settings.get("cls")).rpartition(".")[2][:80]
