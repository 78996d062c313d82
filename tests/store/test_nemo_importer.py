"""A tiny streaming model that NeMo saved itself. parity/nemo_models.py made it, and parity/ has the other kinds."""

import io
import os
import tarfile

import numpy as np
import pytest
import safetensors.torch
import torch
from archives import ARCHIVE, changed_archive

import asr
from asr.data.general_speech import general_speech
from asr.inference.chunks import FLUSH_SAMPLES
from asr.store import open_model

CLIP = general_speech()[0]


@pytest.mark.parametrize("compression", ["", "gz"])
def test_its_frames_equal_nemos(tmp_path, compression):
    (tmp_path / "model.nemo").write_bytes(changed_archive(compression=compression))
    (frames,) = asr.load(tmp_path / "model.nemo", device="cpu").encoder.unprojected([CLIP])
    expected = safetensors.torch.load_file(ARCHIVE.with_name("frames.safetensors"))["frames"]
    torch.testing.assert_close(frames, expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("chunk", [1, 4, 5])
@torch.inference_mode()
def test_streams_of_different_ages_give_the_frames_of_whole_clips(chunk):
    recognizer = asr.load(ARCHIVE, [f"chunk_ms={80 * chunk}"], device="cpu")
    encoder, network = recognizer.chunk_encoder, recognizer.network
    clips = {encoder.start(): clip for clip in (CLIP[:30_001], CLIP[20_000:41_377])}
    chunks = {intake: [] for intake in clips}
    for start in range(-7_000, 31_000, 700):
        for delay, (intake, clip) in zip((7_000, 0), clips.items(), strict=True):
            if start + delay >= 0 and not intake.has_ended:
                intake.add(clip[start + delay :][:700])
                if intake.samples == len(clip):
                    intake.end()
        while ready := list(filter(encoder.is_ready, clips)):
            for intake, frames in zip(ready, encoder.step(ready), strict=True):
                chunks[intake].append(frames)
    for intake, clip in clips.items():
        audio = torch.from_numpy(np.pad(clip, (0, FLUSH_SAMPLES)))
        whole = network.encoder(*network.frontend(audio[None], torch.tensor([len(audio)])), chunk)
        expected = network.project(whole.rows[: whole.lengths[0]])
        torch.testing.assert_close(torch.cat(chunks[intake]), expected, atol=2e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--chunk-ms", "0"]], ids=["streaming", "offline"])
def test_it_exports(tmp_path, asr_command, options):
    assert "cannot run" not in asr_command("export", ARCHIVE, tmp_path, *options).err
    expected = asr.load(ARCHIVE, [] if options else ["chunk_ms=320"]).transcribe(CLIP)[0].text
    assert asr.load(tmp_path).transcribe(CLIP)[0].text == expected != ""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("modules.ConformerEncoder", "modules.SqueezeformerEncoder", "it has the encoder SqueezeformerEncoder"),
        ("nemo.collections.asr.modules.RNNTJoint", "os.system", "it has the joint system"),
        ("conv_norm_type: layer_norm", "self_attention_model: abs_pos", "self_attention_model=abs_pos"),
        ("chunked_limited", "regular", r"attention over \[8, 3\] frames"),
        ("n_heads: 2", "n_heads: ${oc.env:HOME}", "interpolation"),
        ("n_layers: 2", "n_layers: 1", "it has the weights encoder.blocks.1"),
        ("n_layers: 2", "n_layers: !!python/object/apply:os.getpid []", "is damaged"),
        ("preprocessor:", "other:", "is damaged"),
    ],
)
def test_what_cannot_be_imported_is_named(tmp_path, old, new, message):
    (tmp_path / "model.nemo").write_bytes(changed_archive(old, new))
    with pytest.raises(asr.InputError, match=message):
        open_model(tmp_path / "model.nemo")


def test_weights_that_would_run_code_are_refused(tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Planted()}, weights := io.BytesIO())
    (tmp_path / "model.nemo").write_bytes(changed_archive(weights=weights.getvalue()))
    with pytest.raises(asr.InputError, match="could run code"):
        open_model(tmp_path / "model.nemo")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("size", [0, 700, 5 * tarfile.RECORDSIZE])
def test_an_archive_that_was_cut_short_is_named(tmp_path, size):
    (tmp_path / "model.nemo").write_bytes(ARCHIVE.read_bytes()[:size])
    with pytest.raises(asr.InputError, match="no NeMo model"):
        open_model(tmp_path / "model.nemo")
