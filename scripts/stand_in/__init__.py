"""A stand-in for a GPU, for machines that have none. The tests and `benchmark.py counts` run on it.

Its tensors claim another device and hold their values on the CPU. An operator that mixes the two devices fails as it
would on CUDA, and each one at which the host would wait for a GPU is recorded. Autocast, `is_cuda` branches and
NCCL are beyond it. `cuda_features` imitates Flash attention and CUDA graphs apart from it.
"""

from stand_in.cuda_features import imitating_cuda_features
from stand_in.device import DEVICE, Record, WrongDeviceError
from stand_in.libraries import standing_in

__all__ = ["DEVICE", "Record", "WrongDeviceError", "imitating_cuda_features", "standing_in"]
