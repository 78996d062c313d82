"""A stand-in for a GPU, for machines that have none. The tests and `benchmark.py counts` run on it.

Its tensors claim another device and hold their values on the CPU. An operator that mixes the two devices fails as it
would on CUDA, and each one at which the host would wait for a GPU is recorded. Autocast, CUDA graphs, `is_cuda`
branches and NCCL are beyond it.
"""

from stand_in.device import DEVICE, Record, WrongDeviceError
from stand_in.libraries import standing_in

__all__ = ["DEVICE", "Record", "WrongDeviceError", "standing_in"]
