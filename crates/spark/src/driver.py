"""Runs the tasks of a spillfold job on Spark.

Each task is one run of the client's program. Spark shuffles the sorted, compressed runs that map
tasks write, in slices, and never sees a record.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from pyspark import Broadcast, SparkConf, SparkContext, SparkFiles, TaskContext

PROGRAM = "spillfold-program"
SIDE_FILES = "spillfold-side-files"
# Tasks must read the Hadoop settings that the client did, whatever their machine has.
SITE = "spillfold-site"
SLICE = 512 << 10
PR_SET_PDEATHSIG = 1
DEFAULTS = {
    # Runs have their own compression and checksums.
    "spark.shuffle.compress": "false",
    "spark.shuffle.checksum.enabled": "false",
    "spark.shuffle.file.buffer": "1m",
    # The JVM only copies arrays here, and its optimising compiler would take the cores from the tasks.
    "spark.executor.defaultJavaOptions": "-XX:TieredStopAtLevel=1",
}
# A task's message crosses Spark's tracebacks in hexadecimal.
FAILURE = re.compile(r"spillfold-failure:([0-9a-f]*):")


class Slice(NamedTuple):
    """A part of the run that one map task sends to one reduce task."""

    sender: int
    run_length: int
    offset: int
    label: bytes
    data: bytes


def number(value: int) -> bytes:
    return value.to_bytes(8, "little")


def pack(blobs: Iterable[bytes]) -> bytes:
    return b"".join(number(len(blob)) + blob for blob in blobs)


def unpack(packed: bytes) -> list[bytes]:
    blobs, at = [], 0
    while at < len(packed):
        end = at + 8 + int.from_bytes(packed[at : at + 8], "little")
        blobs.append(packed[at + 8 : end])
        at = end
    return blobs


def scratch_file() -> IO[bytes]:
    """A file without a name, on a disk that Spark was given."""
    return tempfile.TemporaryFile(dir=os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None)


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


@dataclass
class Program:
    """How an executor runs the client's program as a task."""

    arguments: list[bytes]
    directory: str
    side_files: list[str]
    has_site: bool
    common: Broadcast[bytes]

    def working_directory(self) -> str:
        paths = [os.path.join(self.directory, name) for name in ["", *self.side_files]]
        if all(map(os.path.exists, paths)):
            return self.directory
        return SparkFiles.get(SIDE_FILES) if self.side_files else os.getcwd()

    def run(self, order: bytes, runs: IO[bytes], parcels: Iterable[bytes] = ()) -> list[bytes]:
        context = TaskContext.get()
        assert context is not None
        with scratch_file() as orders, scratch_file() as reply, scratch_file() as log:
            orders.write(pack([self.common.value, order, number(context.taskAttemptId()), *parcels]))
            orders.flush()
            task = f"{os.getpid()} {orders.fileno()} {runs.fileno()} {reply.fileno()}"
            status = subprocess.run(
                self.arguments,
                executable=SparkFiles.get(PROGRAM),
                cwd=self.working_directory(),
                env={**os.environ, "SPILLFOLD_TASK": task, "HADOOP_CONF_DIR": SparkFiles.get(SITE) * self.has_site},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=die_with_parent,
                check=False,
            ).returncode
            log.seek(0)
            shutil.copyfileobj(log, sys.stderr.buffer)
            sys.stderr.buffer.flush()
            answer = unpack(reply.read())
            if status == 0 and answer:
                return answer
            log.seek(max(0, log.tell() - 2000))
            silence = b"the program ended with status %d before it finished its task: " % status
            message = answer[0] if answer else silence + log.read().strip()
            raise RuntimeError(f"spillfold-failure:{message.hex()}:")

    def map_only(self, order: bytes) -> bytes:
        with scratch_file() as runs:
            return self.run(order, runs)[0]

    def map(self, task: tuple[int, bytes]) -> Iterator[tuple[int, tuple[object, ...]]]:
        sender, order = task
        with scratch_file() as runs:
            _, *parcels = self.run(order, runs)
            for receiver, (size, label) in enumerate(zip(parcels[::2], parcels[1::2])):
                length = int.from_bytes(size, "little")
                for offset in range(0, length, SLICE):
                    data = runs.read(min(SLICE, length - offset))
                    yield receiver, (sender, length, offset, b"" if offset else label, data)

    def reduce(self, order: bytes, slices: Iterable[tuple[int, tuple[object, ...]]]) -> Iterator[bytes]:
        """Each slice goes to its own place, so their order does not matter."""
        starts: dict[int, int] = {}
        labels: dict[int, bytes] = {}
        end = 0
        with scratch_file() as runs:
            for part in (Slice._make(fields) for _, fields in slices):
                if part.sender not in starts:
                    starts[part.sender], end = end, end + part.run_length
                if part.label:
                    labels[part.sender] = part.label
                runs.seek(starts[part.sender] + part.offset)
                runs.write(part.data)
            runs.flush()
            parcels = [blob for sender in sorted(starts) for blob in (number(starts[sender]), labels[sender])]
            yield self.run(order, runs, parcels)[0]


