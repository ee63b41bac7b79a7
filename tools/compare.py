#!/usr/bin/env python3
"""Times spillfold beside ClickHouse, Polars, DataFusion and DuckDB on generated data, and checks the answers.

Needs `cargo build --release` and the packages in requirements.txt. Everyone gets two threads and the
same memory, and writes tab-separated lines in key order; the clock stops when those are on disk.
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from timing import RELEASE, best_of

# Each input's name, and its columns. Lines are read as one column, split at a byte that they lack.
INPUTS = {
    "text.txt": {"line": "varchar"},
    "records.txt": {"line": "varchar"},
    "urls.txt": {"line": "varchar"},
    "orders.csv": {"id": "varchar", "product": "varchar", "amount": "double"},
    "customers.csv": {"id": "varchar", "name": "varchar"},
}


@dataclass
class Workload:
    inputs: list[str]
    arguments: list[str]
    query: str
    result_types: list[str]


AS_TSV = ["--no-header", "--to", "tsv"]
WORKLOADS = {
    "wordcount": Workload(
        ["text.txt"],
        ["words"],
        "select k, count(*) as n from (select WORDS as k from text) as w group by k",
        ["varchar", "bigint"],
    ),
    "sort": Workload(["records.txt"], ["sort"], "select line as k from records", ["varchar"]),
    "distinct": Workload(["urls.txt"], ["distinct"], "select distinct line as k from urls", ["varchar"]),
    "group-few": Workload(
        ["orders.csv"],
        ["group", "-k", "2", "-a", "count(), max(3)", *AS_TSV],
        "select product as k, count(*) as n, max(amount) as most from orders group by product",
        ["varchar", "bigint", "double"],
    ),
    "group-many": Workload(
        ["orders.csv"],
        ["group", "-k", "1", "-a", "max(3)", *AS_TSV],
        "select id as k, max(amount) as most from orders group by id",
        ["varchar", "double"],
    ),
    "join": Workload(
        ["orders.csv", "customers.csv"],
        ["join", "-k", "1", *AS_TSV],
        "select orders.id as k, product, amount, name from orders join customers on orders.id = customers.id",
        ["varchar", "varchar", "double", "varchar"],
    ),
}


@dataclass
class Task:
    """One workload for one peer."""

    files: list[Path]
    query: str
    output: Path
    mebibytes: int

    def sql(self, words: str) -> str:
        return self.query.replace("WORDS", words) + " order by k"


def delimiter(file: Path) -> str:
    return "," if file.suffix == ".csv" else "|"


def duckdb_reader(file: Path, columns: dict[str, str], separator: str) -> str:
    return f"read_csv('{file}', columns={columns}, delim='{separator}', header=false, quote='', auto_detect=false)"


def run_duckdb(task: Task) -> None:
    import duckdb

    settings = {"threads": "2", "memory_limit": f"{task.mebibytes}MiB", "preserve_insertion_order": "false"}
    database = duckdb.connect(config=dict(settings))
    for file in task.files:
        database.sql(f"create view {file.stem} as from {duckdb_reader(file, INPUTS[file.name], delimiter(file))}")
    result = database.sql(task.sql("unnest(string_split(line, ' '))"))
    result.write_csv(str(task.output), sep="\t", header=False)


def run_chdb(task: Task) -> None:
    import chdb

    def table(file: Path) -> str:
        columns = ", ".join(f"{name} {kind}" for name, kind in INPUTS[file.name].items())
        layout = "CSV" if file.suffix == ".csv" else "LineAsString"
        return f"{file.stem} as (select * from file('{file}', {layout}, '{columns}'))"

    # ClickHouse has no cap that it can spill under, so it is told to spill at half of the limit.
    settings = ["max_threads=2", "join_algorithm='full_sorting_merge'"]
    for step in ["group_by", "sort"]:
        settings += [f"max_bytes_before_external_{step}={task.mebibytes << 19}"]
        settings += [f"max_bytes_ratio_before_external_{step}=0"]
    query = f"with {', '.join(map(table, task.files))} " + task.sql("arrayJoin(splitByChar(' ', line))")
    statement = f"insert into function file('{task.output}', TSVRaw) {query} settings {', '.join(settings)}"
    chdb.query(statement)  # type: ignore[no-untyped-call, unused-ignore]


def run_datafusion(task: Task) -> None:
    import datafusion

    config = datafusion.SessionConfig({"datafusion.optimizer.prefer_hash_join": "false"}).with_target_partitions(2)
    runtime = datafusion.RuntimeEnvBuilder().with_disk_manager_os().with_fair_spill_pool(task.mebibytes << 20)
    session = datafusion.SessionContext(config, runtime)

    def csv(separator: str) -> str:
        return f"options ('format.has_header' 'false', 'format.delimiter' '{separator}')"

    for file in task.files:
        columns = ", ".join(f"{name} {kind}" for name, kind in INPUTS[file.name].items())
        session.sql(
            f"create external table {file.stem} ({columns}) stored as csv location '{file}' {csv(delimiter(file))}"
        )
    query, tabs = task.sql("unnest(string_to_array(line, ' '))"), csv("\t")
    session.sql(f"copy ({query}) to '{task.output}' stored as csv {tabs}").collect()


def run_polars(task: Task) -> None:
    import polars

    session = polars.SQLContext()
    for file in task.files:
        schema = {
            name: polars.Float64() if kind == "double" else polars.String() for name, kind in INPUTS[file.name].items()
        }
        session.register(file.stem, polars.scan_csv(file, has_header=False, separator=delimiter(file), schema=schema))
    result = session.execute(task.sql("unnest(string_to_array(line, ' '))"))
    result.sink_csv(task.output, include_header=False, separator="\t", engine="streaming")


PEERS = {"chdb": run_chdb, "polars": run_polars, "datafusion": run_datafusion, "duckdb": run_duckdb}


def act_as_peer(peer: str, task: Task) -> None:
    """Runs in a process of its own, and prints the time without the peer's import."""
    os.chdir(task.output.parent)
    os.environ.update(POLARS_MAX_THREADS="2", POLARS_OOC_MEMORY_BUDGET_MB=str(task.mebibytes))
    importlib.import_module(peer)
    started = time.perf_counter()
    PEERS[peer](task)
    with task.output.open("rb") as output:
        os.fsync(output)
    print(time.perf_counter() - started)


