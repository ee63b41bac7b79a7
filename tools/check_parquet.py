#!/usr/bin/env python3
"""Checks that spillfold reads the Parquet of DuckDB, Polars and PyArrow, and that they read its own.

Every command runs on a table of every type, and its answer is compared with DuckDB's.
"""

import argparse
import datetime
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import duckdb
import polars
import polars.testing
import pyarrow
import pyarrow.parquet
from timing import RELEASE

# Over two row groups of ours and of DuckDB's.
ROWS = 270_000

# From `h`, a hash of the row's number `id`.
COLUMNS = {
    "flag": "h % 2 = 0",
    "i8": "(h % 256 - 128)::tinyint",
    "i16": "(h % 65536 - 32768)::smallint",
    "i32": "(h % 2001 - 1000)::integer",
    "i64": "(h - 9223372036854775808)::bigint",
    "u8": "(h % 256)::utinyint",
    "u16": "(h % 65536)::usmallint",
    "u32": "(h % 4294967296)::uinteger",
    "u64": "h::ubigint",
    "f32": "(h % 4001 / 8 - 250)::float",
    "f64": "if(h % 99 < 5, ['nan', 'inf', '-inf', '5e-324', '1e308'][(h % 99 + 1)::int]::double, h / 7e15 - 900)",
    "d4": "((h % 1999 - 999) / 10)::decimal(4, 1)",
    "d15": "((h % 99999999 - 50000000) / 100)::decimal(15, 2)",
    "d38": "(h - 9223372036854775808)::decimal(30, 0)::decimal(38, 10)",
    "day": "date '1970-01-01' + (h % 90000 - 45000)::integer",
    "clock": "time '00:00:00' + to_microseconds((h % 86400000000)::bigint)",
    "ms": "make_timestamp((h % 4000000000000 - 1000000000000)::bigint * 1000)::timestamp_ms",
    "us": "make_timestamp((h % 4000000000000000 - 1000000000000000)::bigint)",
    "ns": "make_timestamp_ns((h % 4000000000000000000)::bigint)",
    "instant": "make_timestamp((h % 4000000000000000)::bigint)::timestamptz",
    "word": "['', 'a', 'B', 'é, \"x\"', '007', 'two words'][(h % 6 + 1)::int]",
    "note": "repeat(md5(h::varchar), if(h % 500 = 0, 20, 1))",
    "raw": "unhex(md5(h::varchar)[:2 * (h % 4)::int])",
    "uid": "md5(h::varchar)::uuid",
}

AGGREGATES = {
    "count()": "count(*)",
    "count(word)": "count(word)",
    "sum(i16)": "sum(i16)::bigint",
    "sum(u64)": "sum(u64)::decimal(38, 0)",
    "sum(d15)": "sum(d15)",
    "sum(d38)": "sum(d38)",
    "sum(f32)": "sum(f32)",
    "min(f64)": "min(f64)",
    "max(i64)": "max(i64)",
    "max(ns)": "max(ns)",
    "min(day)": "min(day)",
    "distinct_count(raw)": "count(distinct raw)",
    "first(uid)": "first(uid order by id) filter (uid is not null)",
    "last(word)": "last(word order by id) filter (word is not null)",
    "median(i32)": "median(i32)::decimal(38, 1)",
}

NULLS_APART = "on t.word is not distinct from s.word"
COMMANDS = {
    "sort t.parquet -k f64:desc": "from t order by f64 desc nulls first, id",
    "distinct t.parquet -k word,i8 --keep last": "from t qualify id = max(id) over (partition by word, i8) order by word, i8",
    "count t.parquet -k day --top 9": "select day, count(*) as count from t group by 1 order by 2 desc, 1 limit 9",
    "top t.parquet -k flag,word --by d38 -n 2": "from t qualify row_number() over (partition by flag, word order by d38, id) <= 2"
    " order by flag, word, d38, id",
    "join t.parquet s.parquet -k word --left": "select t.*, n from t left join s using (word) order by t.word, id",
    "join t.parquet s.parquet -k word --nulls": f"select t.*, n from t join s {NULLS_APART} order by t.word, id",
    "words s.parquet": "select word, count(*) as count from (select unnest(string_split(word, ' ')) word from s)"
    " where word != '' group by 1 order by 1",
    f"group t.parquet -k word,flag -a '{', '.join(AGGREGATES)}'": "select word, flag, "
    + ", ".join(f'{theirs} as "{ours}"' for ours, theirs in AGGREGATES.items())
    + " from t group by 1, 2 order by 1, 2",
    **{
        f"count t.parquet -k {name}": f"select {name}, count(*) as count from t group by 1 order by 1"
        for name in COLUMNS
    },
}


def spillfold(command: str) -> None:
    subprocess.run([os.environ["SPILLFOLD"], *shlex.split(command), "--memory", "1G"], check=True)


def assert_same(found: str, expected: str) -> None:
    """Two queries have the same columns, types and rows, in the same order."""
    for name, query in [("found", found), ("expected", expected)]:
        duckdb.execute(f"create or replace table {name} as {query}")
    ours, theirs = (duckdb.execute(f"describe {name}").fetchall() for name in ["found", "expected"])
    assert ours == theirs, [(a[:2], b[:2]) for a, b in zip(ours, theirs) if a != b]
    query = "select f, e from found f positional join expected e where f is distinct from e limit 1"
    assert not (rows := duckdb.execute(f"select f::varchar, e::varchar from ({query})").fetchall()), rows


