#!/usr/bin/env python3
"""Runs the same jobs on real Hadoop and on spillfold, and compares files, counters and exit statuses.

It also runs jobs of the mrjob package through `spillfold streaming`, and checks the ported examples against
models. `.ci/hadoop` fetches what it needs.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from hadoop.example_models import MODELS
from hadoop.streaming_cases import CASES, Case, write_inputs

HELPERS = Path(__file__).resolve().parent / "hadoop"
QUICK_POLL = ["-D", "mapreduce.client.completion.pollinterval=20"]
# The counters that must agree. Sizes and spills are each engine's own affair.
COUNTERS = re.compile(
    r"^\t\t((?:Map|Reduce|Combine) (?:in|out)put (?:records|groups)|lines|tasks)=(\S+)$", re.MULTILINE
)


class Difference(Exception):
    """What a check found wrong."""


def require_same(what: str, theirs: object, ours: object) -> None:
    if theirs != ours:
        raise Difference(f"{what}: expected {theirs!r:.600}\n  but spillfold gave {ours!r:.600}")


def run(command: list[str], cwd: Path, status: int = 0) -> subprocess.CompletedProcess[str]:
    """Runs a command, which must end with `status`."""
    environment = {name: value for name, value in os.environ.items() if name != "HADOOP_CONF_DIR"}
    done = subprocess.run(
        command,
        cwd=cwd,
        env={**environment, "LC_ALL": "C.UTF-8"},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=120,
        check=False,
    )
    if done.returncode != status:
        raise Difference(f"{shlex.join(command)}\n  ended with {done.returncode}:\n{done.stderr[-1500:]}")
    return done


def files_in(root: Path) -> dict[str, bytes]:
    """Every file but Hadoop's hidden checksums."""
    paths = (path for path in root.rglob("*") if path.is_file() and path.suffix != ".crc")
    return {str(path.relative_to(root)): path.read_bytes() for path in sorted(paths)}


def require_same_files(theirs: Path, ours: Path, ordered_fields: int | None = None) -> None:
    expected, found = files_in(theirs), files_in(ours)
    require_same("file names", list(expected), list(found))
    for name in expected:
        both = [files[name].split(b"\n") for files in (expected, found)]
        if ordered_fields is not None:
            keys = [[line.split(b"\t")[:ordered_fields] for line in lines] for lines in both]
            require_same(f"the order of {name}", *keys)
            both = [sorted(lines) for lines in both]
        for number, pair in enumerate(zip(*both, strict=False), 1):
            require_same(f"{name}, line {number}", *pair)
        require_same(f"lines in {name}", *map(len, both))


