"""From long recordings to training utterances: `asr segment` with a transcript, and `asr label` without."""
