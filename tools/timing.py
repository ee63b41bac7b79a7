"""Timing one command under a cap on its memory, for the comparison scripts."""

import resource
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASE = ROOT / "target" / "release"

# Some engines ignore their own limit, and would take the machine down.
MOST_MEBIBYTES = 8000


@dataclass
class Timing:
    seconds: float
    peak_mebibytes: int
    printed: str
    # In all threads and in the kernel. Other work on the machine moves it far less than it does the clock.
    processor_seconds: float


def peak_kibibytes(pid: int) -> int:
    """The most that a live process has had resident, or 0 once it has ended."""
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith("VmHWM:"):
            return int(line.split()[1])
    return 0


def processor_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(command: Sequence[str | Path], patience: float = 600) -> Timing | None:
    """Runs a command that prints little. Returns None if it fails, or passes the cap or `patience` seconds."""
    started, peak, before = time.perf_counter(), 0, processor_seconds_of_children()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        while child.poll() is None:
            peak = max(peak, peak_kibibytes(child.pid))
            if peak >> 10 > MOST_MEBIBYTES or time.perf_counter() - started > patience:
                child.kill()
            time.sleep(0.002)
        seconds, processor = time.perf_counter() - started, processor_seconds_of_children() - before
        return Timing(seconds, peak >> 10, child.communicate()[0], processor) if child.returncode == 0 else None


def best_of(rounds: int, command: Sequence[str | Path], output: Path, own_clock: bool = False) -> Timing | None:
    """The quickest of some runs. With `own_clock` the command prints its time, which leaves its start-up out."""
    timings = []
    for _ in range(rounds):
        subprocess.run(["rm", "-rf", output], check=True)
        subprocess.run(["sync"], check=True)
        timing = run(command)
        if timing is None:
            return None
        if own_clock:
            timing.seconds = float(timing.printed.split()[-1])
        timings.append(timing)
    return min(timings, key=lambda timing: timing.seconds)
