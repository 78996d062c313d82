defaults:
  - decode_schema # types and ranges, from asr/settings/schema.py
  - decoder: greedy
  - _self_

nbest: 1 # distinct texts in each result, at most decoder.beam
language: null # such as en, or a script such as latin: keeps a multilingual model to that alphabet
precision: auto # of the encoder: float32, bfloat16 or int8; auto is bfloat16 for a large one, where the device has it
chunk_ms: null # a streaming model's chunk; null hears each clip whole, and streams at the trained size nearest 320
cache:
  dir: null # keeps the encoder's output, for sweeps and for resuming
