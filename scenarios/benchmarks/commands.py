"""Time a command of fl-dp as a user runs it."""

import os
import subprocess
import sys
import time


def timed_command(*arguments: object) -> tuple[float, float]:
    """Return its seconds, and its peak memory in GB."""
    words = list(map(str, arguments))
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "fl_dp", *words],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: fl-dp {' '.join(words)}")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, peak_bytes / 1e9
