# What every beam search shares.
beam: 4
lm: null # an ARPA file, over words or over this model's pieces
lm_weight: 0.2
lm_strict: false # whether unlikely and unknown words lose; otherwise an LM only rewards
ilm_weight: 0.0 # subtracts a HAT model's internal LM
hotwords: null # a file with one word or phrase a line
hotword_weight: 1.5 # nats per character
blank_penalty: 0.0 # nats per blank
length_bonus: 0.0 # nats per label
