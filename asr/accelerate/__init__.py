"""Makes a built network faster on its device, in place.

A converter swaps a layer's class for a subclass that computes the same thing. Weights and their names stay as they
are, and so does any layer for which this machine has no faster route.
"""

from asr.accelerate.converters import can_compile_for_gpu, check_compiler, for_inference, for_training

__all__ = ["can_compile_for_gpu", "check_compiler", "for_inference", "for_training"]
