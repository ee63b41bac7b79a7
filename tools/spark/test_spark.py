"""Jobs on real Spark, with two executor processes, give the files and counters of a local run.

`.ci/spark` installs what this needs. BUILD names the directory with the programs.
"""

import json
import os
import random
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

BUILD = Path(os.environ["BUILD"]).resolve()
ON_SPARK = [
    "-Dspillfold.engine=spark",
    "-Dspillfold.spark.master=local-cluster[2,1,1024]",
    "-Dspillfold.spark.task.size=400K",
    "-Dspark.ui.enabled=false",
    "-Dspark.task.maxFailures=3",
    "-Dspark.driver.extraJavaOptions=-XX:TieredStopAtLevel=1",
    # Both executors are there before the first task, so that each has map output to lose.
    "-Dspark.cores.max=2",
    "-Dspark.scheduler.minRegisteredResourcesRatio=1",
]
SPLITS = "-Dspillfold.split.size=400K"
# Spills and combining depend on how the work is divided, there as here.
COUNTS = ["records_in", "records_out", "records_rejected", "named_records_out", "reduce_input_groups"]
COUNTS += ["bytes_read", "bytes_written", "counters"]

# Passes its input on. The first copy that is told to, and finds itself on Spark, kills its executor halfway.
COMMAND = """#!/usr/bin/env python3
import os, sys
role, notes = sys.argv[1], os.environ["NOTES"]
lines = sys.stdin.readlines()
sys.stdout.writelines(lines[: len(lines) // 2])
sys.stdout.flush()
print(f"reporter:counter:lines,{role},{len(lines)}", file=sys.stderr, flush=True)
task = os.environ["mapreduce_task_partition"]
if "SPILLFOLD_TASK" in os.environ and os.environ.get("VICTIM") == role + task and not os.path.exists(f"{notes}/killed"):
    process = os.getpid()
    while b"CoarseGrainedExecutorBackend" not in open(f"/proc/{process}/cmdline", "rb").read():
        process = int(open(f"/proc/{process}/stat").read().rpartition(")")[2].split()[1])
        assert process > 1
    open(f"{notes}/killed", "w")
    os.kill(process, 9)
    os.execvp("sleep", ["sleep", "30"])
sys.stdout.writelines(lines[len(lines) // 2 :])
with open(f"{os.environ['mapreduce_task_output_dir'].removeprefix('file:')}/side-{role}-{task}", "w") as side:
    print(len(lines), file=side)
if "SPILLFOLD_TASK" in os.environ:
    print(role + task, file=open(f"{notes}/finished", "a"))
"""


class Sandbox:
    def __init__(self, root):
        self.root = root
        self.environment = {
            **os.environ,
            "PATH": f"{BUILD}:{BUILD / 'examples'}:{os.environ['PATH']}",
            "SPARK_LOCAL_IP": "127.0.0.1",
            "TMPDIR": str(root / "temp"),
            "NOTES": str(root / "notes"),
        }
        for name in ["temp", "notes", "here", "there"]:
            (root / name).mkdir()
        draw = random.Random(5)
        rows = (
            f'k{draw.randrange(9000)},{"n/a" if n % 997 == 3 else draw.randrange(40)},"Row {n}\n{n % 7}"\n'
            for n in range(80_000)
        )
        (root / "in.csv").write_text("key,amount,note\n" + "".join(rows))
        # Only the first task sees `early`, and the last reducer must know of it.
        objects = ({"key": f"k{n % 9000}", "early" if n == 5000 else "late": n} for n in range(60_000))
        (root / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in objects))
        (root / "right.jsonl").write_text("".join(f'{{"key":"k{n}","early":0}}\n' for n in range(9000)))
        (root / "command.py").write_text(COMMAND)

    def words(self, command, side, options):
        program, *rest = shlex.split(command.replace("OUT", side))
        first = rest[:1] if program == "spillfold" else []
        return [program, *first, SPLITS, *options, *rest[len(first) :]]

    def run(self, command, side="there", options=ON_SPARK):
        words = self.words(command, side, options)
        return subprocess.run(words, cwd=self.root, env=self.environment, capture_output=True, timeout=280, check=False)

    def files(self, side):
        paths = (self.root / side).rglob("*")
        return {path.relative_to(self.root / side): path.read_bytes() for path in paths if path.is_file()}

    def litter(self):
        return [*self.root.rglob(".*.spillfold"), *(self.root / "temp").glob("spillfold-*")]

    def compare(self, command):
        outcomes = []
        for side, options in [("here", []), ("there", ON_SPARK)]:
            done = self.run(command + (" --stats stats" if command.startswith("spillfold") else ""), side, options)
            assert done.returncode == 0, done.stderr.decode()
            stats = json.loads((self.root / "stats").read_text()) if command.startswith("spillfold") else {}
            outcomes.append(([stats.get(name) for name in COUNTS], done.stdout, self.files(side)))
        assert outcomes[0][0] == outcomes[1][0]
        assert outcomes[0][1:] == outcomes[1][1:] and any(outcomes[0][1:])
        assert not self.litter()


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path)


@pytest.mark.parametrize(
    "command",
    [
        "spillfold sort in.csv -k key -o OUT/sorted.csv.gz",
        "spillfold group in.csv -k key -a 'median(amount), concat(note)' --rejects OUT/rejects.csv",
        "spillfold distinct in.csv -k key --keep-order -o OUT/first.csv",
        "spillfold join in.jsonl right.jsonl -k key -o OUT/joined.jsonl",
        "spillfold split in.csv -k amount -o OUT/parts",
        "named_outputs -Dmapreduce.job.reduces=3 -Dmapreduce.output.fileoutputformat.compress=true in.csv OUT/words",
        "two_jobs in.csv OUT/words",
        "spillfold streaming -input in.jsonl -output OUT/mapped -mapper './command.py map' -reducer NONE",
    ],
)
def test_the_same_as_a_local_run(sandbox, command):
    sandbox.compare(command)


