"""The other engines. Each is told the columns and their types, and gets our threads and memory."""

import importlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from contest.cases import Case
from contest.tables import Table, duckdb_reader


@dataclass
class Task:
    case: Case
    tables: list[Table]
    # Tab-separated lines without a header, or the first table's format if that has names of its own.
    output: Path

    @property
    def format(self) -> str:
        return self.output.suffix[1:]

    @property
    def piped(self) -> Path | None:
        return self.tables[0].path if self.case.is_piped else None

    @property
    def warm(self) -> list[Path]:
        """The inputs, unless they are too large for the page cache."""
        return [table.path for table in self.tables if self.case.size < 5 * 10**9]

    def files(self, table: Table) -> str:
        return "/dev/stdin" if self.case.is_piped else table.files

    def query(self, peer: str) -> str | None:
        return self.case.own.get(peer, None if peer == "shell" else self.case.query)

    def sql(self, peer: str, words: str = "unnest(string_to_array(line, ' '))") -> str:
        return str(self.query(peer)).format(*(table.name for table in self.tables)).replace("WORDS", words)


def run_duckdb(task: Task) -> None:
    import duckdb

    case = task.case
    # Row numbers follow the file only while its order is kept, which costs time and memory elsewhere.
    database = duckdb.connect(
        config={"threads": case.threads, "preserve_insertion_order": "over ()" in task.sql("DuckDB")}
    )
    database.sql("set enable_progress_bar = false")
    if case.mebibytes:
        database.sql(f"set memory_limit = '{case.mebibytes}MiB'")
    tables = ", ".join(f"{table.name} as (from {duckdb_reader(table, task.files(table))})" for table in task.tables)
    layout = {"tsv": "csv, delim '\t', header false", "jsonl": "json", "parquet": "parquet"}[task.format]
    if case.partition:
        layout += f", partition_by {case.partition}, write_partition_columns"
    database.sql(f"copy (with {tables} {task.sql('DuckDB')}) to '{task.output}' (format {layout})")


def run_clickhouse(task: Task) -> None:
    import chdb

    def source(table: Table) -> str:
        if table.format == "parquet":
            return f"file('{table.files}', Parquet)"
        kinds = {name: f"Nullable({kind[:-1]})" if "?" in kind else kind for name, kind in table.columns.items()}
        layout = {"txt": "LineAsString", "jsonl": "JSONEachRow", "csv": "CSV" + "WithNames" * table.has_header}
        return f"file('{task.files(table)}', {layout[table.format]}, '{', '.join(map(' '.join, kinds.items()))}')"

    case, output = task.case, str(task.output)
    settings = [
        f"max_threads={case.threads}",
        f"max_parsing_threads={case.threads}",
        "format_tsv_null_representation=''",
    ]
    settings += ["join_use_nulls=1"] + ["join_algorithm='full_sorting_merge'"] * (not case.is_lookup)
    # It has no cap that it can spill under, so it is told to spill at half of the limit.
    for step in ["group_by", "sort"] if case.mebibytes else []:
        settings += [f"max_bytes_before_external_{step}={(case.mebibytes or 0) << 19}"]
        settings += [f"max_bytes_ratio_before_external_{step}=0"]
    query = task.sql("ClickHouse", "arrayJoin(splitByChar(' ', line))").replace("stddev(", "stddevSamp(")
    # Its own median is an estimate.
    query = re.sub(r"\bmedian\(", "quantileExactInclusive(0.5)(", query)
    tables = ", ".join(f"{table.name} as (select * from {source(table)})" for table in task.tables)
    layout, partition = {"tsv": "TSVRaw", "jsonl": "JSONEachRow", "parquet": "Parquet"}[task.format], ""
    if case.partition:
        task.output.mkdir()
        output, partition = f"{output}/{{_partition_id}}.{task.format}", f"partition by {case.partition}"
    target = f"insert into function file('{output}', {layout}) {partition}"
    chdb.query(f"{target} with {tables} {query} settings {', '.join(settings)}")  # type: ignore[no-untyped-call, unused-ignore]


