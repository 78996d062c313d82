# @package _global_
defaults:
  - override /model/encoder: tiny

model:
  joint: {dim: 256}
tokenizer: {kind: char}
loss:
  band: 8 # characters come in bursts
  ctc_weight: 0.5
  consistency_weight: 0.2
data:
  batch_seconds: 25
  speeds: [0.85, 0.92, 1.0, 1.08, 1.15]
  word_runs: 0.25
  spec_augment: {frequency_width: 12, time_masks: 4, time_width: 0.08, warp: 3, colour: 0.5}
optim: {lr: 5e-3}
trainer: {max_epochs: 45, check_val_every_n_epoch: 5, log_every_n_steps: 20}
checkpoint: {every_n_steps: 200}
