"""What this process may use of the machine: in a container, less than the host has."""

import ctypes
import math
import mmap
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

ROOT = Path("/")
BFLOAT16_FLAGS = frozenset({"avx512_bf16", "amx_bf16", "bf16"})
AT_HWCAP, AT_HWCAP2 = 16, 26  # the words in which Linux tells a process of an ARM CPU's features
ARM_FEATURES = {
    "asimddp": (AT_HWCAP, 20),
    "sve": (AT_HWCAP, 22),
    "i8mm": (AT_HWCAP2, 13),
    "bf16": (AT_HWCAP2, 14),
}
MACOS_FEATURES = {
    "asimddp": "hw.optional.arm.FEAT_DotProd",
    "i8mm": "hw.optional.arm.FEAT_I8MM",
    "bf16": "hw.optional.arm.FEAT_BF16",
    "avx2": "hw.optional.avx2_0",
    "fma": "hw.optional.fma",
}

# Files that this process needs in memory. The system counts their pages as free.
mapped_in_use: WeakSet[mmap.mmap] = WeakSet()


def cpu_count(root: Path = ROOT) -> int:
    """Physical cores, within the affinity mask and the cgroup's CPU quota."""
    import psutil  # not at the top: the runners import this module, and need only torch

    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    for folder in _cgroups(root, "cpu"):
        quota = _numbers(folder / "cpu.max") or (
            _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        )
        if len(quota) == 2 and quota[0] > 0:  # no limit is "max" in version 2, and -1 in version 1
            limits.append(max(1, math.floor(quota[0] / quota[1])))
    return min(limits)


def available_memory(root: Path = ROOT) -> int:
    """Bytes that can still be taken without swapping or meeting the cgroup's limit."""
    import psutil

    limits = [psutil.virtual_memory().available]
    for folder in _cgroups(root, "memory"):
        limit = _numbers(folder / "memory.max") or _numbers(folder / "memory.limit_in_bytes")
        used = _numbers(folder / "memory.current") or _numbers(folder / "memory.usage_in_bytes")
        if limit and used:
            # Usage counts cached files, which the kernel gives back when asked.
            stat = _read(folder / "memory.stat").split()
            counts = dict(zip(stat[::2], stat[1::2], strict=False))
            cached = sum(int(counts.get(key, 0)) for key in ("active_file", "inactive_file"))
            limits.append(max(0, limit[0] - used[0] + cached))
    return max(0, int(min(limits)) - sum(map(len, mapped_in_use.copy())))


def trim_heap() -> None:
    """Hand what the C allocator has freed back to the system; it would keep it."""
    with suppress(OSError, AttributeError, TypeError):  # glibc only
        ctypes.CDLL(None).malloc_trim(0)


def cpu_flags() -> frozenset[str]:
    """The CPU's features, as Linux names them. On ARM and macOS, only those that matter here."""
    if sys.platform == "darwin":
        return frozenset(flag for flag, name in MACOS_FEATURES.items() if _macos_has(name))
    if sys.platform == "linux" and platform.machine() == "aarch64":
        getauxval = ctypes.CDLL(None).getauxval  # unlike /proc, this is right under an emulator
        getauxval.restype = ctypes.c_ulong
        features = ARM_FEATURES.items()
        return frozenset(flag for flag, (word, bit) in features if getauxval(word) >> bit & 1)
    for line in _read(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("flags"):
            return frozenset(line.partition(":")[2].split())
    return frozenset()


def format_size(num_bytes: float) -> str:
    for unit in ("B", "kB", "MB"):
        if num_bytes < 1000:
            return f"{num_bytes:.0f} {unit}"
        num_bytes /= 1000
    return f"{num_bytes:.1f} GB"


def _macos_has(name: str) -> bool:
    value, size = ctypes.c_int(0), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    arguments = (ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return bool(ctypes.CDLL(None).sysctlbyname(name.encode(), *arguments) == 0 and value.value)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup folder and its ancestors, whose limits all apply."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            own = Path(path.lstrip("/"))
            yield from (mount / folder for folder in (own, *own.parents))


def _numbers(path: Path) -> list[int]:
    return [int(word) for word in _read(path).split() if word.lstrip("-").isdigit()]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
