"""Reads a GPU's architecture. Runs in the runtime worker, since it loads the vendor's library."""

import ctypes
import re
import subprocess

from harness.backends.iree.tools import stock_tool

_CUDA_CAPABILITY_MAJOR, _CUDA_CAPABILITY_MINOR = 75, 76


def read_chip(driver: str, index: int) -> str:
    if driver == "cuda":
        return cuda_chip(ctypes.CDLL("libcuda.so.1"), index)
    command = [str(stock_tool("iree-run-module")), f"--dump_devices={driver}"]
    return listed_chip(subprocess.run(command, capture_output=True, text=True, check=False).stdout, index)


def cuda_chip(library: ctypes.CDLL, index: int) -> str:
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    status = (
        library.cuInit(0)
        or library.cuDeviceGet(ctypes.byref(device), index)
        or library.cuDeviceGetAttribute(ctypes.byref(major), _CUDA_CAPABILITY_MAJOR, device)
        or library.cuDeviceGetAttribute(ctypes.byref(minor), _CUDA_CAPABILITY_MINOR, device)
    )
    if status:
        raise LookupError(f"the CUDA driver answered with error {status}")
    return f"sm_{major.value}{minor.value}"


def listed_chip(listing: str, index: int) -> str:
    chips = re.findall(r"gpu-arch-name: (\w+)", listing)
    if index >= len(chips):
        raise LookupError("the driver names none; add a device with the chip in its flags to pyproject.toml")
    return chips[index]
