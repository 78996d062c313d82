# @package _global_
# Sized for a CPU, where so few epochs need little regularisation.
defaults:
  - override /data: mini_librispeech

model:
  encoder: {dim: 144, layers: 6, kernel: 15, subsampling_channels: 32, dropout: 0.0}
  joint: {dim: 256}
tokenizer: {kind: char} # a few hours are too little to learn word pieces from
loss: {band: 8} # characters come in bursts
data:
  batch_seconds: 60
  spec_augment: {frequency_width: 12, time_masks: 3, time_width: 0.02}
optim: {lr: 4e-3}
trainer: {max_epochs: 13, limit_val_batches: 8}
checkpoint: {every_n_steps: 200}
