#!/usr/bin/env python3
"""Times reading from S3 and HDFS beside a plain download, and checks the answers.

Needs `cargo build --release`, `tools/servers start` and `eval "$(tools/servers env)"`. The plain
download is `curl` from S3, and from HDFS Hadoop's own client, already running, by way of `curl`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from timing import RELEASE, best_of

CURL = ["curl", "--silent", "--show-error", "--fail", "--noproxy", "*"]
JOBS = {
    "group": ["group", "-k", "2", "-a", "count(), max(3)", "--no-header"],
    "words": ["words", "--top", "10"],
}
INPUTS = {"group": "orders.csv", "words": "text.txt"}


def clients(name: str) -> dict[str, tuple[list[str], list[str]]]:
    """For each server, the plain client's command for a file, and spillfold's arguments for it."""
    env = os.environ
    signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--header", "x-amz-content-sha256:UNSIGNED-PAYLOAD"]
    keys = ["--user", f"{env['AWS_ACCESS_KEY_ID']}:{env['AWS_SECRET_ACCESS_KEY']}"]
    cluster = [f"-Ddfs.namenode.rpc-address.mycluster.nn{node}={env[f'HDFS_NN{node}']}" for node in (1, 2)]
    return {
        "S3": ([*CURL, *signed, *keys, f"{env['AWS_ENDPOINT_URL']}/test/{name}"], [f"s3://test/{name}"]),
        "HDFS": (
            [*CURL, f"{env['HDFS_CONTROL']}/files/{name}"],
            [f"hdfs://mycluster/{name}", "-Ddfs.ha.namenodes.mycluster=nn1,nn2", *cluster],
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        output = Path(scratch, "output")

        def timed(command: Sequence[str | Path]) -> str:
            timing = best_of(arguments.rounds, command, output) or sys.exit(f"{command[0]} failed")
            return f"{timing.seconds:.2f} s"

        print("| Job | Server | Download to nowhere | Download to a file | Job on that file | Job on the server |")
        print("|---|---|---|---|---|---|")
        for job, name in INPUTS.items():
            local = Path(scratch, name)
            with local.open("wb") as file:
                subprocess.run([RELEASE / "generate", local.stem, str(arguments.megabytes)], stdout=file, check=True)
            spillfold: list[str | Path] = [RELEASE / "spillfold", *JOBS[job], "--memory", "512M", "-j", "2"]
            spillfold += ["-o", output]
            on_file, expected = timed([*spillfold, local]), output.read_bytes()
            for server, (client, source) in clients(name).items():
                subprocess.run([*client, "--upload-file", local], check=True)
                downloads = [timed([*client, "--output", target]) for target in (os.devnull, str(output))]
                on_server = timed([*spillfold, *source])
                if output.read_bytes() != expected:
                    sys.exit(f"{job} gives another answer on {server}")
                print(f"| `{job}` | {server} | {' | '.join(downloads)} | {on_file} | {on_server} |", flush=True)


if __name__ == "__main__":
    main()
