#!/usr/bin/env python3
"""Times `words` and `sort` on Spark beside Spark's own DataFrames, and compares the answers.

Needs `cargo build --release`, and `spark-submit` on the path.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import RELEASE, ROOT, best_of

MASTER = "local-cluster[2,1,1024]"
INPUTS = {"words": "text", "sort": "records"}


def compare(job: str, megabytes: int, rounds: int, work: Path) -> None:
    large, tiny, ours, theirs = (work / name for name in ["large", "tiny", "ours", "theirs"])
    with large.open("wb") as file:
        subprocess.run([RELEASE / "generate", INPUTS[job], str(megabytes)], stdout=file, check=True)
    tiny.write_text("one line\n")
    command: list[str | Path] = [RELEASE / "spillfold", job, "-q", "--engine", "spark", "--master", MASTER, "-o", ours]
    start, whole = (best_of(rounds, [*command, source], ours) for source in [tiny, large])
    peer: list[str | Path] = ["spark-submit", "--master", MASTER, "--conf", "spark.log.level=ERROR"]
    own = best_of(rounds, [*peer, ROOT / "tools/spark/dataframes.py", job, large, theirs], theirs, own_clock=True)
    if start is None or whole is None or own is None:
        sys.exit(f"{job} failed")
    subprocess.run(["sh", "-c", 'cat "$0"/part-* | cmp - "$1"', theirs, ours], check=True)
    seconds = whole.seconds - start.seconds
    print(
        f"{job}: {seconds:.1f} s ({whole.seconds:.1f} s less {start.seconds:.1f} s for one line), "
        f"DataFrames {own.seconds:.1f} s, {own.seconds / seconds:.1f} times as long"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(INPUTS))
    parser.add_argument("--megabytes", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    with tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as directory:
        for name in options.jobs:
            compare(name, options.megabytes, options.rounds, Path(directory))
