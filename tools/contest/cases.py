"""What is timed: each job as spillfold's arguments, and as the query that gives the same rows."""

from dataclasses import dataclass, field, replace

MEGABYTE = 10**6


@dataclass
class Case:
    tables: list[str]
    # The program and its arguments, without paths or limits.
    command: str
    # {0} and {1} stand for the tables. None if only the peers in `own` can do it.
    query: str | None
    # A peer's own query where its dialect differs or it has a quicker way. For `shell`, a pipeline.
    own: dict[str, str] = field(default_factory=dict)
    # The columns to compare, from 0, where peers may choose other rows among ties or write other columns.
    certain: list[int] | None = None
    # The column that names the file of each row.
    partition: str | None = None
    is_piped: bool = False
    # Whether the right side of the join fits in a hash table.
    is_lookup: bool = False
    size: int = 500 * MEGABYTE
    # None leaves everyone their default.
    mebibytes: int | None = 512
    threads: int = 2


def group(table: str, keys: str, aggregates: str, cells: str | None = None) -> Case:
    names = keys.replace(":num", "")
    cells = cells or aggregates.replace("count()", "count(*)").replace("mean(", "avg(")
    named = ", ".join(f"{cell} as a{number}" for number, cell in enumerate(cells.split("; ")))
    command = f"spillfold group -k {keys} -a '{aggregates.replace(';', ',')}'"
    return Case([table], command, f"select {names}, {named} from {{0}} group by {names} order by {names}")


def sort(table: str, keys: str) -> Case:
    return Case([table], f"spillfold sort -k {keys}", f"select * from {{0}} order by {keys.replace(':num', '')}")


def count(table: str, key: str) -> Case:
    return replace(group(table, key, "count()"), command=f"spillfold count -k {key}")


def distinct(table: str, key: str, place: int) -> Case:
    query = f"select distinct on ({key}) * from {{0}} order by {key}"
    return Case([table], f"spillfold distinct -k {key}", query, certain=[place])


def top(table: str, key: str, by: str, rows: int, certain: list[int]) -> Case:
    order = f"order by {key}, {by} desc"
    query = f"select * from {{0}} qualify row_number() over (partition by {key} order by {by} desc) <= {rows} {order}"
    own = {"ClickHouse": f"select * from {{0}} {order} limit {rows} by {key}"}
    return Case([table], f"spillfold top -k {key}:num --by {by}:num:desc -n {rows}", query, own, certain)


def split(table: str, key: str) -> Case:
    return Case([table], f"spillfold split -k {key} --hive", "select * from {0}", certain=[0, 1], partition=key)


def join(flag: str, kind: str, key: str = "x.id") -> Case:
    query = f"select {key} as k, product, amount, name from {{0}} as x {kind} join {{1}} as y on x.id = y.id order by k"
    return Case(["orders.csv", "most_customers.csv"], f"spillfold join -k 1 {flag}", query)


def filtering_join(kind: str, test: str) -> Case:
    query = f"select x.id, product, amount from {{0}} as x {kind} join {{1}} as y on x.id = y.id order by id"
    own = {"ClickHouse": f"select * from {{0}} where id {test} (select id from {{1}}) order by id"}
    own["DataFusion"] = query.replace(kind, f"left {kind}")
    return replace(join(f"--{kind}", kind), query=query, own=own)


def tpch_join(suffix: str) -> Case:
    query = "select x.*, o_custkey, o_orderstatus, o_totalprice, o_orderdate, o_orderpriority, o_clerk, o_shippriority,"
    query += " o_comment from {0} as x join {1} as y on x.l_orderkey = y.o_orderkey order by l_orderkey"
    command = "spillfold join -k l_orderkey:num --right-key o_orderkey"
    return Case([f"lineitem.{suffix}", f"purchases.{suffix}"], command, query)


WORD_COUNTS = "select k, count(*) as n from (select WORDS as k from {0}) as w group by k"
WORDS = Case(["text.txt"], "spillfold words", f"{WORD_COUNTS} order by k")
SORT = Case(["records.txt"], "spillfold sort", "select line from {0} order by line")
DISTINCT = Case(["urls.txt"], "spillfold distinct", "select distinct line from {0} order by line")
FEW = replace(
    group("orders.csv", "product", "count(); max(amount)"), command="spillfold group -k 2 -a 'count(), max(3)'"
)
MANY = replace(group("orders.csv", "id", "max(amount)"), command="spillfold group -k 1 -a 'max(3)'")
JOIN = replace(join("", "inner"), tables=["orders.csv", "customers.csv"])
BASIC = {
    "words": WORDS,
    "sort": SORT,
    "distinct": DISTINCT,
    "group, few keys": FEW,
    "group, many keys": MANY,
    "join": JOIN,
}

