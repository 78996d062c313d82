defaults:
  - _self_
  - encoder: small
  - predictor: stateless
  - joint: relu

_target_: asr.models.Transducer
frontend:
  _target_: asr.models.LogMel
  style: librosa # what sherpa-onnx computes for the exported layout
  bins: 80
utterance_seconds: null # how long its training utterances are, which bounds what it hears at once; null measures it
topology: ${loss.topology}
trivial_head: ${asr.used:${loss.band}}
ctc_head: ${asr.used:${loss.ctc_weight}}
