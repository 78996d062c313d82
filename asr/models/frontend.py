"""Batched log-mel features. No frame depends on the padding or on the other utterances."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.compliance.kaldi import get_mel_banks
from torchaudio.functional import melscale_fbanks

from asr.core.devices import next_power_of_two, upload
from asr.core.errors import InputError
from asr.core.records import SAMPLE_RATE

# In samples.
HOP = 160
WINDOW = 400
FFT = 512
LEAD = (WINDOW - HOP) // 2  # how far a Kaldi window reaches past either end of its own 10 ms
PREEMPHASIS = 0.97
NEMO_STYLES = ("parakeet", "nemo")
HANN_STYLES = ("online", *NEMO_STYLES)


class LogMel(nn.Module):
    """25 ms windows every 10 ms, in one of five styles.

    librosa:  what sherpa-onnx computes for NeMo-style models. Povey window, Slaney filters from 0 to 7,600 Hz.
    online:   what it computes for those that stream. The same with a Hann window, and filters up to 8,000 Hz.
    kaldi:    what it computes for icefall-style models. Povey window, Kaldi filters from 20 to 7,600 Hz, DC removed.
    parakeet: NeMo's own. Centred Hann window, Slaney filters up to 8,000 Hz, normalised per utterance.
    nemo:     the same with no normalisation, as in NeMo's streaming models.
    """

    window: Tensor
    filters: Tensor

    def __init__(self, style: str = "librosa", bins: int = 80) -> None:
        super().__init__()
        self.style = style
        self.bins = bins
        with torch.device("cpu"):  # they are not among the stored weights, so they must be real on any device
            window, filters = _window_and_filters(style, bins)
        self.register_buffer("window", window, persistent=False)
        self.register_buffer("filters", filters.contiguous(), persistent=False)

    @property
    def normalises_per_utterance(self) -> bool:
        return self.style == "parakeet"

    @property
    def is_centred(self) -> bool:
        """Whether a window's middle is the start of its 10 ms, with silence outside the clip."""
        return self.style in NEMO_STYLES

    def frames(self, samples: Tensor) -> Tensor:
        return (samples if self.is_centred else samples + HOP // 2) // HOP

    def forward(self, audio: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
        """`audio` [B, S] with `samples` [B] on the host, as features [B, T, bins], zero past their lengths [B]."""
        frames = self.frames(samples)
        samples = upload(samples, audio.device)[:, None]
        with torch.autocast(audio.device.type, enabled=False):
            windows = (_centred_windows if self.is_centred else _kaldi_windows)(audio, samples)
            features = self.of_windows(windows[:, : int(frames.max())], are_emphasised=self.is_centred)
        lengths = upload(frames, audio.device)[:, None, None]
        padding = torch.arange(features.shape[1], device=audio.device)[:, None] >= lengths
        features.masked_fill_(padding, 0)
        if self.normalises_per_utterance:
            features.sub_(features.sum(1, keepdim=True) / lengths).masked_fill_(padding, 0)
            features /= (features.square().sum(1, keepdim=True) / (lengths - 1).clamp(min=1)).sqrt() + 1e-5
        return features, frames

    def of_windows(self, windows: Tensor, are_emphasised: bool = False) -> Tensor:
        """[B, T, WINDOW] as [B, T, bins]. A few rows at a time keep the spectra in the CPU's cache."""
        group = max(2048 // windows.shape[1], 1) if windows.is_cpu else len(windows)
        return torch.cat([self._log_mel(part, are_emphasised) for part in windows.split(group)])

    def _log_mel(self, windows: Tensor, are_emphasised: bool) -> Tensor:
        signal = windows.new_zeros(*windows.shape[:2], FFT)
        if self.style == "kaldi":
            windows = windows - windows.mean(2, keepdim=True)
        if are_emphasised:
            signal[..., :WINDOW] = windows
        else:  # Kaldi emphasises each window on its own; the first sample falls on the window's zero
            torch.sub(windows[..., 1:], windows[..., :-1], alpha=PREEMPHASIS, out=signal[..., 1:WINDOW])
        signal[..., :WINDOW] *= self.window
        squares = torch.view_as_real(_spectra(signal)).square_()
        energy = (squares[..., 0] + squares[..., 1]) @ self.filters
        return (energy.add_(2**-24) if self.style in HANN_STYLES else energy.clamp_(min=2**-23)).log_()


def _spectra(signal: Tensor) -> Tensor:
    """Of `signal` [B, T, FFT]. cuFFT plans for each new number of rows, so on a GPU that is a power of two."""
    if signal.is_cpu:
        return torch.fft.rfft(signal)
    rows = signal.flatten(0, 1)
    spare = next_power_of_two(len(rows)) - len(rows)
    return torch.fft.rfft(F.pad(rows, (0, 0, 0, spare)))[: len(rows)].unflatten(0, signal.shape[:2])


def _window_and_filters(style: str, bins: int) -> tuple[Tensor, Tensor]:
    if style == "kaldi":
        filters = F.pad(get_mel_banks(bins, FFT, SAMPLE_RATE, 20, 7600, 100, -500, 1.0)[0], (0, 1)).T
    elif style in ("librosa", *HANN_STYLES):
        top = 7600 if style == "librosa" else 8000
        filters = melscale_fbanks(FFT // 2 + 1, 0, top, bins, SAMPLE_RATE, norm="slaney", mel_scale="slaney")
    else:
        raise InputError(f"unknown front end style '{style}'; choose librosa, online, kaldi, parakeet or nemo")
    hann = torch.hann_window(WINDOW, periodic=style == "online")
    return hann if style in HANN_STYLES else hann**0.85, filters


def _kaldi_windows(audio: Tensor, samples: Tensor) -> Tensor:
    """Windows [B, T, WINDOW] with `snip_edges` off: each utterance is mirrored at its own two ends."""
    before = torch.arange(-LEAD, 0, device=audio.device).expand(len(audio), -1)
    outside = torch.cat([before, samples + torch.arange(WINDOW, device=audio.device)], 1)
    folded = outside % (2 * samples)
    mirrored = audio.gather(1, torch.where(folded < samples, folded, 2 * samples - 1 - folded))
    return F.pad(audio, (LEAD, WINDOW)).scatter_(1, outside + LEAD, mirrored).unfold(1, WINDOW, HOP)


def _centred_windows(audio: Tensor, samples: Tensor) -> Tensor:
    """Windows [B, T, WINDOW] of the pre-emphasised signal, which is zero outside the utterance."""
    emphasised = audio - PREEMPHASIS * F.pad(audio[:, :-1], (1, 0))
    emphasised.masked_fill_(torch.arange(audio.shape[1], device=audio.device) >= samples, 0)
    return F.pad(emphasised, (WINDOW // 2, WINDOW // 2)).unfold(1, WINDOW, HOP)