def assert_carried(path: str) -> None:
    """DuckDB and Polars read from our copy of a file what they read from the file."""
    spillfold(f"sort {path} -k id -o out.parquet")
    assert_same("from 'out.parquet'", f"from '{path}'")
    polars.testing.assert_frame_equal(polars.read_parquet("out.parquet"), polars.read_parquet(path), check_exact=True)


def make_tables() -> None:
    duckdb.execute("set timezone = 'UTC'")
    cells = ", ".join(f"if(hash(id, '{name}') % 11 = 0, null, {value}) as {name}" for name, value in COLUMNS.items())
    duckdb.execute(
        f"create table t as select id, {cells} from (select id, hash(id)::hugeint h from range({ROWS}) r(id))"
    )
    duckdb.execute("create table s as from (values ('', 1), (null, 2), ('two words', 3), ('two', 4)) v(word, n)")
    duckdb.execute("copy t to 't.parquet'; copy s to 's.parquet'; create or replace table t as from 't.parquet'")


def files_of_duckdb() -> None:
    for options in ["snappy", "zstd, parquet_version v2", "gzip", "lz4_raw", "uncompressed, parquet_version v2"]:
        duckdb.execute(f"copy (from t limit 130000) to 'in.parquet' (compression {options})")
        assert_carried("in.parquet")
    duckdb.execute("copy (select id, to_days(u8) as span, {'a': id}::json as j from t) to 'in.parquet'")
    spillfold("sort in.parquet -k id -o out.parquet")
    assert_same("from 'out.parquet'", "from 'in.parquet'")


def files_of_polars() -> None:
    frame = polars.read_parquet("t.parquet", n_rows=130_000).with_columns(
        paris=polars.col("instant").dt.convert_time_zone("Europe/Paris"),
        wait=polars.col("us") - datetime.datetime(2000, 1, 1),
        nothing=None,
    )
    for codec in ("zstd", "snappy", "lz4", "gzip"):
        frame.write_parquet("in.parquet", compression=codec)
        assert_carried("in.parquet")
    spillfold("group in.parquet -k flag -a 'max(paris) as paris, min(wait) as wait' -o out.parquet")
    expected = frame.group_by("flag").agg(polars.max("paris"), polars.min("wait")).sort("flag", nulls_last=True)
    polars.testing.assert_frame_equal(polars.read_parquet("out.parquet"), expected)


def files_of_pyarrow() -> None:
    table = pyarrow.parquet.read_table("t.parquet").slice(0, 130_000)
    spark = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    small = {"data_page_version": "2.0", "write_page_checksum": True, "row_group_size": 999}
    for options in ({}, small, spark):
        pyarrow.parquet.write_table(table, "in.parquet", **options)
        assert_carried("in.parquet")
        ours, theirs = (
            pyarrow.parquet.read_table(name, page_checksum_verification=True) for name in ["out.parquet", "in.parquet"]
        )
        # To PyArrow, no NaN equals another.
        assert [name for name in theirs.column_names if not ours[name].equals(theirs[name])] in ([], ["f64"])


def commands() -> None:
    for command, query in COMMANDS.items():
        spillfold(f"{command} -o out.parquet")
        try:
            assert_same("from 'out.parquet'", query)
        except AssertionError as error:
            raise AssertionError(f"{command}: {error}") from error


def split_files() -> None:
    spillfold(
        "split t.parquet -k i8 --hive -o parts -D mapreduce.output.fileoutputformat.compress=true"
        " -D mapreduce.output.fileoutputformat.compress.codec=zstd"
    )
    assert_same("from read_parquet('parts/*/*.parquet', hive_partitioning = false) order by id", "from t")
    assert polars.read_parquet("parts/i8=-7/*.parquet").height == polars.read_parquet("t.parquet")["i8"].eq(-7).sum()


def bounds() -> None:
    """A reader that skips row groups by their least and greatest values loses no row."""
    for name, test in [("u64", "> 18000000000000000000"), ("d15", "< -400000"), ("note", "> 'f'"), ("i32", "is null")]:
        spillfold(f"sort t.parquet -k {name} -o out.parquet")
        assert_same(f"from 'out.parquet' where {name} {test} order by id", f"from t where {name} {test}")


def text() -> None:
    """DuckDB reads every value back from its text, and text stays text."""
    duckdb.execute("create table u as select * exclude (raw) from t; copy u to 'u.parquet'")
    types = {name: kind for name, kind, *_ in duckdb.execute("describe u").fetchall()}
    spillfold("sort u.parquet -k id -o out.csv")
    assert_same(f"from read_csv('out.csv', columns = {types}, header = true, allow_quoted_nulls = false)", "from u")
    spillfold("sort out.csv -k id:num -o out.parquet")
    assert_same("from 'out.parquet'", "select coalesce(columns(*), '') from read_csv('out.csv', all_varchar = true)")
    spillfold("sort u.parquet -k id -o out.jsonl")
    some = "select id, flag, i64, f32, day, instant, word, uid"
    assert_same(f"{some} from read_json('out.jsonl', columns = {types})", f"{some} from u")


CHECKS: list[Callable[[], None]] = [
    files_of_duckdb,
    files_of_polars,
    files_of_pyarrow,
    commands,
    split_files,
    bounds,
    text,
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the checks with these names")
    parser.add_argument("--program", type=Path, default=RELEASE / "spillfold")
    options = parser.parse_args()
    os.environ["SPILLFOLD"] = str(options.program.resolve())
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        make_tables()
        for check in [check for check in CHECKS if not options.only or check.__name__ in options.only]:
            try:
                check()
                print(f"{check.__name__}: agrees", flush=True)
            except (AssertionError, subprocess.CalledProcessError, duckdb.Error) as error:
                print(f"{check.__name__}: {error}", flush=True)
                failed.append(check.__name__)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
