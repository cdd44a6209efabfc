"""Waits for and describes the GPUs that this process uses. Nothing here initialises CUDA or wakes an unused GPU."""

import os
import sys
from functools import partial
from typing import Any, Callable, List, Optional

from . import process
from .messages import Report


def _torch_devices() -> List[int]:
    cuda = sys.modules.get("torch.cuda")
    # A forked worker, as of a data loader, inherits `_initialized`, but every CUDA call in it raises.
    if not (cuda and getattr(cuda, "_initialized", False)) or getattr(cuda, "_is_in_bad_fork", bool)():
        return []
    native = getattr(sys.modules["torch"], "_C", None)
    has_context = getattr(native, "_cuda_hasPrimaryContext", None)
    # Some releases cache device_count() from before the job set CUDA_VISIBLE_DEVICES.
    count = getattr(native, "_cuda_getDeviceCount", cuda.device_count)
    return list(filter(has_context, range(count()))) if has_context else [cuda.current_device()]


def torch_is_at_work() -> bool:
    return bool(_torch_devices())


class Driver:
    """The CUDA driver API, which all frameworks share. Its calls fail until a framework has initialised CUDA."""

    def __init__(self, path: str) -> None:
        import ctypes

        self._ctypes = ctypes
        self.library = ctypes.CDLL(path, mode=os.RTLD_NOLOAD | os.RTLD_LAZY)

    @classmethod
    def loaded(cls) -> "Optional[Driver]":
        maps = (line for line in process.lines("/proc/self/maps") if "/libcuda.so" in line)
        try:
            return next(map(cls, process.mapped_code(list(maps))), None)
        except (ImportError, OSError):
            return None

    def _query(self, name: str, kind: Any, *arguments: Any) -> Any:
        """Calls a driver function that returns a `kind` through its first argument. Returns None if the call fails."""
        answer, function = kind(), getattr(self.library, name, None)
        return None if function is None or function(self._ctypes.byref(answer), *arguments) else answer

    def devices(self) -> List[int]:
        c_int, byref = self._ctypes.c_int, self._ctypes.byref
        count, active, flags = self._query("cuDeviceGetCount", c_int), c_int(), c_int()
        handles = [self._query("cuDeviceGet", c_int, number) for number in range(count.value if count else 0)]
        return [
            handle.value
            for handle in handles
            if not self.library.cuDevicePrimaryCtxGetState(handle, byref(flags), byref(active)) and active.value
        ]

    def contexts(self) -> List[Any]:
        pointer = self._ctypes.c_void_p
        found = [self._query("cuDevicePrimaryCtxRetain", pointer, device) for device in self.devices()]
        return list({each.value: each for each in [*found, self._query("cuCtxGetCurrent", pointer)] if each}.values())

    def _call_in_context(self, context: Any, name: str, *arguments: Any) -> None:
        self.library.cuCtxPushCurrent_v2(context)
        self.library[name](*arguments)
        self.library.cuCtxPopCurrent_v2(self._ctypes.byref(self._ctypes.c_void_p()))

    def wait(self, context: Any) -> None:
        self._call_in_context(context, "cuCtxSynchronize")

    def used_bytes(self, context: Any) -> int:
        free, total = self._ctypes.c_size_t(), self._ctypes.c_size_t()
        self._call_in_context(context, "cuMemGetInfo_v2", self._ctypes.byref(free), self._ctypes.byref(total))
        return total.value - free.value

    def uuid(self, device: int) -> str:
        digits = bytes(self._query("cuDeviceGetUuid", self._ctypes.c_ubyte * 16, device) or b"").hex()
        return "-".join(["GPU", digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]])


def waits() -> List[Callable[[], Any]]:
    """Returns a function for each GPU in use, which blocks until that GPU has finished its queued work."""
    devices = _torch_devices()
    if len(devices) == 1 and devices[0] == sys.modules["torch.cuda"].current_device():
        # torch 1.0 takes no argument here.
        return [sys.modules["torch.cuda"].synchronize]
    if devices:
        return [partial(sys.modules["torch.cuda"].synchronize, device) for device in devices]
    driver = Driver.loaded()
    return [partial(driver.wait, context) for context in driver.contexts()] if driver else []


def state() -> Report:
    devices, driver = _torch_devices(), Driver.loaded()
    uuids = [driver.uuid(device) for device in driver.devices()] if driver else []
    if devices:
        peak = sum(map(sys.modules["torch.cuda"].max_memory_allocated, devices))
        return Report(uses_gpu=True, gpus=uuids, peak_gpu_memory=peak)
    contexts = driver.contexts() if driver else []
    if driver and contexts:
        return Report(uses_gpu=True, gpus=uuids, gpu_memory_in_use=sum(map(driver.used_bytes, contexts)))
    return Report()
