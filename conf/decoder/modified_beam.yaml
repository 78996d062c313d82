defaults: [base, _self_]

_target_: asr.decoding.beam_search
max_symbols: null # labels per frame: 1 with 400 or more word pieces on 40 ms frames; otherwise, and for TDT, 10
