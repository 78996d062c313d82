"""The tone language in any audio container."""

import av
import numpy as np
from tones import speak

SENTENCE = "DO RE MI FA"


def encode(path, codec, rate, layout):
    mono = speak(SENTENCE, rate)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.stack([mono] * stream.codec_context.channels), "fltp", layout)
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path
