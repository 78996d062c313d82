"""Small random models that NeMo builds and saves itself.

    python parity/nemo_models.py tests/store/written_by_nemo

writes the one that the ordinary tests use, with what NeMo makes of their clip.
"""

import sys
import tempfile
from pathlib import Path

import safetensors.torch
import torch
from nemo.collections.asr import models
from omegaconf import OmegaConf

from asr.data.general_speech import general_speech
from asr.text.tokenizer import Tokenizer

MODULES = "nemo.collections.asr.modules"
FAST = {"subsampling": "dw_striding", "subsampling_factor": 8}
CACHE_AWARE = {
    "att_context_size": [[8, 3], [8, 1], [8, 0]],
    "att_context_style": "chunked_limited",
    "causal_downsampling": True,
    "conv_context_size": "causal",
    "conv_norm_type": "layer_norm",
}
VARIANTS = {  # the heads, and what differs from the encoder's defaults
    "conformer_ctc": ("ctc", {}),
    "conformer_rnnt": ("rnnt", {"untie_biases": False}),
    "fast_tdt": ("tdt", FAST | {"use_bias": False, "xscaling": False}),
    "fast_hybrid": ("hybrid", FAST),
    "streaming_hybrid": ("hybrid", FAST | CACHE_AWARE),
    "streaming_conformer_ctc": ("ctc", CACHE_AWARE),
}


def build(variant, folder):
    heads, encoder = VARIANTS[variant]
    tokenizer = Tokenizer.train(["the quick brown fox jumps over a lazy dog"], "bpe", 32)
    (folder / "tokenizer.model").write_bytes(tokenizer.proto)
    (folder / "vocab.txt").write_text("\n".join(tokenizer.pieces))
    sizes = {"feat_in": 80, "n_layers": 2, "d_model": 16, "n_heads": 2, "conv_kernel_size": 5, "ff_expansion_factor": 2}
    ctc = {"_target_": f"{MODULES}.ConvASRDecoder", "feat_in": 16, "num_classes": -1, "vocabulary": []}
    config = {
        "sample_rate": 16_000,
        "tokenizer": {"dir": str(folder), "type": "bpe"},
        "preprocessor": {
            "_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor",
            "window_size": 0.025,
            "features": 80,
            "n_fft": 512,
            "normalize": "NA" if "streaming" in variant else "per_feature",
        },
        "encoder": {"_target_": f"{MODULES}.ConformerEncoder", "subsampling_conv_channels": 4, **sizes, **encoder},
        "decoder": ctc,
    }
    if heads != "ctc":
        config |= {
            "model_defaults": {"enc_hidden": 16, "pred_hidden": 12},
            "decoder": {"_target_": f"{MODULES}.RNNTDecoder", "prednet": {"pred_hidden": 12, "pred_rnn_layers": 2}},
            "joint": {
                "_target_": f"{MODULES}.RNNTJoint",
                "jointnet": {"joint_hidden": 20, "activation": "relu", "dropout": 0.2 * (heads == "rnnt")},
            },
            "decoding": {"strategy": "greedy_batch", "greedy": {"max_symbols": 10}},
        }
    if heads == "tdt":
        config["joint"]["num_extra_outputs"] = 3
        config["decoding"] |= {"model_type": "tdt", "durations": [0, 1, 2]}
        config["loss"] = {"loss_name": "tdt", "tdt_kwargs": {"durations": [0, 1, 2]}}
    if heads == "hybrid":
        config["aux_ctc"] = {"decoder": ctc, "ctc_loss_weight": 0.3}
    kinds = {"ctc": models.EncDecCTCModelBPE, "hybrid": models.EncDecHybridRNNTCTCBPEModel}
    model = kinds.get(heads, models.EncDecRNNTBPEModel)(OmegaConf.create(config)).eval()
    randomise(model)
    model.save_to(folder / f"{variant}.nemo")
    return model, folder / f"{variant}.nemo"


def randomise(model):
    """A norm's ones and a bias's zeros would hide a mix-up."""
    torch.manual_seed(0)
    for name, weight in model.state_dict().items():
        if weight.is_floating_point() and not name.startswith("preprocessor"):
            is_scale = "running_var" in name or ("norm" in name and name.endswith("weight"))
            weight.copy_(torch.rand_like(weight) + 0.5 if is_scale else torch.randn_like(weight) / 3)
            if name.endswith("embed.weight"):
                weight[-1] = 0  # the blank's


@torch.inference_mode()
def encode(model, clip):
    """[T, dim]."""
    features, lengths = model.preprocessor(input_signal=torch.tensor(clip)[None], length=torch.tensor([len(clip)]))
    frames, lengths = model.encoder(audio_signal=features, length=lengths)
    return frames[0, :, : lengths[0]].T.contiguous()


if __name__ == "__main__":
    out = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        model, archive = build("streaming_hybrid", Path(scratch))
        (out / archive.name).write_bytes(archive.read_bytes())
    safetensors.torch.save_file({"frames": encode(model, general_speech()[0])}, out / "frames.safetensors")