def ship(spark: SparkContext, directory: Path, files: dict[str, Path]) -> None:
    """Gives every executor a directory of this name, if there are files for it."""
    if files:
        with tarfile.open(f"{directory}.tar", "w", dereference=True) as archive:
            for name, path in files.items():
                archive.add(path, name)
        spark.addArchive(f"{directory}.tar#{directory.name}")


def run_job(spark: SparkContext, home: Path) -> list[bytes]:
    def read(name: str) -> list[bytes]:
        return unpack((home / name).read_bytes())

    side_files = [os.fsdecode(name) for name in read("side-files")]
    spark.addFile(str(home / PROGRAM))
    ship(spark, home / SIDE_FILES, {name: Path(name) for name in side_files})
    site = os.environ.get("HADOOP_CONF_DIR")
    site_files = {path.name: path for path in Path(site).glob("*.xml")} if site else {}
    ship(spark, home / SITE, site_files)
    program = Program(read("arguments"), os.getcwd(), side_files, bool(site_files), spark.broadcast(read("common")[0]))
    maps, reduces = read("maps"), read("reduces")
    if not reduces:
        return spark.parallelize(maps, len(maps)).map(program.map_only).collect()
    slices = spark.parallelize(list(enumerate(maps)), len(maps)).flatMap(program.map)
    shuffled = slices.partitionBy(len(reduces), lambda receiver: receiver)
    return shuffled.mapPartitionsWithIndex(lambda index, own: program.reduce(reduces[index], own)).collect()


def publish(path: Path, content: bytes) -> None:
    """The client never sees a file in part."""
    path.with_suffix(".new").write_bytes(content)
    path.with_suffix(".new").rename(path)


def report_progress(spark: SparkContext, home: Path) -> None:
    tracker = spark.statusTracker()
    while True:
        jobs = filter(None, map(tracker.getJobInfo, tracker.getActiveJobsIds()))
        stages = filter(None, (tracker.getStageInfo(stage) for job in jobs for stage in job.stageIds))
        publish(home / "progress", pack([number(sum(stage.numCompletedTasks for stage in stages))]))
        time.sleep(0.5)


def end_with_client(home: Path) -> None:
    """The client lets go of its lock when it is cancelled or dies. Spark stops when this process ends."""
    with open(home / "leash", "rb") as leash:
        fcntl.flock(leash, fcntl.LOCK_EX)
    shutil.rmtree(home, ignore_errors=True)
    os._exit(1)


def explain(error: Exception) -> bytes:
    """The last task's own message, or else Spark's."""
    own = FAILURE.findall(str(error))
    lines = [line for line in str(error).splitlines() if not line.startswith("\tat ")]
    return bytes.fromhex(own[0]) if own else "\n  ".join(lines[:12]).encode()


def main(home: Path) -> None:
    threading.Thread(target=end_with_client, args=[home], daemon=True).start()
    settings = SparkConf()
    for key, value in DEFAULTS.items():
        settings.setIfMissing(key, value)
    secrets = [blob.decode() for blob in unpack((home / "secrets").read_bytes())]
    settings.setAll(list(zip(secrets[::2], secrets[1::2])))
    if settings.get("spark.app.name") == Path(__file__).name:
        settings.setAppName("spillfold")
    try:
        with SparkContext(conf=settings) as spark:
            threading.Thread(target=report_progress, args=[spark, home], daemon=True).start()
            publish(home / "results", pack(run_job(spark, home)))
    except Exception as error:
        publish(home / "failure", explain(error))
        raise


if __name__ == "__main__":
    main(Path(sys.argv[1]))
