# What `greedy` is on a GPU, on any device: steps of fixed shapes, which CUDA replays as a graph.
_target_: asr.decoding.GraphGreedySearch
max_symbols: 10 # labels per frame
