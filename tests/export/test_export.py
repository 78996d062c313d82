import numpy as np
import pytest
import sherpa_onnx
import torch
from tones import STREAMS, speak, untrained

import asr
import asr.export
from asr.export import export, graphs, int8
from asr.export.sherpa import flush_samples
from asr.models import LogMel, frontend
from asr.settings.compose import plain
from asr.store import StoredModel, open_model
from asr.store.exported import ExportedNetwork
from asr.store.model_folder import save_folder

SENTENCES = ["DO RE MI", "FA", "MI RE FA DO"]


def stored(*overrides):
    config, tokenizer, network = untrained(*overrides)
    return StoredModel(plain(config.model), tokenizer, network.state_dict(), "test")


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--int8"]])
def test_an_export_writes_the_same_words_here_and_in_sherpa_onnx(tmp_path, trained, asr_command, options):
    asr_command("export", trained, tmp_path, *options)
    clips = [speak(text) for text in SENTENCES]
    expected = asr.load(trained).transcribe(clips)
    for decoder in ("greedy", "modified_beam"):
        assert [result.text for result in asr.load(tmp_path, [f"decoder={decoder}"]).transcribe(clips)] == SENTENCES

    files = (str(tmp_path / name) for name in (*graphs.GRAPHS, "tokens.txt"))
    sherpa = sherpa_onnx.OfflineRecognizer.from_transducer(*files, model_type="")
    for clip, ours in zip(clips, expected, strict=True):
        stream = sherpa.create_stream()
        stream.accept_waveform(16_000, clip)
        sherpa.decode_stream(stream)
        assert stream.result.text == ours.text
        assert options or stream.result.timestamps[0] == pytest.approx(ours.words[0].start)


@pytest.mark.slow
@pytest.mark.parametrize("factor", [4, 8])
@torch.no_grad()
def test_the_encoder_runs_at_every_length_and_batch(tmp_path, factor):
    model = stored(f"model.encoder.subsampling={factor}", "model.encoder.layers=2")
    export(model, tmp_path)
    network, exported = model.build(), ExportedNetwork(tmp_path)
    for length in range(441, 449):
        for lengths in ([length], [length - 9, length, 3]):
            inputs = torch.randn(len(lengths), length, 80), torch.tensor(lengths)
            torch.testing.assert_close(exported.encode(*inputs), network.encode(*inputs), atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        ["model.encoder.positions=relative", "model.encoder.conv_norm=batch"],
        ["model/predictor=lstm", "model.predictor.layers=2"],
        ["model/predictor=transformer", "model/joint=additive"],
    ],
)
def test_other_architectures_export(tmp_path, overrides):
    assert export(stored(*overrides), tmp_path) < 1e-4


def test_a_wrong_graph_fails_the_check_and_leaves_the_earlier_export(tmp_path, monkeypatch):
    export(stored(), tmp_path / "out")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    right = graphs.JoinerGraph.forward
    monkeypatch.setattr(graphs.JoinerGraph, "forward", lambda self, a, b: right(self, a, b * 0.9))
    with pytest.raises(asr.InputError, match="exported joiner at batch 1 differs from PyTorch"):
        export(stored(), tmp_path / "out")
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_export_refuses_to_overwrite_other_files_or_export_twice(tmp_path, run, asr_command):
    assert "was not written by `asr export`" in asr_command("export", run, run / "model", status=1).err
    for _ in range(2):
        asr_command("export", run, tmp_path / "out")
    assert "only runs" in asr_command("export", tmp_path / "out", tmp_path / "again", status=1).err


def test_export_says_when_sherpa_onnx_cannot_run_it(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(asr.export.log, "warning", lambda *message: warnings.append(message))
    export(stored("loss=pruned_tdt", "loss.topology.durations=[0,1,2,4]"), tmp_path)
    assert "durations" in warnings[0][1]


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--int8", "--chunk-ms", "160"]])
def test_a_streaming_export_writes_the_same_words_here_and_in_sherpa_onnx(tmp_path, streaming, asr_command, options):
    asr_command("export", streaming, tmp_path, *options)
    exported, chunk_ms = asr.load(tmp_path), 160 if options else 320
    clips = [np.pad(speak(text), (0, flush_samples(chunk_ms))) for text in SENTENCES]
    expected = asr.load(streaming, [f"chunk_ms={chunk_ms}"]).transcribe(clips)
    assert [result.text for result in exported.transcribe(clips)] == [result.text for result in expected] == SENTENCES

    encoder, decoder, joiner, tokens = (str(tmp_path / name) for name in (*graphs.GRAPHS, "tokens.txt"))
    sherpa = sherpa_onnx.OnlineRecognizer.from_transducer(tokens, encoder, decoder, joiner, model_type="")
    streams = [sherpa.create_stream() for _ in clips]
    for stream, clip in zip(streams, clips, strict=True):
        stream.accept_waveform(16_000, clip)
    ours = LogMel("online")(torch.from_numpy(clips[0])[None], torch.tensor([len(clips[0])]))[0][0, :120]
    np.testing.assert_allclose(np.reshape(streams[0].get_frames(0, 120), (120, 80)), ours, atol=2e-3)
    while ready := [stream for stream in streams if sherpa.is_ready(stream)]:
        sherpa.decode_streams(ready)
    assert [sherpa.get_result(stream) for stream in streams] == SENTENCES


def test_streaming_tdt_runs_in_our_search_and_export_says_that_sherpa_onnx_cannot(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(asr.export.log, "warning", lambda *message: warnings.append(message))
    model = stored("loss=pruned_tdt", *STREAMS)
    export(model, tmp_path / "export")
    save_folder(model, tmp_path / "model")
    assert "no streaming search for TDT" in warnings[0][1]
    stream = asr.load(tmp_path / "export", ["chunk_ms=160"]).stream()
    stream.feed(speak("DO RE MI FA"))
    (expected,) = asr.load(tmp_path / "model", ["chunk_ms=160"]).transcribe(speak("DO RE MI FA"))
    assert " ".join(word.word for word in stream.finish().stable) == expected.text != ""


def test_another_mel_cut_off_fails_the_check_inside_sherpa_onnx(tmp_path, run, monkeypatch, asr_command):
    filters = frontend.melscale_fbanks
    monkeypatch.setattr(
        frontend, "melscale_fbanks", lambda n, low, _, *rest, **more: filters(n, low, 4000, *rest, **more)
    )
    assert "in sherpa-onnx; nothing was written" in asr_command("export", run, tmp_path / "out", status=1).err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_int8_frames_do_not_depend_on_the_batch_and_a_wrong_scale_fails_the_check(tmp_path, run, monkeypatch):
    export(open_model(run), tmp_path / "good", int8=True)
    encoder, clips = asr.load(tmp_path / "good").encoder, [speak("DO RE"), 3 * speak("FA MI RE DO FA")]
    alone, together, exact = encoder(clips[:1])[0], encoder(clips)[0], asr.load(run).encoder(clips)[0]
    assert (alone - together).norm() < 0.2 * (alone - exact).norm() < 0.01 * exact.norm()
    monkeypatch.setitem(int8.SHARED, "int8.step", np.float32(10))
    with pytest.raises(asr.InputError, match="in int8 the encoder differs"):
        export(open_model(run), tmp_path / "bad", int8=True)
    assert not (tmp_path / "bad").exists()