@dataclass
class Bench:
    """The two engines, and a directory to work in."""

    jars: Path
    build: Path
    root: Path

    def java(self, main: str, *arguments: str) -> list[str]:
        path = f"{self.jars}/*:{self.root / 'classes'}"
        return ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", path, main, *arguments]

    def tool(self, main: str, cwd: Path, *arguments: str) -> list[str]:
        """A Hadoop program, with temporary files of its own."""
        return self.java(main, *QUICK_POLL, "-D", f"hadoop.tmp.dir={cwd}/hadoop-tmp", *arguments)

    def prepare(self) -> None:
        (self.root / "input").mkdir()
        write_inputs(self.root / "input")
        source = str(HELPERS / "Formats.java")
        run(["javac", "-encoding", "UTF-8", "-proc:none", "-cp", f"{self.jars}/*", "-d", "classes", source], self.root)
        # Hadoop's file shell will not start without one.
        (self.root / "classes/core-site.xml").write_text("<configuration/>")
        run(self.java("Formats", "write", "input"), self.root)

    def fresh_dir(self) -> Path:
        """A copy of the input, since Hadoop's local mode makes links and changes modes in its directory."""
        return Path(shutil.copytree(self.root / "input", tempfile.mkdtemp(dir=self.root), dirs_exist_ok=True))

    def streaming(self, case: Case) -> None:
        theirs, ours = self.fresh_dir(), self.fresh_dir()
        arguments = [*shlex.split(case.arguments), "-output", "out"]
        if case.output_exists:
            for side in (theirs, ours):
                (side / "out").mkdir()
        hadoop = self.tool("org.apache.hadoop.streaming.HadoopStreaming", theirs, *arguments)
        logs = [
            run(hadoop, theirs, case.status).stderr,
            run([str(self.build / "spillfold"), "streaming", *arguments], ours, case.status).stderr,
        ]
        if case.status != 0:
            return
        if case.is_packed:
            run(self.java("Formats", "decode", str(theirs / "out"), str(ours / "out")), self.root)
        require_same_files(theirs / "out", ours / "out", case.ordered_fields)
        # Hadoop's log also has each task's counters, before the job's.
        expected, found = (dict(COUNTERS.findall(log[log.rindex("Counters: ") :])) for log in logs)
        if "aggregate" in arguments:
            # A fold leaves the reducer fewer records than Hadoop's combiner does.
            expected = {name: expected[name] for name in expected if not re.match("Combine|Reduce input r", name)}
        require_same("counters", expected, {name: found.get(name) for name in expected})

    def terasort(self) -> None:
        """Both generate the same rows and sort them alike, and each validates the other's output."""
        here, examples = self.fresh_dir(), self.build / "examples"
        for program, name, *arguments in [
            ("TeraGen", "rows", "-D", "mapreduce.job.maps=3", "30001"),
            ("TeraSort", "sorted", "-D", "mapreduce.job.reduces=3", "their-rows"),
            ("TeraValidate", "report", "our-sorted"),
        ]:
            main = f"org.apache.hadoop.examples.terasort.{program}"
            run(self.tool(main, here, *arguments, f"their-{name}"), here)
            crossed = [argument.replace("our-", "their-") for argument in arguments]
            run([str(examples / program.lower()), *crossed, f"our-{name}"], here)
            # Each samples its own cuts, so only the parts together can be the same.
            parts = (sorted(here.glob(f"{side}-{name}/part-*")) for side in ("their", "our"))
            require_same(name, *(b"".join(map(Path.read_bytes, own)) for own in parts))

    def example(self, name: str) -> None:
        """An example gives what its model does, with splits and spills forced."""
        here, model = Path(tempfile.mkdtemp(dir=self.root)), MODELS[name]
        for directory, files in [(here, model.inputs), (here / "expected", {**model.outputs, "_SUCCESS": []})]:
            directory.mkdir(exist_ok=True)
            for file, lines in files.items():
                (directory / file).write_text("".join(line + "\n" for line in lines))
        small = ["-Dspillfold.split.size=100", "-Dspillfold.buffer.size=500"]
        run([str(self.build / "examples" / name), *small, *model.inputs, "out"], here)
        require_same_files(here / "expected", here / "out")

    def mrjob(self, job: str) -> None:
        """mrjob's own Hadoop runner drives spillfold, through a `hadoop` that has only `jar` replaced."""
        here, spec = self.fresh_dir(), find_spec(f"mrjob.examples.{job}")
        assert spec is not None and spec.origin is not None
        hadoop = here / "hadoop"
        hadoop.write_text(
            "#!/bin/sh\ncommand=$1; shift\ncase $command in\n"
            f'jar) shift; exec {shlex.quote(str(self.build / "spillfold"))} streaming "$@";;\n'
            f'fs) exec {shlex.join(self.java("org.apache.hadoop.fs.FsShell"))} "$@";;\n'
            f"version) exec {shlex.join(self.java('org.apache.hadoop.util.VersionInfo'))};;\n"
            "*) exit 1;;\nesac\n"
        )
        hadoop.chmod(0o755)
        # mrjob is installed for that Python, so it need not ship itself.
        common = [sys.executable, spec.origin, "--no-conf", "--python-bin", sys.executable, "--no-bootstrap-mrjob"]
        through_spillfold = [
            *("-r", "hadoop", "--hadoop-bin", str(hadoop), "--hadoop-streaming-jar", "unused.jar"),
            *("--hadoop-tmp-dir", f"file://{here}/tmp", "--no-read-logs"),
        ]
        text = [f"file://{here}/prose/a.txt", f"file://{here}/unique.txt"]
        expected = run([*common, "-r", "local", *(uri.removeprefix("file://") for uri in text)], here).stdout
        found = run([*common, *through_spillfold, *text], here).stdout
        if not expected:
            raise Difference("the job has no output to compare")
        require_same("output", sorted(expected.splitlines()), sorted(found.splitlines()))


def outcome(check: Callable[[], None]) -> str | None:
    try:
        check()
    except (Difference, subprocess.TimeoutExpired) as difference:
        return str(difference)
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jars", type=Path, required=True, help="the jars that tools/hadoop/pom.xml names")
    parser.add_argument("--build", type=Path, default=HELPERS.parents[1] / "target/release")
    parser.add_argument("names", nargs="*", help="run only the checks whose names have one of these")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(os.cpu_count()) as pool:
        bench = Bench(options.jars.resolve(), options.build.resolve(), Path(root))
        bench.prepare()
        checks: dict[str, Callable[[], None]] = {
            "TeraSort": bench.terasort,
            **{f"example {name}": partial(bench.example, name) for name in MODELS},
            **{f"mrjob {job}": partial(bench.mrjob, job) for job in ["mr_word_freq_count", "mr_next_word_stats"]},
            **{case.name: partial(bench.streaming, case) for case in CASES},
        }
        names = [name for name in checks if any(part in name for part in options.names or [""])]
        failed = 0
        for name, difference in zip(names, pool.map(outcome, (checks[name] for name in names)), strict=True):
            print(f"ok      {name}" if difference is None else f"FAILED  {name}\n  {difference}", flush=True)
            failed += difference is not None
    print(f"{len(names) - failed} passed, {failed} failed")
    return 1 if failed or not names else 0


if __name__ == "__main__":
    sys.exit(main())
