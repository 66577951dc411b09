"""Runs a command, and measures it with all its descendants. Linux only."""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
USUAL_OPEN_FILES = 1024

Command = Sequence[str | Path]


@dataclass
class Usage:
    wall: float
    cpu: float
    mib: float
    """The peak resident memory of the command's own process, or the sum of several commands' peaks."""
    data_mib: float
    """The most of that which was not mapped from files, such as the program's code."""
    machine_mib: float
    """The most that the machine's available memory fell by."""


def field_mib(file: str, name: str) -> float:
    with contextlib.suppress(OSError, IndexError):
        return int(Path(file).read_text().split(name)[1].split()[0]) / 1024
    return 0


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command: Command, folder: Path, env: dict[str, str]) -> Usage:
    return measure_together([command], folder, env)


def measure_together(commands: Sequence[Command], folder: Path, env: dict[str, str]) -> Usage:
    # An orphan's CPU time would otherwise go uncounted.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    limited = ["sh", "-c", f'ulimit -Sn {USUAL_OPEN_FILES}; exec "$@"', "sh"]
    # With backtraces on, each error that is handled would also unwind the stack.
    env = env | {"RUST_BACKTRACE": "0"}
    usage, free = Usage(0, 0, 0, 0, 0), field_mib("/proc/meminfo", "MemAvailable:")
    cpu, ended = children_cpu(), threading.Event()
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        children = [
            subprocess.Popen(
                [*limited, *command], cwd=folder, env=os.environ | env, stdout=log, stderr=log
            )
            for command in commands
        ]

        def watch() -> None:
            peaks = dict.fromkeys((f"/proc/{child.pid}/status" for child in children), 0.0)
            while not ended.wait(0.05):
                peaks = {file: max(peak, field_mib(file, "VmHWM:")) for file, peak in peaks.items()}
                usage.mib = sum(peaks.values())
                data = sum(field_mib(file, "RssAnon:") for file in peaks)
                usage.data_mib = max(usage.data_mib, data)
                taken = free - field_mib("/proc/meminfo", "MemAvailable:")
                usage.machine_mib = max(usage.machine_mib, taken)

        threading.Thread(target=watch).start()
        statuses = [child.wait() for child in children]
        usage.wall = time.perf_counter() - started
        ended.set()
        if any(statuses):
            log.seek(0)
            said = log.read()[-3000:].decode(errors="replace")
            raise SystemExit(f"{commands[0][0]} failed:\n{said}")
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    usage.cpu = children_cpu() - cpu
    return usage