NUMBERED = "(select *, row_number() over () as place from {0}) as t"
PRICING = ("l_returnflag,l_linestatus", "sum(l_quantity); mean(l_extendedprice); count()")
KIND = "case when k >= 'a' and k < '{{' then 'a' when k >= 'A' and k < '[' then 'b' else 'c' end"
SESSIONS = """select who, min(moment) as began, max(moment) as ended, count(*) as clicks from (
    select who, moment, sum(is_new) over (partition by who order by moment) as visit from (
        select who, moment, case when moment - lag(moment) over (partition by who order by moment) <= 1800
        then 0 else 1 end as is_new from {0}) as a) as b
    group by who, visit order by who, began"""


def each(names: list[str], label: str, size: int, mebibytes: int | None = 512, threads: int = 2) -> dict[str, Case]:
    return {f"{name}, {label}": replace(BASIC[name], size=size, mebibytes=mebibytes, threads=threads) for name in names}


def table_commands(suffix: str, label: str) -> dict[str, Case]:
    table = f"lineitem.{suffix}"
    cases = {
        "sort": sort(table, "l_shipdate,l_partkey:num"),
        "distinct": distinct(table, "l_comment", 15),
        "count": count(table, "l_suppkey:num"),
        "group": group(table, *PRICING),
        "top": top(table, "l_suppkey", "l_extendedprice", 3, [2, 5]),
        "join": tpch_join(suffix),
        "split": split(table, "l_shipmode"),
    }
    return {f"{name}, {label}": case for name, case in cases.items()}


THREE = ["words", "sort", "group, many keys"]
USUAL = Case.size

