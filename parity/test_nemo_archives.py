"""Archives that NeMo saved, in our network against NeMo's own. Run with `make parity`."""

import numpy as np
import pytest
import torch
from nemo_models import VARIANTS, build, encode

import asr
from asr.data.general_speech import general_speech
from asr.inference.chunks import FLUSH_SAMPLES

CLOSE = {"atol": 2e-3, "rtol": 1e-3}
CLIPS = [general_speech()[0], general_speech()[1][:20_333]]


@pytest.fixture(scope="module", params=VARIANTS)
def saved(request, tmp_path_factory):
    return build(request.param, tmp_path_factory.mktemp("nemo"))


def their_text(model, frames, ctc):
    with torch.inference_mode():
        frames, lengths = frames.T[None], torch.tensor([len(frames)])
        if not ctc:
            return " ".join(model.decoding.rnnt_decoder_predictions_tensor(frames, lengths)[0].text.split())
        head, decoding = getattr(model, "ctc_decoder", model.decoder), getattr(model, "ctc_decoding", model.decoding)
        text = decoding.ctc_decoder_predictions_tensor(head(encoder_output=frames), lengths)[0].text
    return " ".join(text.split())


def letters(text):
    """NeMo writes a mark for <unk>, with spaces around it."""
    return "".join(filter(str.isalpha, text))


def searches(model):
    has_joint = hasattr(model, "joint")
    return ["greedy"] * has_joint + ["ctc_greedy"] * (hasattr(model, "ctc_decoder") or not has_joint)


def test_frames_and_text_equal_nemos(saved):
    model, archive = saved
    for search in searches(model):
        ours = asr.load(archive, [f"decoder={search}"], device="cpu")
        for frames, projected, clip in zip(ours.encoder.unprojected(CLIPS), ours.encoder(CLIPS), CLIPS, strict=True):
            expected = encode(model, clip)
            torch.testing.assert_close(frames, expected, **CLOSE)
            text = ours.tokenizer.text(ours.search.decode([projected])[0][0].tokens)
            assert letters(text) == letters(their_text(model, expected, ctc=search != "greedy")) != ""


@torch.inference_mode()
def their_stream(model, clip):
    """By NeMo's own cached steps. Its first chunk is shorter, and the later ones begin with earlier features."""
    encoder = model.encoder
    features, lengths = model.preprocessor(input_signal=torch.tensor(clip)[None], length=torch.tensor([len(clip)]))
    settings = encoder.streaming_cfg
    first, later = settings.chunk_size
    cache = encoder.get_initial_cache_state(1)
    features = torch.nn.functional.pad(features[..., : lengths[0]], (settings.pre_encode_cache_size[1], 0))
    chunks = []
    for end in range(first, int(lengths[0]) + 1, later):
        back = later + settings.pre_encode_cache_size[1] if chunks else first
        chunk = features[..., : end + settings.pre_encode_cache_size[1]][..., -back:]
        frames, _, *cache = encoder.cache_aware_stream_step(
            chunk, torch.tensor([back]), *cache, drop_extra_pre_encoded=settings.drop_extra_pre_encoded * bool(chunks)
        )
        chunks.append(frames[0].T)
    return torch.cat(chunks)


@pytest.mark.parametrize("chunk", [4, 2, 1])
def test_a_stream_equals_nemos(saved, chunk):
    model, archive = saved
    if model.encoder.att_context_style != "chunked_limited":
        pytest.skip("it hears whole clips")
    model.encoder.set_default_att_context_size([8, chunk - 1])
    search = searches(model)[0]
    chunk_ms = 10 * chunk * model.encoder.subsampling_factor
    ours = asr.load(archive, [f"decoder={search}", f"chunk_ms={chunk_ms}"], device="cpu")
    intake = ours.chunk_encoder.start()
    intake.add(CLIPS[1])
    intake.end()
    chunks = []
    while ours.chunk_encoder.is_ready(intake):
        chunks += ours.chunk_encoder.step([intake])
    found = torch.cat(chunks)
    flushed = np.pad(CLIPS[1], (0, FLUSH_SAMPLES))
    whole = encode(model, flushed)
    stepped = their_stream(model, flushed)
    model.encoder.set_default_att_context_size([8, 3])
    with torch.inference_mode():
        torch.testing.assert_close(found, ours.network.project(whole), **CLOSE)
        if chunk > 1:  # with one frame, NeMo's own second chunk would need features from before the clip
            torch.testing.assert_close(found[: len(stepped)], ours.network.project(stepped), **CLOSE)
    text = ours.tokenizer.text(ours.search.decode([found])[0][0].tokens)
    assert letters(text) == letters(their_text(model, whole, ctc=search != "greedy")) != ""
