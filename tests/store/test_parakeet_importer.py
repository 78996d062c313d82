"""Tiny random models that transformers saved itself, in our network against its own."""

import json

import pytest
import torch

from asr.models.cache import Cache
from asr.models.packing import valid_frames
from asr.store import open_model

transformers = pytest.importorskip("transformers")

PIECES = ["<unk>", "▁", "a", "b", "▁a", "ab"]
SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "subsampling_conv_channels": 4,
    "num_mel_bins": 24,
}
LABELS = {"vocab_size": len(PIECES) + 1, "blank_token_id": len(PIECES), "pad_token_id": 0, "decoder_hidden_size": 8}
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def saved(kind, folder):
    if kind == "streaming":
        encoder = transformers.NemotronAsrStreamingEncoderConfig(
            **SIZES, sliding_window=8, default_num_lookahead_tokens=2
        )
        config = transformers.NemotronAsrStreamingConfig(encoder_config=encoder, **LABELS)
        model = transformers.NemotronAsrStreamingForRNNT(config)
    else:
        switches = dict.fromkeys(["scale_input", "attention_bias", "convolution_bias"], kind != "TDT")
        encoder = transformers.ParakeetEncoderConfig(**SIZES, **switches)
        labels = {"vocab_size": len(PIECES) + 1, "pad_token_id": len(PIECES)} if kind == "CTC" else LABELS
        config = getattr(transformers, f"Parakeet{kind}Config")(encoder_config=encoder, **labels)
        model = getattr(transformers, f"ParakeetFor{kind}")(config)
    for name, weight in model.state_dict().items():  # a norm's ones and a bias's zeros would hide a mix-up
        if weight.is_floating_point():
            weight.copy_(torch.rand_like(weight) + 0.5 if "running_var" in name else torch.randn_like(weight) / 3)
    model.save_pretrained(folder)
    vocabulary = {"vocab": {piece: index for index, piece in enumerate(PIECES)}, "unk_token": "<unk>"}
    (folder / "tokenizer.json").write_text(json.dumps({"added_tokens": [], "model": vocabulary}))
    return model.eval()


@pytest.mark.parametrize("kind", ["TDT", "RNNT", "CTC", "streaming"])
@torch.no_grad()
def test_every_logit_equals_that_of_transformers(tmp_path, kind):
    theirs = saved(kind, tmp_path)
    network = open_model(tmp_path).build()
    lengths = torch.tensor([163, 40])
    valid = valid_frames(lengths, 163, torch.device("cpu"))
    features = torch.randn(2, 163, 24) * valid[..., None]
    inputs = {"input_features": features, "attention_mask": valid.long()}
    found, counts = network.encode(features, lengths)
    if kind != "CTC":
        tokens = inputs["decoder_input_ids"] = torch.tensor([[len(PIECES), 2, 5, 5], [len(PIECES), 4, 1, 3]])
        predicted = network.joint.predictor_projection(network.predictor(tokens[:, 1:]))
        found = network.join(found[:, :, None], predicted[:, None])
    expected = theirs(**inputs).logits
    assert found.shape == expected.shape
    for row, count in enumerate(counts):
        torch.testing.assert_close(found[row, :count], expected[row, :count], **CLOSE)


@torch.no_grad()
def test_a_stream_equals_the_cached_steps_of_transformers(tmp_path):
    theirs = saved("streaming", tmp_path).encoder
    network = open_model(tmp_path).build()
    cache, their_caches = Cache(network.initial_cache(1)), {}
    for step, chunk in enumerate(torch.randn(6, 1, 24, 24)):
        found = network.encoder.step(chunk, torch.tensor([24]), cache)
        output = theirs(chunk[:, 0 if step else network.encoder.lead :], use_cache=True, **their_caches)
        their_caches = {"past_key_values": output.past_key_values, "padding_cache": output.padding_cache}
        torch.testing.assert_close(found, output.last_hidden_state, **CLOSE)