def test_parquet_in_and_out(sandbox):
    assert sandbox.run("spillfold sort in.csv -k note -o in.parquet", options=[]).returncode == 0
    sandbox.compare("spillfold sort in.parquet -k key -o OUT/sorted.parquet -Dspillfold.spark.task.size=20K")


@pytest.mark.parametrize("root", ["s3://test/spark", "hdfs://mycluster/spark"])
def test_remote_files(sandbox, root):
    cluster = ["-Ddfs.nameservices=mycluster", "-Ddfs.ha.namenodes.mycluster=nn1,nn2"]
    cluster += [f"-Ddfs.namenode.rpc-address.mycluster.nn{n}={os.environ[f'HDFS_NN{n}']}" for n in (1, 2)]
    copy = "spillfold streaming -q -input {} -output {} -mapper cat -numReduceTasks {}"
    steps = [
        (copy.format("in.jsonl", f"{root}/in", 1), cluster),
        (copy.format(f"{root}/in", f"{root}/here", 3), cluster),
        (copy.format(f"{root}/in", f"{root}/there", 3), cluster + ON_SPARK),
        *((copy.format(f"{root}/{side}", f"{side}/copy", 0), cluster) for side in ["here", "there"]),
    ]
    for command, options in steps:
        done = sandbox.run(command, options=options)
        assert done.returncode == 0, done.stderr.decode()
    assert sandbox.files("here") == sandbox.files("there")
    assert sum(text.count(b"\n") for text in sandbox.files("there").values()) == 60_000


def test_side_files_and_settings_reach_executors_that_lack_them(sandbox):
    site = sandbox.root / "site"
    site.mkdir()
    reducers = "<property><name>mapreduce.job.reduces</name><value>2</value></property>"
    (site / "mapred-site.xml").write_text(f"<configuration>{reducers}</configuration>")
    sandbox.environment["HADOOP_CONF_DIR"] = str(site)
    python = sandbox.root / "python.sh"
    python.write_text(f'#!/bin/sh\nrm -f "{sandbox.root}/command.py" "{site}"/*\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    sandbox.environment |= {"PYSPARK_PYTHON": str(python), "PYSPARK_DRIVER_PYTHON": sys.executable}
    paths = f"-input {sandbox.root}/in.csv -output {sandbox.root}/OUT/result"
    sandbox.compare(f"spillfold streaming {paths} -files command.py -reducer './command.py reduce'")
    assert not (sandbox.root / "command.py").exists()


@pytest.mark.parametrize("victim", ["map2", "reduce2"])
def test_an_executor_is_killed(sandbox, victim):
    sandbox.environment["VICTIM"] = victim
    commands = "-files command.py -mapper './command.py map' -reducer './command.py reduce'"
    sandbox.compare(f"spillfold streaming -input in.csv -output OUT/result {commands} -numReduceTasks 4")
    assert (sandbox.root / "notes/killed").exists()
    if victim.startswith("reduce"):
        # The executor took finished map output with it, so those tasks ran to their end twice.
        finished = (sandbox.root / "notes/finished").read_text().split()
        assert len(set(finished)) < len(finished)


def test_a_mapper_that_changes_its_keys_between_attempts_fails_the_job(sandbox):
    sandbox.environment["VICTIM"] = "reduce3"
    commands = "-mapper 'sh -c \"sed s/^/$$/\"' -reducer './command.py reduce' -numReduceTasks 4"
    done = sandbox.run(f"spillfold streaming -input in.csv -output OUT/result {commands}")
    assert done.returncode == 1 and b"a mapper emitted other keys" in done.stderr, done.stderr.decode()
    assert not sandbox.files("there")


def test_a_failure_has_the_tasks_own_message(sandbox):
    done = sandbox.run("spillfold streaming -input in.csv -output OUT/result -mapper 'ls /no-such-thing'")
    message = done.stderr.decode()
    assert done.returncode == 1 and "on Spark: mapper `ls /no-such-thing` on in.csv" in message, message
    assert "No such file or directory" in message and "Traceback" not in message
    assert not sandbox.files("there") and not sandbox.litter()


def test_a_cancelled_job_stops_spark_and_leaves_nothing(sandbox):
    (sandbox.root / "wait.sh").write_text('echo $$ > "$NOTES/new"; mv "$NOTES/new" "$NOTES/pid"; exec sleep 200')
    words = sandbox.words(
        "spillfold streaming -input in.csv -output OUT/result -mapper 'sh wait.sh'", "there", ON_SPARK
    )
    with subprocess.Popen(words, cwd=sandbox.root, env=sandbox.environment) as client:
        while not (sandbox.root / "notes/pid").exists():
            assert client.poll() is None
            time.sleep(0.1)
        client.terminate()
        assert client.wait() == -signal.SIGTERM
    mapper, deadline = Path("/proc", (sandbox.root / "notes/pid").read_text().strip()), time.time() + 60
    while (mapper.exists() or sandbox.litter()) and time.time() < deadline:
        time.sleep(0.2)
    assert not mapper.exists() and not sandbox.litter() and not sandbox.files("there")


def test_a_wrong_master_is_explained(sandbox):
    done = sandbox.run("spillfold sort in.csv --engine spark --master nowhere", options=[])
    assert done.returncode == 1 and b"Master must either be" in done.stderr, done.stderr.decode()
