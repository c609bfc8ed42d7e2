"""Finds OpenCL devices, and names each as the other back ends do."""

from __future__ import annotations

import ctypes
import hashlib
from functools import cache
from itertools import count
from typing import Any
from uuid import UUID

import pyopencl as cl
from msgspec.structs import replace

from ...host.cpu import cpu_device
from ...host.nvml import device_key
from ...protocol.devices import Device, Target

_NVIDIA = 0x10DE
_DEVICE_UUID_KHR = 0x106A


@cache
def by_key() -> dict[str, Any]:
    """Where two drivers offer the same hardware, the first one has it."""
    found: dict[str, Any] = {}
    for platform in _or_nothing(cl.get_platforms):
        for handle in _or_nothing(platform.get_devices):
            if handle.available and handle.compiler_available:
                found.setdefault(_key(handle, found), handle)
    return found


def family(handle: Any) -> str:
    """A program binary is good only for the device model and the driver that made it."""
    identity = (handle.platform.name, handle.platform.version, handle.name, handle.driver_version)
    return "opencl-" + hashlib.sha256(repr(identity).encode()).hexdigest()[:12]


def describe(key: str, handle: Any) -> Device:
    target = Target(family(handle), handle.name.strip()[:200])
    driver = {"opencl_driver": f"{handle.platform.name} {handle.driver_version}".strip()[:200]}
    if key == "cpu":
        cpu = cpu_device("opencl", target)
        return replace(cpu, properties=cpu.properties | driver)
    # AMD's device name is only the architecture, which several models share.
    board = handle.board_name_amd if "cl_amd_device_attribute_query" in handle.extensions else ""
    properties = {"memory_bytes": handle.global_mem_size, "multiprocessors": handle.max_compute_units}
    return Device(key, "gpu", board.strip()[:200] or target.name, {"opencl": target}, properties | driver)


def is_nvidia(handle: Any) -> bool:
    return handle.vendor_id == _NVIDIA


def is_pocl(handle: Any) -> bool:
    return handle.platform.name == "Portable Computing Language"


def _or_nothing(list_all: Any) -> list[Any]:
    """An empty list is an error to OpenCL, and one broken driver must not hide the others."""
    try:
        return list_all()
    except cl.Error:
        return []


def _key(handle: Any, taken: dict[str, Any]) -> str:
    if handle.type & cl.device_type.CPU:
        return "cpu"
    uuid = _uuid(handle)
    if uuid is not None:
        return device_key(uuid, handle.name) if is_nvidia(handle) else f"opencl-{uuid}"
    if "cl_amd_device_attribute_query" in handle.extensions:
        slot = handle.topology_amd
        key = f"pci-{slot.bus & 0xFF:02x}:{slot.device & 0xFF:02x}.{slot.function & 0xFF}"
    else:
        key = "opencl-" + hashlib.sha256(handle.name.encode()).hexdigest()[:12]
    return next(numbered for number in count() if (numbered := f"{key}-{number}") not in taken)


def _uuid(handle: Any) -> UUID | None:
    if "cl_khr_device_uuid" not in handle.extensions:
        return None
    # pyopencl lacks this query. Going through its extension module reaches the loader that it links to.
    get_info = ctypes.CDLL(cl._cl.__file__).clGetDeviceInfo
    value = ctypes.create_string_buffer(16)
    status = get_info(ctypes.c_void_p(handle.int_ptr), _DEVICE_UUID_KHR, ctypes.c_size_t(16), value, None)
    return UUID(bytes=value.raw) if status == 0 and any(value.raw) else None
