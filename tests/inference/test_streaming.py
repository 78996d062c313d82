import gc
import io
import json
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from fake_models import TDT, ScriptedModel, timed
from tones import STREAMS, speak, untrained

import asr
from asr.accelerate import for_inference
from asr.decoding import BeamSearch, GreedySearch, transducer
from asr.inference import Recognizer
from asr.inference.chunks import FLUSH_SAMPLES
from asr.inference.options import Options
from asr.models.cache import FRAMES_DONE, Cache
from asr.settings.compose import compose, plain


def recognizer_for(decoder, chunk, *overrides):
    """Random weights write plenty, and every near tie is a chance to differ."""
    _, tokenizer, network = untrained(*STREAMS, "model.encoder.layers=2", *overrides)
    network.feature_mean.fill_(-8), network.feature_std.fill_(3), network.joint.output.weight.detach().mul_(8)
    settings = plain(compose("decode", [f"decoder={decoder}", "decoder.max_symbols=2"]).decoder)
    return Recognizer(for_inference(network), tokenizer, settings, Options(chunk_ms=10 * network.subsampling * chunk))


@torch.inference_mode()
def masked_pass(recognizer, clip, chunk):
    network, clip = recognizer.network, np.pad(clip, (0, FLUSH_SAMPLES))
    features, lengths = network.frontend(torch.from_numpy(clip)[None], torch.tensor([len(clip)]))
    rows, lengths, _ = network.encoder(network.normalise(features), lengths, chunk)
    return network.joint.encoder_projection(rows[: lengths[0]])


def pieces(clip, rng):
    sizes = rng.choice([0, 1, 1, 159, 160, 700, 5000], len(clip))
    return np.split(clip, [cut for cut in sizes.cumsum() if cut < len(clip)])


def said(words):
    return [word.word for word in words]