def run_datafusion(task: Task) -> None:
    import datafusion

    case = task.case
    config = datafusion.SessionConfig({"datafusion.optimizer.prefer_hash_join": str(case.is_lookup).lower()})
    runtime = datafusion.RuntimeEnvBuilder().with_disk_manager_specified(str(task.output.parent))
    if case.mebibytes:
        runtime = runtime.with_fair_spill_pool(case.mebibytes << 20)
    session = datafusion.SessionContext(config.with_target_partitions(case.threads), runtime)

    def stored(kind: str, place: object, has_header: bool = False, more: str = "") -> str:
        if kind in ["jsonl", "parquet"]:
            return f"stored as {kind.replace('jsonl', 'json')} {place}"
        delimiter = {"txt": "|", "csv": ",", "tsv": "\t"}[kind]
        options = f"'format.has_header' '{has_header}', 'format.delimiter' '{delimiter}'{more}"
        return f"stored as csv {place} options ({options})"

    for table in task.tables:
        columns = ", ".join(f'"{name}" {kind.rstrip("?")}' for name, kind in table.columns.items())
        codec = {".gz": "gzip", ".zst": "zstd"}.get(table.path.suffix)
        more = f", 'format.compression' '{codec}'" if codec else ""
        layout = stored(table.format, f"location '{task.files(table).rstrip('*')}'", table.has_header, more)
        session.sql(f"create external table {table.name} {f'({columns})' * (table.format != 'parquet')} {layout}")
    partition = f"partitioned by ({case.partition})" if case.partition else ""
    session.sql(f"copy ({task.sql('DataFusion')}) to '{task.output}' {stored(task.format, partition)}").collect()


def run_polars(task: Task) -> None:
    import polars

    types = {"varchar": polars.String(), "bigint": polars.Int64(), "double": polars.Float64()}
    session = polars.SQLContext()
    for table in task.tables:
        schema, files = {name: types[kind.rstrip("?")] for name, kind in table.columns.items()}, task.files(table)
        if table.format == "parquet":
            rows = polars.scan_parquet(files)
        elif table.format == "jsonl":
            rows = polars.scan_ndjson(files, schema=schema)
        else:
            separator, quote = ("|", None) if table.format == "txt" else (",", '"')
            rows = polars.scan_csv(
                sys.stdin.buffer.read() if task.case.is_piped else files,
                has_header=table.has_header,
                separator=separator,
                quote_char=quote,
                schema=schema,
            )
        session.register(table.name, rows)
    result = session.execute(task.sql("Polars"))
    target = polars.PartitionBy(task.output, key=task.case.partition) if task.case.partition else task.output
    if task.format == "parquet":
        result.sink_parquet(target, compression="snappy", mkdir=True, engine="streaming")
    elif task.format == "jsonl":
        result.sink_ndjson(target, mkdir=True, engine="streaming")
    else:
        result.sink_csv(target, include_header=False, separator="\t", mkdir=True, engine="streaming")


def run_shell(task: Task) -> None:
    """None of the engines runs commands, so Streaming's peer is the same commands around GNU sort."""
    sort = f"sort -S {task.case.mebibytes}M --parallel={task.case.threads} -T ."
    pipeline = task.case.own["shell"].format(task.tables[0].path).replace("SORT", sort)
    with task.output.open("wb") as output:
        subprocess.run(
            ["bash", "-o", "pipefail", "-c", pipeline], stdout=output, check=True, env=os.environ | {"LC_ALL": "C"}
        )


# Each peer's module, and how it is run.
PEERS: dict[str, tuple[str, Callable[[Task], None]]] = {
    "Polars": ("polars", run_polars),
    "ClickHouse": ("chdb", run_clickhouse),
    "DuckDB": ("duckdb", run_duckdb),
    "DataFusion": ("datafusion", run_datafusion),
    "shell": ("os", run_shell),
}


def act_as(peer: str, task: Task) -> None:
    """Runs in a process of its own, and prints the time from after the import until the output is on disk."""
    os.chdir(task.output.parent)
    # So that a peer that is killed leaves nothing behind.
    os.environ.update(TMPDIR=str(task.output.parent))
    os.environ.update(POLARS_MAX_THREADS=str(task.case.threads), POLARS_OOC_SPILL_DIR=str(task.output.parent))
    if task.case.mebibytes:
        os.environ.update(POLARS_OOC_MEMORY_BUDGET_MB=str(task.case.mebibytes))
    module, run = PEERS[peer]
    importlib.import_module(module)
    started = time.perf_counter()
    run(task)
    for path in [task.output, *task.output.rglob("*")]:
        os.fsync(os.open(path, os.O_RDONLY))
    print(time.perf_counter() - started)
