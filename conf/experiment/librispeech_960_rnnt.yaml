# @package _global_
# Not yet trained in full.
defaults:
  - override /data: librispeech_960
  - override /model/encoder: medium

optim: {lr: 1.3e-3, warmup: 0.02} # the rate is by the rule in docs/recipes.md
loss: {warmup: 0.02, ctc_weight: 0.5, consistency_weight: 0.2, consistency_start: 0.1} # CR-CTC
data:
  step_seconds: 2400
  batch_seconds: auto
  spec_augment: {ramp: 0.1}
trainer: {max_epochs: 90}
