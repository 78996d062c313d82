# @package _global_
# A few steps of any experiment, shrunk to take seconds.
model:
  encoder: {dim: 32, layers: 1, heads: 2, subsampling_channels: 8}
data: {step_seconds: null, batch_seconds: 30}
trainer: {max_epochs: 1, limit_train_batches: 3, log_every_n_steps: 1}
