"""The tone language, or any samples, in any audio container."""

import av
import numpy as np
from tones import speak

SENTENCE = "DO RE MI FA"


def encode(path, codec, rate, layout, mono=None, **options):
    """`SENTENCE`, or else `mono`, in every channel."""
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, rate, layout=layout)
        container.mux(packets_of(stream, speak(SENTENCE, rate) if mono is None else mono))
    return path


def packets_of(stream, mono):
    codec = stream.codec_context
    frame = av.AudioFrame.from_ndarray(np.stack([mono] * codec.channels), "fltp", codec.layout.name)
    frame.sample_rate = codec.sample_rate
    frame.pts = 0
    return [*stream.encode(frame), *stream.encode(None)]


def film(path, codec, tracks, default=0, delay=lambda seconds: 0):
    """Ten seconds of black, with `tracks` of 48 kHz samples. `delay` moves the sound that has a given time."""
    with av.open(path, "w") as container:
        video = container.add_stream("mpeg4", 2)
        video.codec_context.width = video.codec_context.height = 16
        streams = [container.add_stream(codec, 48_000, layout="mono") for _ in tracks]
        if streams:
            streams[default].disposition = av.stream.Disposition.default.value
        packets = [packet for stream, mono in zip(streams, tracks, strict=True) for packet in packets_of(stream, mono)]
        for packet in packets:
            packet.pts = packet.dts = packet.pts + int(delay(packet.pts * packet.time_base) / packet.time_base)
        for index in range(20):
            picture = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), format="rgb24")
            picture.pts = index
            packets += video.encode(picture)
        container.mux(sorted([*packets, *video.encode(None)], key=lambda packet: packet.dts * packet.time_base))
    return path