def digest(output: Path, types: list[str]) -> object:
    import duckdb

    columns = {f"c{number}": kind for number, kind in enumerate(types)}
    rows = duckdb_reader(output, columns, "\t")
    return duckdb.connect().sql(f"select count(*), sum(hash({', '.join(columns)})) from {rows}").fetchall()


def compare(name: str, task: Task, options: argparse.Namespace) -> bool:
    workload = WORKLOADS[name]
    limits = ["-q", "-j", "2", "--memory", f"{task.mebibytes}M", "-o", str(task.output)]
    command: list[str | Path] = [RELEASE / "spillfold", *workload.arguments, *task.files, *limits]
    ours = best_of(options.rounds, command, task.output)
    if ours is None:
        return False
    answer, is_sound = digest(task.output, workload.result_types), ours.peak_mebibytes <= task.mebibytes
    print(f"{name:11}{'spillfold':11}{ours.seconds:7.2f} s{ours.peak_mebibytes:6} MiB", flush=True)
    for peer in options.peers.split(","):
        again = [sys.executable, *sys.argv, "--act-as", peer, name, str(task.output)]
        theirs = best_of(options.rounds, again, task.output, own_clock=True)
        if theirs is None:
            print(f"{name:11}{peer:11} failed", flush=True)
            continue
        agrees = digest(task.output, workload.result_types) == answer
        verdict = f"{theirs.seconds / ours.seconds:5.1f} times ours" if agrees else "ANOTHER ANSWER"
        print(f"{name:11}{peer:11}{theirs.seconds:7.2f} s{theirs.peak_mebibytes:6} MiB  {verdict}", flush=True)
        is_sound &= agrees
    return is_sound


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--megabytes", type=int, default=2000, help="the size of each input")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--memory", type=int, default=512, help="in MiB")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--act-as", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()

    def task(name: str, output: Path) -> Task:
        files = [output.parent / file for file in WORKLOADS[name].inputs]
        return Task(files, WORKLOADS[name].query, output, options.memory)

    if options.act_as:
        peer, name, output = options.act_as
        return act_as_peer(peer, task(name, Path(output)))
    faulty = []
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as scratch:
            work = task(name, Path(scratch, "result.txt"))
            for file in work.files:
                with file.open("wb") as data:
                    generate = [str(RELEASE / "generate"), file.stem, str(options.megabytes), str(options.seed)]
                    subprocess.run(generate, stdout=data, check=True)
            faulty += [] if compare(name, work, options) else [name]
    if faulty:
        sys.exit(f"failed, wrong or over its memory: {', '.join(faulty)}")


if __name__ == "__main__":
    main()
