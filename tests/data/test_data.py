import functools
import http.server
import shutil
import tarfile
import threading

import lhotse
import lhotse.recipes
import numpy as np
import pytest
import soundfile
import torch
import torchaudio
from plans import make_plan
from tones import speak, write_librispeech

from asr import InputError
from asr.audio.reading import read_audio, read_utterance
from asr.core.records import Token
from asr.data import sources
from asr.data.augment import SpecAugment
from asr.data.corpus import Corpus
from asr.data.speed import change_speed
from asr.text.tokenizer import Tokenizer


def test_prepared_cuts_are_lhotse_cuts(data):
    cuts = lhotse.CutSet.from_file(data / "dev-clean.cuts.jsonl.gz").to_eager()
    lhotse.validate(cuts, read_data=True)
    for cut, utterance in zip(cuts, Corpus(data).read("dev-clean"), strict=True):
        assert (cut.id, cut.supervisions[0].text) == (utterance.id, utterance.text)
        np.testing.assert_array_equal(cut.load_audio()[0], read_utterance(utterance))


def test_librispeech_is_read_as_lhotse_reads_it(tone_source, data):
    for split, manifests in lhotse.recipes.prepare_librispeech(tone_source / "LibriSpeech").items():
        expected = sorted((s.id, s.text, s.duration, s.speaker) for s in manifests["supervisions"])
        assert [(u.id, u.text, u.duration, u.speaker) for u in Corpus(data).read(split)] == expected


