"""What this machine offers."""

from dataclasses import dataclass

from . import _native


@dataclass(frozen=True)
class DeviceInfo:
    """A CUDA GPU: the value for the option `device`, its name, bytes of memory and compute capability, and whether
    its double precision is fast enough for `device="auto"` to choose it."""

    device: str
    name: str
    memory: int
    capability: tuple[int, int]
    has_fast_double: bool


def devices() -> list[DeviceInfo]:
    """The CUDA GPUs. If there is none, `DeviceError` says what is missing."""
    return [DeviceInfo(*gpu) for gpu in _native.devices()]


def simd_level() -> str:
    """The instruction set of the kernels in use: "avx512", "avx2", "neon" or "portable"."""
    return _native.simd_level()
