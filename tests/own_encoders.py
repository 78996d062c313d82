"""Encoders as a newcomer would write them, some with a slip."""

import torch
from torch import nn

from asr.models import Encoded, Encoder


class Strided(Encoder):
    def __init__(self, bins, dim=16, width=16, padding=3):
        super().__init__()
        self.dim = dim
        self.subsampling = 4
        self.stack = nn.Conv1d(bins, width, kernel_size=4, stride=4)
        self.padding = padding

    def stacked(self, features):
        return self.stack(nn.functional.pad(features.transpose(1, 2), (0, self.padding))).transpose(1, 2)

    def forward(self, features, lengths):
        return Encoded.from_padded(self.stacked(features), self.output_length(lengths))


class RoundsDown(Strided):
    def output_length(self, length):
        return length // 4


class StockTransformer(Strided):
    def __init__(self, bins, dim):
        super().__init__(bins, dim)
        self.layer = nn.TransformerEncoderLayer(self.dim, 2, 32, batch_first=True)

    def forward(self, features, lengths):
        x = self.stacked(features)
        lengths = self.output_length(lengths)
        padding = torch.arange(x.shape[1]) >= lengths[:, None]
        return Encoded.from_padded(self.layer(x, src_key_padding_mask=padding), lengths)
