# @package _global_
# Twice the quick preset's epochs. It shuffles words and masks more, so as not to learn its sentences by heart.
defaults:
  - mini_librispeech_rnnt

data:
  word_shuffle: 0.8
  spec_augment: {frequency_width: 20, time_masks: 5, time_width: 0.03, ramp: 0.5}
optim: {lr: 3.5e-3}
trainer: {max_epochs: 28, check_val_every_n_epoch: 2}
