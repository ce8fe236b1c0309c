"""How much of the machine this process may use."""

import math
import os
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def usable_cores(cgroup: Path = CGROUP) -> int:
    """The CPUs that the process is allowed, or fewer where a container's quota pays for fewer."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _numbers(cgroup / "cpu.max") or _numbers(cgroup / "cpu/cpu.cfs_quota_us", cgroup / "cpu/cpu.cfs_period_us")
    return min(allowed, math.ceil(quota[0] / quota[1])) if quota else allowed


def usable_memory(cgroup: Path = CGROUP) -> int:
    """Bytes of memory in the machine, or in the container if it has a limit."""
    import psutil

    limit = _numbers(cgroup / "memory.max") or _numbers(cgroup / "memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *limit])


def _numbers(*files: Path) -> list[int]:
    """The numbers in these control-group files; none where a file is absent or says "max" or -1 (no limit)."""
    try:
        words = [word for file in files for word in file.read_text().split()]
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []
