# @package _global_
# Not yet trained in full.
defaults:
  - override /data: librispeech_100

loss: {ctc_weight: 0.5, consistency_weight: 0.2} # CR-CTC
data: {batch_seconds: 150} # each is heard twice
optim: {lr: 2e-3}
trainer: {max_epochs: 90}
