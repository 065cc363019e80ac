"""How much of its host a process may use."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def usable_cores() -> int:
    import joblib  # Slow to import. It honours both CPU affinity and a container's quota.

    return joblib.cpu_count()


def usable_memory(system: Path = Path("/")) -> int:
    """The machine's, or the least limit of the control groups that the process lies in."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files(system):
        with suppress(OSError, ValueError):  # It is absent, or says "max".
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files(system: Path) -> Iterator[Path]:
    groups = system / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 2 names no controller. A container may see its own group as the root.
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(path.lstrip("/"))
        for each in (group, *group.parents):
            yield system / "sys/fs/cgroup" / controllers / each / name
