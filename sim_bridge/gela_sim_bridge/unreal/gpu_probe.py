"""Prints the GPUs that Vulkan and CUDA each list, as JSON.

It is run as a script with only the standard library, so that a driver that crashes or hangs harms no other process.
"""

import ctypes
import json
import struct
from ctypes import byref, c_int, c_uint32, c_void_p

_UUID_BYTES = 16
_VULKAN_1_1 = 1 << 22 | 1 << 12  # the first version that tells a device's UUID
# Vulkan's numbers for the structures that are used.
_APPLICATION_INFO, _INSTANCE_CREATE_INFO, _PROPERTIES_2, _ID_PROPERTIES = 0, 1, 1000059001, 1000071004
_STRUCTURE_BYTES = 2048  # more than any of them takes
_HEADER_BYTES = struct.calcsize("IP")  # each begins with its number, and a pointer to another
_CUDA_NO_DEVICE = 100


def vulkan_adapters() -> list[dict[str, int | str]]:
    """Returns each adapter's vendor and UUID, in the order that Unreal's -GraphicsAdapter counts them."""
    vulkan = ctypes.CDLL("libvulkan.so.1")
    application = _structure("IPPIPII", _APPLICATION_INFO, 0, 0, 0, 0, 0, _VULKAN_1_1)
    request = _structure("IPIP", _INSTANCE_CREATE_INFO, 0, 0, ctypes.addressof(application))
    instance, count = c_void_p(), c_uint32()
    _require_success(vulkan.vkCreateInstance(request, None, byref(instance)))
    _require_success(vulkan.vkEnumeratePhysicalDevices(instance, byref(count), None))
    devices = (c_void_p * count.value)()
    _require_success(vulkan.vkEnumeratePhysicalDevices(instance, byref(count), devices))
    adapters: list[dict[str, int | str]] = []
    for device in devices:
        identity = _structure("I", _ID_PROPERTIES)
        properties = _structure("IP", _PROPERTIES_2, ctypes.addressof(identity))
        vulkan.vkGetPhysicalDeviceProperties2(c_void_p(device), properties)
        _api_version, _driver_version, vendor = struct.unpack_from("III", properties.raw, _HEADER_BYTES)
        uuid = identity.raw[_HEADER_BYTES : _HEADER_BYTES + _UUID_BYTES]
        adapters.append({"vendor": vendor, "uuid": uuid.hex()})
    return adapters


def cuda_uuids() -> list[str]:
    """Returns the visible GPUs' UUIDs. The driver itself applies CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER."""
    cuda = ctypes.CDLL("libcuda.so.1")
    status = cuda.cuInit(0)
    if status == _CUDA_NO_DEVICE:
        return []
    _require_success(status)
    count, uuids = c_int(), []
    _require_success(cuda.cuDeviceGetCount(byref(count)))
    for number in range(count.value):
        device, uuid = c_int(), ctypes.create_string_buffer(_UUID_BYTES)
        _require_success(cuda.cuDeviceGet(byref(device), number))
        _require_success(cuda.cuDeviceGetUuid(uuid, device))
        uuids.append(uuid.raw.hex())
    return uuids


def _structure(layout: str, *fields: int) -> ctypes.Array[ctypes.c_char]:
    """Returns a C structure that begins with those fields, and is zero after them."""
    return ctypes.create_string_buffer(struct.pack(layout, *fields), _STRUCTURE_BYTES)


def _require_success(status: int) -> None:
    if status != 0:
        raise OSError(f"its driver gave error {status}")


def main() -> None:
    found: dict[str, object] = {}
    for name, ask in (("vulkan", vulkan_adapters), ("cuda", cuda_uuids)):
        try:
            found[name] = ask()
        except (OSError, AttributeError) as error:  # the second is for a library that is too old
            found["fault"] = f"{name}: {error}"
    print(f"\n{json.dumps(found)}")  # a driver may have printed too


if __name__ == "__main__":
    main()
