muon: true # for the hidden linear layers; AdamW takes the rest
lr: 3e-3
weight_decay: 0.05
betas: [0.9, 0.98]
# Shares of the run:
warmup: 0.05
decay: 0.6 # the rate falls linearly to 0 over this last part
average: 0.2 # the model is the mean of the weights over this last part