@pytest.mark.parametrize("decoder", ["greedy", "beam"])
@pytest.mark.parametrize(
    ("chunk", "overrides"),
    [(1, []), (4, ["loss=pruned_tdt"]), (3, ["model.encoder.subsampling=8", "model/predictor=lstm"])],
)
def test_streams_in_random_pieces_equal_the_chunk_masked_pass_alone_and_batched(decoder, chunk, overrides):
    recognizer, rng = recognizer_for(decoder, chunk, *overrides), np.random.default_rng(0)
    clips = [speak("DO RE MI FA MI DO")[:length] for length in (22_001, 1600, 5120, 9679, 15_360 + 120)]
    expected = []
    for clip in clips:
        tokens = recognizer.search.decode([masked_pass(recognizer, clip, chunk)])[0][0].tokens
        expected.append(said(recognizer.tokenizer.words(tokens, 1, 1)))
    assert sum(len("".join(words)) for words in expected) > 10
    assert [said(result.words) for result in recognizer.transcribe(clips)] == expected

    stream, stable = recognizer.stream(), []
    for sample in clips[2]:
        stream.feed(sample[None])
        stable += stream.read().stable
    assert said([*stable, *stream.finish().stable]) == expected[2]

    queues, streams, found = [pieces(clip, rng) for clip in clips], {}, [[] for _ in clips]
    for tick in range(max(map(len, queues)) + 8 * len(clips)):
        if tick % 8 == 0 and tick // 8 < len(clips):  # late comers take over the caches of those that have left
            streams[tick // 8] = recognizer.stream()
        for index, stream in streams.items():
            stream.feed(queues[index].pop(0), last=not queues[index])
        recognizer.advance(streams.values())
        for index in list(streams):
            found[index] += said((streams[index] if queues[index] else streams.pop(index)).read().stable)
    assert found == expected


@pytest.mark.parametrize("length", [1600, 1679, 1680, 2599, 2680, 2681, 9000])
def test_streamed_frames_equal_the_chunk_masked_ones_at_every_ending(length):
    recognizer, clip = recognizer_for("greedy", 4), speak("DO RE MI")[-length:]
    encoder, frames = recognizer.chunk_encoder, []
    intake = encoder.start()
    intake.add(clip)
    intake.end()
    while encoder.is_ready(intake):
        frames += encoder.step([intake])
    torch.testing.assert_close(torch.cat(frames), masked_pass(recognizer, clip, 4), atol=1e-4, rtol=0)


def test_the_stated_right_context_is_what_a_frame_hears():
    recognizer, clip = recognizer_for("greedy", 4), speak("DO RE MI")
    reach = 5 * 640 + round(16 * recognizer.right_context_ms)  # from the end of the second chunk's first frame
    frames = [
        masked_pass(recognizer, np.r_[clip[:cut], clip[cut:] + 1], 4)[4] for cut in (len(clip), reach, reach - 16)
    ]
    assert recognizer.right_context_ms == 127.5
    assert torch.allclose(frames[0], frames[1], atol=1e-5) and not torch.allclose(frames[0], frames[2], atol=1e-4)


@torch.inference_mode()
def test_a_stream_a_week_old_hears_as_a_young_one():
    network = recognizer_for("greedy", 4).network
    outputs = []
    for age in (100, 15_000_000):
        cache, rng = (
            Cache(network.initial_cache(1) | {FRAMES_DONE: torch.tensor([age])}),
            torch.Generator().manual_seed(0),
        )
        for _ in range(3):
            frames = network.encode_chunk(torch.randn(1, 16, 80, generator=rng), torch.tensor([16]), cache)
        outputs.append(frames)
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", [GreedySearch, BeamSearch])
def test_a_jump_carries_into_the_next_chunks(kind):
    model = ScriptedModel(TDT)
    search, frames = kind(model), model.frames((2, 1), (0, 3), (1, 1), (1, 1), (1, 2), (0, 1))
    stream = search.start()
    for chunk in frames.split([2, 1, 3]):
        search.advance([stream], [chunk])
    assert timed(search.results(stream)[0]) == [(0, 1, 4), (1, 4, 6)]


def test_an_old_doubt_is_settled_wherever_the_chunks_end(monkeypatch):
    monkeypatch.setattr(transducer, "HORIZON", 8)
    model = ScriptedModel(TDT)
    search, frames = BeamSearch(model, 2), model.frames(*[(0, 1)] * 20)
    frames[1, 1] = 11.9
    for size in (20, 3):
        stream, settled = search.start(), []
        for chunk in frames.split(size):
            search.advance([stream], [chunk])
            settled += search.settle(stream)
        assert len(settled) >= 16


@pytest.mark.slow
@pytest.mark.parametrize("decoder", ["greedy", "modified_beam"])
def test_a_stream_holds_no_more_as_it_ages(streaming, decoder):
    stream, clip = asr.load(streaming, [f"decoder={decoder}", "chunk_ms=1280"]).stream(), speak("DO RE MI FA " * 30)
    sizes, words, clip = [], 0, np.pad(clip, (0, -len(clip) % 20_480))  # whole chunks, so that as much waits each time
    for round_ in range(12):
        if round_ == 2:
            tracemalloc.start()
        stream.feed(clip)
        words += len(stream.read().stable)
        if round_ in (4, 11):
            gc.collect(), sys._clear_type_cache()  # the latter holds on to names, up to a bound
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert words > 1200 and sizes[1] - sizes[0] < 40_000  # the 840 words between would take three times that


def test_silence_ends_an_utterance_and_makes_its_last_word_stable(streaming):
    stream = asr.load(streaming, ["decoder=modified_beam"]).stream(endpoint_ms=500)
    stream.feed(np.r_[speak("DO RE"), np.zeros(1600)])
    early = stream.read()
    stream.feed(np.zeros(32_000))
    late = stream.read()
    assert said(early.stable + early.provisional) == said(early.stable + late.stable) == ["DO", "RE"]
    assert early.provisional and not early.endpoints and not late.provisional
    assert late.endpoints == (pytest.approx(late.stable[-1].end + 0.5 + 0.16, abs=0.17),)
    stream.feed(speak("FA"))
    assert said(stream.finish().stable) == ["FA"]
    with pytest.raises(asr.InputError, match="has ended"):
        stream.feed(speak("FA"))


def test_the_command_writes_a_line_per_utterance_from_a_file_or_raw_pcm(tmp_path, streaming, asr_command, monkeypatch):
    clip = np.r_[speak("DO RE", 48_000), np.zeros(96_000), speak("MI FA", 48_000)]
    soundfile.write(tmp_path / "a.wav", clip, 48_000)
    assert asr_command("stream", streaming, tmp_path / "a.wav").out == "DO RE\nMI FA\n"
    raw = io.BytesIO((clip * 32767).astype("<i2").tobytes() + b"\0")
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=raw))
    printed = asr_command("stream", streaming, "-", "--rate", 48_000, "--format", "json", "chunk_ms=160")
    rows = [json.loads(line) for line in printed.out.splitlines()]
    assert [word["word"] for row in rows for word in row["stable"]] == ["DO", "RE", "MI", "FA"]
    assert sum(row["endpoint"] for row in rows) == 2 and any(row["provisional"] for row in rows)
    assert "right context up to 87.5 ms" in printed.err


def test_decode_reports_delay_against_aligned_times(tmp_path, run, streaming, data, asr_command):
    lines = [line.split() for line in asr_command("align", run, data, "test-clean").out.splitlines()]
    delays = []
    for shift in (0.0, 0.25):
        (tmp_path / "ref.ctm").write_text("".join(f"{k} 1 {float(t) + shift} {d} {w}\n" for k, _, t, d, w, _ in lines))
        options = "--splits", "test-clean", "--out", tmp_path, "--times", tmp_path / "ref.ctm", "chunk_ms=160"
        assert "90th percentile" in asr_command("decode", streaming, data, *options).out
        delays.append(json.loads((tmp_path / "results.json").read_text())["splits"]["test-clean"]["delay_ms"])
    assert abs(delays[0]["per_word"]["mean"]) < 200 and delays[0]["last_word"]["words"] >= 8
    assert delays[1]["per_word"]["mean"] == pytest.approx(delays[0]["per_word"]["mean"] - 250, abs=0.2)


def test_what_cannot_stream_says_why(tmp_path, run, streaming, asr_command):
    assert "attends to the whole clip" in asr_command("export", run, tmp_path, "--chunk-ms", 320, status=1).err
    for model, setting, message in (
        (run, "chunk_ms=20", "from 100 to 10,000"),
        (streaming, "chunk_ms=100", "multiple of 80"),
    ):
        with pytest.raises(asr.InputError, match=message):
            asr.load(model, [setting])
