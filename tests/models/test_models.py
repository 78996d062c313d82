import kaldi_native_fbank as knf
import numpy as np
import pytest
import torch
import torchaudio
from tones import untrained
from torch.nn.utils.rnn import pad_sequence
from torch.utils.flop_counter import FlopCounterMode

from asr.models import LogMel


def features(frontend, *clips):
    return frontend(pad_sequence(list(clips), True, padding_value=0.7), torch.tensor([len(clip) for clip in clips]))


@pytest.mark.parametrize("style", ["librosa", "kaldi"])
@pytest.mark.parametrize("samples", [80, 239, 240, 400, 16_001])
def test_features_equal_those_of_sherpa_onnx(style, samples):
    options = knf.FbankOptions()
    options.frame_opts.dither, options.frame_opts.snip_edges = 0, False
    options.mel_opts.num_bins, options.mel_opts.high_freq = 80, -400
    if style == "librosa":
        options.mel_opts.low_freq, options.mel_opts.is_librosa, options.frame_opts.remove_dc_offset = 0, True, False
    clip, fbank = torch.randn(samples) * 0.1 + 0.02, knf.OnlineFbank(options)
    fbank.accept_waveform(16_000, clip.tolist())
    fbank.input_finished()
    expected = torch.tensor(np.array([fbank.get_frame(i) for i in range(fbank.num_frames_ready)]))
    torch.testing.assert_close(features(LogMel(style), clip)[0][0], expected, atol=5e-3, rtol=0)


def test_the_parakeet_style_is_a_centred_spectrogram_normalised_per_utterance():
    clip = torch.randn(8_050) * 0.1
    mel = torchaudio.transforms.MelSpectrogram(
        16_000,
        512,
        400,
        160,
        n_mels=128,
        wkwargs={"periodic": False},
        pad_mode="constant",
        norm="slaney",
        mel_scale="slaney",
    )
    log_mel = (mel(torchaudio.functional.preemphasis(clip)) + 2**-24).log().T[:50]
    expected = (log_mel - log_mel.mean(0)) / (log_mel.std(0) + 1e-5)
    torch.testing.assert_close(features(LogMel("parakeet", 128), clip)[0][0], expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("style", ["librosa", "kaldi", "parakeet"])
@pytest.mark.parametrize("factor", [4, 8])
@pytest.mark.parametrize("like_nemo", [[], ["model.encoder.positions=relative", "model.encoder.conv_norm=batch"]])
def test_frames_do_not_depend_on_the_batch(style, factor, like_nemo):
    *_, network = untrained(
        f"model.frontend.style={style}", f"model.encoder.subsampling={factor}", "model.encoder.layers=2", *like_nemo
    )
    network.feature_mean.normal_()
    clips = [torch.randn(16_000 + 163 * extra) * 0.1 for extra in range(factor)]
    together, lengths = network.encode(*features(network.frontend, *clips, torch.randn(320_000)))
    for row, clip in enumerate(clips):
        mel, frames = features(network.frontend, clip)
        alone, length = network.encode(mel, frames)
        assert lengths[row] == length == alone.shape[1] == -(-frames // factor)
        torch.testing.assert_close(together[row, :length], alone[0], atol=1e-4, rtol=0)
        assert not together[row, length:].any()


def test_gradients_do_not_depend_on_the_batch():
    *_, network = untrained()
    mel, lengths, weights = torch.randn(2, 50, 80), torch.tensor([21, 50]), list(network.encoder.parameters())
    together = network.encode(mel, lengths)[0].square().sum()
    apart = sum(network.encode(mel[i : i + 1, :n], n[None])[0].square().sum() for i, n in enumerate(lengths))
    torch.testing.assert_close(*(torch.autograd.grad(x, weights) for x in (together, apart)), atol=1e-3, rtol=1e-3)


def test_the_blocks_spend_no_linear_layer_on_padding():
    *_, network = untrained()

    def products(lengths):
        with FlopCounterMode(display=False) as counter:
            network.encoder(torch.randn(2, max(lengths), 80), torch.tensor(lengths))
        counts = counter.get_flop_counts()
        return sum(counts[name].get(torch.ops.aten.addmm, 0) for name in counts if name.endswith("blocks.0"))

    assert products([200, 200]) == products([360, 40]) > 0


@pytest.mark.parametrize("kind", ["stateless", "lstm", "transformer"])
def test_stepping_a_predictor_equals_reading_the_transcript(kind):
    *_, network = untrained(f"model/predictor={kind}")
    labels = torch.tensor([[0, 0, 0, 0, 1, 1, 2], [3, 1, 1, 1, 0, 3, 3]])
    state, outputs = network.initial_state(2), []
    for tokens in [torch.full((2,), network.vocab_size), *labels.T]:
        output, state = network.predictor.step(tokens, state)
        outputs.append(output)
    torch.testing.assert_close(torch.stack(outputs, 1), network.predictor(labels))
    assert network.predictor(labels[:, :0]).shape[1] == 1


def test_the_stateless_predictor_changes_with_every_repeat():
    outputs = untrained()[2].predictor(torch.zeros(1, 8, dtype=torch.int64))[0]
    assert (outputs.diff(dim=0).abs().amax(1) > 0.01).all()
