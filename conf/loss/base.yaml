_target_: asr.training.criterion.Criterion
topology:
  kind: rnnt # or modified, constrained, multiblank, tdt, ctc
  durations: [] # TDT's durations, or the lengths of the big blanks
  hat: false # blank gets its own sigmoid
band: null # label positions per frame; null is the whole lattice
warmup: 0.05 # share of the run in which weight moves from the trivial to the pruned loss
trivial_weight: 0.5
lm_smoothing: 0.25 # share of the trivial joiner's log-probabilities that come from the predictor alone
ctc_weight: 0.3
consistency_weight: 0.0 # CR-CTC: two differently masked views are held consistent, at twice the cost
consistency_start: 0.0 # share of the run before the second view; its weight then rises over the warm-up
fastemit_lambda: 0.0
delay_penalty: 0.0
delay_start: 0.3 # share of the run before the penalty starts, and never before the warm-up ends
sigma: 0.0 # TDT and multi-blank: a cost per arc, which favours long jumps
omega: 0.0 # TDT: the chance that a step takes the plain RNN-T loss
final_blank: false # TDT: every path ends with a blank, as in NeMo
backend: auto # Numba on the CPU and Triton on CUDA; or k2
gradient_threshold: 1e-5 # the backward pass skips nodes below this share of their utterance's largest gradient
