"""Word count or sort with Spark's own DataFrames: `dataframes.py words|sort IN OUT`. Prints its seconds."""

import sys
import time

from pyspark.sql import SparkSession, functions


def run(spark: SparkSession, job: str, source: str, destination: str) -> None:
    lines = spark.read.text(source)
    if job == "words":
        words = lines.select(functions.explode(functions.split("value", " ")).alias("word"))
        counts = words.where("word != ''").groupBy("word").count().orderBy("word")
        counts.select(functions.concat_ws("\t", "word", "count")).write.text(destination)
    else:
        lines.orderBy("value").write.text(destination)


if __name__ == "__main__":
    session = SparkSession.builder.getOrCreate()
    # The session has started when both executors have run a task.
    session.range(0, 2000, 1, 8).selectExpr("sum(id)").collect()
    started = time.perf_counter()
    run(session, *sys.argv[1:4])
    print(time.perf_counter() - started)
