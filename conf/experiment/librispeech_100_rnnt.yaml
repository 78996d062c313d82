# @package _global_
# Not yet trained in full.
defaults:
  - override /data: librispeech_100

optim: {lr: 1.6e-3} # by the rule in docs/recipes.md
loss: {ctc_weight: 0.5, consistency_weight: 0.2, consistency_start: 0.6} # CR-CTC
data:
  step_seconds: 600
  batch_seconds: auto
  spec_augment: {ramp: 1.0}
trainer: {max_epochs: 90}