SECTIONS: dict[str, dict[str, Case]] = {
    "Size": {
        **each(THREE, "1 KB", 1000),
        **each(list(BASIC), "20 MB", 20 * MEGABYTE),
        **each(list(BASIC), "500 MB", USUAL),
        **each(list(BASIC), "2 GB", 2000 * MEGABYTE),
        **each(["sort", "group, many keys"], "20 GB", 20_000 * MEGABYTE),
    },
    "Memory and threads": {
        **each(THREE, "64 MiB", USUAL, mebibytes=64),
        **each(THREE, "default memory", USUAL, mebibytes=None),
        **each(list(BASIC), "one thread", USUAL, threads=1),
    },
    "Keys and order": {
        "sort, keys of 300 bytes": sort("long.csv", "k"),
        "group, keys of 300 bytes": group("long.csv", "k", "sum(v)"),
        "group, non-ASCII keys": group("names.csv", "k", "sum(v)"),
        "sort, integers": sort("numbers.csv", "k:num"),
        "sort, decimals": sort("numbers.csv", "x:num"),
        "sort, sorted input": replace(SORT, tables=["sorted.txt"]),
        "sort, reversed input": replace(SORT, tables=["reversed.txt"]),
        "sort, skewed keys": sort("skewed.csv", "k"),
        "group, skewed keys": group("skewed.csv", "k", "sum(v)"),
    },
    "Sources": {
        "group, quoted CSV": group("quoted.csv", *PRICING),
        "sort, quoted CSV": sort("quoted.csv", "l_shipdate,l_partkey:num"),
        "group, gzip": group("h2o.csv.gz", "id1", "sum(v1)"),
        "group, zstd": group("h2o.csv.zst", "id1", "sum(v1)"),
        "group, pipe": replace(FEW, is_piped=True),
        "sort, pipe": replace(SORT, is_piped=True),
        "group, 10,000 files": replace(FEW, tables=["pieces.csv"]),
    },
    "Wide CSV": table_commands("csv", "wide CSV"),
    "JSON Lines": table_commands("jsonl", "JSON Lines"),
    "Parquet": {
        **table_commands("parquet", "Parquet"),
        "split into 50 files, Parquet": split("lineitem.parquet", "l_quantity"),
    },
    "Aggregates and order": {
        "min, max, mean, stddev": group(
            "flights.csv", "carrier", "min(dep_delay); max(dep_delay); mean(air_time); stddev(air_time)"
        ),
        "quantile": replace(
            group("flights.csv", "dest", "quantile(distance, 0.9)", "quantile_cont(distance, 0.9)"),
            own={"ClickHouse": "select dest, quantileExactInclusive(0.9)(distance) from {0} group by 1 order by 1"},
        ),
        "distinct_count": group("h2o.csv", "id1", "distinct_count(id3)", "count(distinct id3)"),
        "first, last": replace(
            group("h2o.csv", "id3", "first(id1); last(id2)"),
            query=None,
            own={
                "Polars": "select id3, first(id1), last(id2) from {0} group by id3 order by id3",
                "DuckDB": f"select id3, arg_min(id1, place), arg_max(id2, place) from {NUMBERED} group by 1 order by 1",
            },
        ),
        "concat": replace(
            group("h2o.csv", "id3", "concat(id1)"),
            query=f"select id3, string_agg(id1, ',' order by place) from {NUMBERED} group by id3 order by id3",
            own={
                "Polars": "select id3, string_agg(id1, ',') from {0} group by id3 order by id3",
                "ClickHouse": "select id3, arrayStringConcat(arraySort(groupArray((place, id1))).2, ',')"
                f" from {NUMBERED} group by id3 order by id3",
            },
        ),
        "words --top": Case(["text.txt"], "spillfold words --top 100", f"{WORD_COUNTS} order by n desc, k limit 100"),
        "distinct --keep-order": Case(
            ["urls.txt"],
            "spillfold distinct --keep-order",
            f"select line from {NUMBERED} group by line order by min(place)",
            {"Polars": "select distinct line from {0}"},
        ),
    },
    "Joins": {
        "left join": join("--left", "left"),
        "right join": join("--right", "right", "y.id"),
        "full join": join("--full", "full", "coalesce(x.id, y.id)"),
        "semi join": filtering_join("semi", "in"),
        "anti join": filtering_join("anti", "not in"),
        "join to a small table": Case(
            ["orders.csv", "products.csv"],
            "spillfold join -k 2 --right-key 1",
            "select id, x.product, amount, aisle from {0} as x join {1} as y on x.product = y.product order by 2",
            is_lookup=True,
        ),
    },
    # Question 7 subtracts its two columns, and question 9 needs a correlation: `group` does neither.
    "H2O group-by": {
        "H2O 1": group("h2o.csv", "id1", "sum(v1)"),
        "H2O 2": group("h2o.csv", "id1,id2", "sum(v1)"),
        "H2O 3": group("h2o.csv", "id3", "sum(v1); mean(v3)"),
        "H2O 4": group("h2o.csv", "id4:num", "mean(v1); mean(v2); mean(v3)"),
        "H2O 5": group("h2o.csv", "id6:num", "sum(v1); sum(v2); sum(v3)"),
        "H2O 6": group("h2o.csv", "id4:num,id5:num", "median(v3); stddev(v3)"),
        "H2O 7": group("h2o.csv", "id3", "max(v1); min(v2)"),
        "H2O 8": top("h2o.csv", "id6", "v3", 2, [5, 8]),
        "H2O 10": group("h2o.csv", "id1,id2,id3,id4:num,id5:num,id6:num", "sum(v3); count()"),
    },
    "Library and Streaming": {
        "library, words": replace(WORDS, command="examples/wordcount"),
        "library, many keys": replace(MANY, command="examples/max_order"),
        "reducer with state": Case(
            ["orders.csv"],
            "running_total",
            "select id, sum(n) over (order by id) as total"
            " from (select id, count(*) as n from {0} group by id) as t order by id",
        ),
        "serde keys and values": Case(
            ["clicks.csv"],
            "visits",
            "select who, cast(floor(moment / 3600) as bigint) as period, count(*) as n, max(page) as most"
            " from {0} group by 1, 2 order by 1, 2",
        ),
        "secondary sort": Case(["clicks.csv"], "examples/sessions", SESSIONS, certain=[0, 1, 2, 3]),
        "named outputs": Case(
            ["text.txt"],
            "examples/named_outputs",
            f"select k, n, {KIND} as kind from ({WORD_COUNTS}) as t order by k",
            certain=[0, 1],
            partition="kind",
        ),
        "Streaming, sort": Case(
            ["records.txt"],
            "spillfold streaming -mapper cat -reducer cat",
            None,
            {"shell": "cat {0} | SORT | cat"},
            certain=[0],
        ),
        "Streaming, distinct words": Case(
            ["text.txt"],
            """spillfold streaming -mapper "tr ' ' '\\n'" -reducer uniq""",
            None,
            {"shell": "tr ' ' '\\n' < {0} | SORT | uniq"},
            certain=[0],
            size=200 * MEGABYTE,
        ),
    },
}

CASES = {name: case for section in SECTIONS.values() for name, case in section.items()}
