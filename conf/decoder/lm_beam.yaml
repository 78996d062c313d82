# For a model that misspells: a wide beam, held to the words of `decoder.lm`. Choose its weights with --tune.
defaults: [modified_beam, _self_]

beam: 16
lm_weight: 0.45
lm_strict: true
