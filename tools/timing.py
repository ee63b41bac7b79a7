"""Timing one command under a cap on its memory, for the comparison scripts."""

import os
import select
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


def peak_kibibytes(pid: int) -> int:
    """The most that a live process has had resident, or 0 once it has ended."""
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith("VmHWM:"):
            return int(line.split()[1])
    return 0


def run(command: Sequence[str | Path], patience: float = 600, piped: Path | None = None) -> Timing | None:
    """Runs a command that prints little. Returns None if it fails, or passes the cap or `patience` seconds."""
    feeder = subprocess.Popen(["cat", piped], stdout=subprocess.PIPE) if piped else None
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdin=feeder.stdout if feeder else None, stdout=subprocess.PIPE, text=True) as child:
        end = os.pidfd_open(child.pid)
        while not select.select([end], [], [], 0.001 + (time.perf_counter() - started) / 100)[0]:
            peak = max(peak, peak_kibibytes(child.pid))
            if peak >> 10 > MOST_MEBIBYTES or time.perf_counter() - started > patience:
                child.kill()
        seconds, printed = time.perf_counter() - started, child.communicate()[0]
        os.close(end)
    if feeder:
        feeder.kill()
        feeder.wait()
    return Timing(seconds, peak >> 10, printed) if child.returncode == 0 else None


def best_of(
    rounds: int,
    command: Sequence[str | Path],
    output: Path,
    own_clock: bool = False,
    patience: float = 600,
    piped: Path | None = None,
    warm: Sequence[Path] = (),
) -> Timing | None:
    """The quickest of some runs. With `own_clock` the command prints its time, which leaves its start-up out.

    The files of `warm` are read into the page cache before each.
    """
    timings = []
    for _ in range(rounds):
        subprocess.run(["rm", "-rf", output], check=True)
        for path in warm:
            subprocess.run(
                ["find", path, "-type", "f", "-exec", "cat", "{}", "+"], stdout=subprocess.DEVNULL, check=True
            )
        os.sync()
        timing = run(command, patience, piped)
        if timing is None:
            return None
        if own_clock:
            timing.seconds = float(timing.printed.split()[-1])
        timings.append(timing)
    return min(timings, key=lambda timing: timing.seconds)