def test_download_fetches_unpacks_and_keeps_what_is_there(tmp_path, tone_source, monkeypatch, asr_command):
    (tmp_path / "mirror/12").mkdir(parents=True)
    with tarfile.open(tmp_path / "mirror/12/test-other.tar.gz", "w:gz") as archive:
        archive.add(tone_source / "LibriSpeech/test-other", "LibriSpeech/test-other")
    write_librispeech(tmp_path / "corpus", {"dev-clean": 2})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(sources, "OPENSLR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        command = "prepare", "librispeech", tmp_path / "corpus", tmp_path / "data", "--download"
        printed = asr_command(*command, "dev-clean,test-other").out
        failed = asr_command(*command, "test-clean", status=1).err
        (tmp_path / "corpus/LibriSpeech/test-other/notes.txt").write_text("mine")
        asr_command(*command, "test-other")
        (tmp_path / "mirror/12/dev-other.tar.gz").write_bytes(
            (tmp_path / "mirror/12/test-other.tar.gz").read_bytes()[:9999]
        )
        cut_short = asr_command(*command, "dev-other", status=1).err
        server.shutdown()
    assert "dev-clean: 2 utterances" in printed and "test-other: 5 utterances of 2,939 (partial" in printed
    assert "cannot download test-clean" in failed and "cannot download dev-other" in cut_short
    assert sorted(path.name for path in (tmp_path / "corpus/LibriSpeech").iterdir()) == ["dev-clean", "test-other"]
    assert (tmp_path / "corpus/LibriSpeech/test-other/notes.txt").exists()


def test_an4_holds_out_whole_speakers(tmp_path, asr_command):
    (tmp_path / "etc").mkdir()
    for part, speakers, template in (("train", range(20), "<s> DO RE </s> ({})"), ("test", [99], "MI ({})")):
        files = [f"{part}/s{speaker:02}/an{take}-s{speaker:02}-b" for speaker in speakers for take in (1, 2)]
        for name in files:
            (tmp_path / "wav" / name).parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(tmp_path / "wav" / f"{name}.wav", speak("DO"), 16_000)
        (tmp_path / f"etc/an4_{part}.fileids").write_text("\n".join(files))
        (tmp_path / f"etc/an4_{part}.transcription").write_text(
            "\n".join(template.format(f.split("/")[2]) for f in files)
        )
    asr_command("prepare", "an4", tmp_path, tmp_path / "data")
    train, dev, test = (Corpus(tmp_path / "data").read(split) for split in ("train", "dev", "test"))
    assert (len(train), len(dev), len(test)) == (36, 4, 2) and (dev[0].text, test[0].text) == ("DO RE", "MI")
    assert not {utterance.speaker for utterance in train} & {utterance.speaker for utterance in dev}


def test_bad_rows_are_listed_and_the_rest_kept(tmp_path, asr_command):
    write_librispeech(tmp_path, {"dev-clean": 6})
    files = sorted(tmp_path.rglob("*.flac"))
    files[0].unlink()
    files[1].write_text("not audio")
    soundfile.write(files[2], np.zeros(0), 16_000, format="WAV")
    files[3].write_bytes(files[3].read_bytes()[:-3000])
    voice = speak("DO", 44_100)
    soundfile.write(files[4], np.stack([voice, 0 * voice], 1), 44_100)

    command = "prepare", "librispeech", tmp_path, tmp_path / "data"
    errors = asr_command(*command, status=1).err
    assert all(str(file) in errors for file in files[:4]) and "4 left out" in errors
    assert len((tmp_path / "data/rejected.txt").read_text().splitlines()) == 4
    stereo, _ = Corpus(tmp_path / "data").read("dev-clean")
    assert np.abs(read_utterance(stereo)).max() == pytest.approx(0.15, abs=0.01)
    asr_command(*command, "--skip-bad")


def test_preparing_more_splits_keeps_the_others(tmp_path, data, asr_command):
    shutil.copytree(data, tmp_path / "data")
    asr_command("prepare", "librispeech", write_librispeech(tmp_path, {"dev-other": 2}), tmp_path / "data")
    assert Corpus(tmp_path / "data").splits.keys() == {*Corpus(data).splits, "dev-other"}


@pytest.mark.slow
def test_the_demo_corpus_is_small_and_its_sentences_are_held_out(tmp_path):
    assert sum(path.stat().st_size for path in sources.DEMO_CORPUS.iterdir()) <= 3_000_000
    splits = sources.demo(tmp_path / "audio").splits
    texts = [utterance.text for split in splits.values() for utterance in split]
    assert splits.keys() == {"train", "dev", "test"} and len(set(texts)) == len(texts)


@pytest.mark.parametrize("speed", [0.9, 1.1])
def test_speed_perturbation_changes_length_and_pitch_together(tmp_path, speed):
    soundfile.write(tmp_path / "a.wav", 0.5 * np.sin(2 * np.pi * 1000 * np.arange(16_000) / 16_000), 16_000)
    clip = torch.from_numpy(read_audio(tmp_path / "a.wav"))
    samples = change_speed(clip, speed).numpy()
    assert len(samples) == pytest.approx(16_000 / speed, abs=2)
    assert np.abs(np.fft.rfft(samples, 16_000)).argmax() == pytest.approx(1000 * speed, abs=2)


@pytest.mark.parametrize("speed", [0.5, 0.9, 0.97, 1.1, 2])
@pytest.mark.parametrize("length", [1, 161, 4001])
def test_speed_perturbation_is_torchaudios(speed, length):
    clip = torch.randn(length)
    expected = torchaudio.functional.resample(clip.double(), round(100 * speed), 100).float()
    torch.testing.assert_close(change_speed(clip, speed), expected)


@pytest.mark.parametrize(("suffix", "tolerance"), [("wav", 0), ("flac", 0), ("mp3", 1e-3), ("ogg", 1e-3)])
@pytest.mark.parametrize("start", [0.25, 3.0])
def test_a_segment_is_a_slice_of_the_whole(tmp_path, suffix, tolerance, start):
    path = tmp_path / f"long.{suffix}"
    soundfile.write(path, speak("DO RE MI FA " * 6), 16_000)
    expected = read_audio(path)[round(start * 16_000) :][:24_000]
    np.testing.assert_allclose(read_audio(path, start=start, duration=1.5), expected, atol=tolerance)


def test_a_playlist_does_not_lead_to_other_files(tmp_path):
    soundfile.write(tmp_path / "private.wav", speak("DO"), 16_000)
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile private.wav\n")
    with pytest.raises(InputError, match=r"cannot read .*list\.wav"):
        read_audio(tmp_path / "list.wav")


def test_batches_cover_the_corpus_within_both_budgets_and_with_little_padding():
    plan, tokens = make_plan()
    orders = list(plan.orders(0, 0, 1, 1))
    assert sorted(int(u.id) for order in orders for u in order.utterances) == list(range(500))
    seconds = [[u.duration / speed for u, speed in zip(o.utterances, o.speeds, strict=True)] for o in orders]
    assert all(len(batch) * max(batch) <= 100 for batch in seconds)
    assert all(len(batch) * tokens[batch].max() <= 600 for batch, _ in map(plan.batch, range(len(plan))))
    assert sum(map(sum, seconds)) > 0.94 * sum(len(batch) * max(batch) for batch in seconds)


def test_a_plan_depends_on_seed_and_epoch_alone():
    def orders(**key):
        return list(make_plan(**key)[0].orders(0, 0, 1, 1))

    assert orders(epoch=1) == orders(epoch=1)
    assert orders(epoch=2) != orders(epoch=1) != orders(epoch=1, seed=1)


def test_spec_augment_masks_each_utterance_within_its_length():
    lengths = torch.tensor([20, 200] * 50)
    zeros = SpecAugment(2, 27, 2, 0.1)(torch.ones(100, 200, 80), lengths) == 0
    frames, bins = zeros.all(2), zeros.all(1)
    assert (
        not frames[::2, 20:].any()
        and (frames.sum(1) <= 0.2 * lengths).all()
        and frames[1::2].sum(1).float().mean() > 15
    )
    assert bins.sum(1).max() <= 54 and bins.sum(1).float().mean() > 20 and len(bins.unique(dim=0)) > 90
    assert not (SpecAugment(0, 27, 0, 0.1)(torch.ones(100, 200, 80), lengths) == 0).any()


def test_warp_and_colour_are_smooth_bounded_and_fixed_within_an_utterance():
    ramp, lengths = torch.arange(80.0).expand(50, 6, 80), torch.full((50,), 6)
    for options, most in ({"warp": 3}, 3), ({"colour": 0.5}, 0.5):
        change = SpecAugment(0, 0, 0, 0, **options)(ramp, lengths) - ramp
        assert 0.9 * most < change.abs().max() <= most + 1e-4 and change.diff(dim=2).abs().max() < most / 3 + 1e-4
        assert not change.diff(dim=1).any() and len(change.unique(dim=0)) == 50


@pytest.mark.parametrize("kind", ["unigram", "bpe", "char"])
def test_the_tokenizer_gives_its_text_back(kind):
    texts = ["IT'S A naïve CAFÉ", "zero zero seven", "", "x²"]
    tokenizer = Tokenizer.train(texts, kind, 500)
    for text, labels in zip(texts, tokenizer.encode(texts), strict=True):
        words = tokenizer.words([Token(label, i, i + 1, 0.0) for i, label in enumerate(labels)], 0.04, 9.0)
        assert " ".join(word.word for word in words) == text
