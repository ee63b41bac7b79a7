#!/usr/bin/env python3
"""Times spillfold beside ClickHouse, Polars, DataFusion and DuckDB, and checks that the answers agree.

Needs `cargo build --release --bins --examples` and the packages in requirements.txt.
docs/benchmarks.md gives the method.
"""

import argparse
import json
import re
import shlex
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import duckdb
from contest.cases import CASES
from contest.page import Result, write_page
from contest.peers import PEERS, Task, act_as
from contest.tables import Tables
from timing import RELEASE, Timing, best_of

# A peer's process has this long to start, on top of the time that it must beat.
START_SECONDS = 1.5
PATIENCE = 1800


def our_command(task: Task) -> list[str | Path]:
    case, first = task.case, task.tables[0]
    program, *arguments = shlex.split(case.command)
    inputs = ["-"] if case.is_piped else [str(table.path) for table in task.tables]
    arguments += [f"-Dspillfold.threads={case.threads}", f"-Dspillfold.temp.dir={task.output.parent}"]
    arguments += [f"-Dspillfold.memory={case.mebibytes}M"] if case.mebibytes else []
    if program != "spillfold":
        return [RELEASE / program, *arguments, *inputs, task.output]
    if arguments[0] == "streaming":
        return [RELEASE / program, "streaming", *arguments[1:], "-input", *inputs, "-output", task.output]
    if first.format == "csv":
        arguments += ["--format", "csv", "--to", "tsv", "--header" if first.has_header else "--no-header"]
    return [RELEASE / program, *arguments, *inputs, "-q", "-o", task.output]


def digest(task: Task, has_header: bool) -> object:
    """The count and checksum of a result's rows. Peers round sums and respell numbers, so those count as floats."""
    files = [str(path) for path in [task.output, *task.output.rglob("[!_]*")] if path.is_file() and path.stat().st_size]
    if not files:
        return None
    reader = {
        "tsv": f"read_csv({files}, delim='\t', quote='\"', header={has_header}, all_varchar=true",
        "jsonl": f"read_json({files}, format='newline_delimited'",
        "parquet": f"read_parquet({files}",
    }[task.format]
    rows = duckdb.connect(config={"enable_external_file_cache": False}).sql(f"from {reader}, hive_partitioning=false)")
    cells = [f'"{rows.columns[place]}"' for place in task.case.certain or range(len(rows.columns))]
    hashes = [
        f"coalesce(try_cast(try_cast({cell} as double) as float)::varchar, {cell}::varchar, '')" for cell in cells
    ]
    return rows.aggregate(f"count(*), sum(hash({', '.join(hashes)}))").fetchall()


def task_of(name: str, scratch: Path, options: argparse.Namespace) -> Task:
    case = CASES[name]
    tables = [Tables(options.data, case.size, options.seed).get(table) for table in case.tables]
    kind = tables[0].format if tables[0].format in ["jsonl", "parquet"] else "tsv"
    return Task(case, tables, scratch / f"result.{kind}")


def fastest_peer(
    name: str, task: Task, peers: list[str], answer: object, options: argparse.Namespace
) -> tuple[str, Timing] | None:
    """Gives each peer two rounds, which end once it has lost. The fastest that has our `answer` gets the rest."""

    def time(peer: str, rounds: int, patience: float) -> Timing | None:
        again = [sys.executable, __file__, "--data", options.data, "--seed", str(options.seed)]
        command = [*again, "--act-as", peer, name, task.output.parent]
        return best_of(
            rounds, command, task.output, own_clock=True, patience=patience, piped=task.piped, warm=task.warm
        )

    timings: dict[str, Timing] = {}
    # The first touch of fresh memory can make any one round several times slower.
    for peer in peers * min(len(peers), 2):
        patience = min((timing.seconds for timing in timings.values()), default=PATIENCE) + START_SECONDS
        if timing := time(peer, 1, patience):
            timings[peer] = min(timings.get(peer, timing), timing, key=lambda timing: timing.seconds)
    if not timings:
        return None
    peer = min(timings, key=lambda peer: timings[peer].seconds)
    # Its output must be the last one written. Some peers run out of memory only now and then.
    rounds = max(options.rounds - 1, len(peers) > 1)
    later = time(peer, rounds, PATIENCE) if rounds else timings[peer]
    if later and digest(task, has_header=False) == answer:
        return peer, min(timings[peer], later, key=lambda timing: timing.seconds)
    print(f"{name:34}{peer} {'has another answer' if later else 'failed'}", flush=True)
    return fastest_peer(name, task, [other for other in peers if other != peer], answer, options)


def compare(name: str, scratch: Path, last: Result | None, options: argparse.Namespace) -> Result | str:
    """The result, or what went wrong."""
    task = task_of(name, scratch, options)
    case, first = task.case, task.tables[0]
    ours = best_of(options.rounds, our_command(task), task.output, piped=task.piped, warm=task.warm)
    if ours is None or ours.peak_mebibytes > (case.mebibytes or ours.peak_mebibytes):
        return "spillfold failed or passed its memory"
    answer = digest(task, has_header=first.has_header)
    peers = [last.peer] if last and options.only_winners else list(filter(task.query, options.peers.split(",")))
    fastest = fastest_peer(name, task, peers, answer, options)
    if fastest is None:
        return f"no peer ended with our answer; we took {ours.seconds:.3f} s and {ours.peak_mebibytes} MiB"
    peer, theirs = fastest
    return Result(ours.seconds, ours.peak_mebibytes, peer, theirs.seconds, theirs.peak_mebibytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="^(?!.* GB)", help="a regular expression for the cases' names")
    parser.add_argument("--data", type=Path, default=RELEASE.parent / "contest", help="keeps the inputs and results")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--only-winners", action="store_true", help="run only the peer that was fastest last time")
    parser.add_argument("--write-page", action="store_true", help="put the kept results in docs/benchmarks.md")
    parser.add_argument("--act-as", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.data = options.data.resolve()
    if options.act_as:
        peer, name, scratch = options.act_as
        return act_as(peer, task_of(name, Path(scratch), options))
    options.data.mkdir(parents=True, exist_ok=True)
    kept, faults = options.data / "results.json", 0
    results = {name: Result(**result) for name, result in json.loads(kept.read_text()).items()} if kept.exists() else {}
    if options.write_page:
        return write_page(results)
    for name in filter(re.compile(options.pattern).search, CASES):
        with tempfile.TemporaryDirectory(dir=options.data) as scratch:
            result = compare(name, Path(scratch), results.get(name), options)
        print(f"{name:34}{result}", flush=True)
        if isinstance(result, str):
            faults += 1
            continue
        results[name] = result
        kept.write_text(json.dumps({name: asdict(result) for name, result in results.items()}, indent=1))
    if faults:
        sys.exit(f"{faults} cases went wrong")


if __name__ == "__main__":
    main()
