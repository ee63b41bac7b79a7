//! `spillfold streaming` with real commands. `tools/compare_hadoop.py` checks its results against Hadoop's.

mod sandbox;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use sandbox::Sandbox;

/// Jobs from `in` to `out`.
impl Sandbox {
    fn with_input(input: &str) -> Self {
        let sandbox = Self::new();
        sandbox.write("in", input);
        sandbox
    }

    /// The job with `arguments`, which a shell reads. Its commands find this directory in `$HERE`.
    fn job(&self, arguments: &str) -> Command {
        let mut shell =
            self.shell(&format!("exec spillfold streaming -j 2 -input in -output out {arguments}"));
        shell.env("HERE", self.path("")).env_remove("HADOOP_CONF_DIR");
        shell
    }

    /// Runs a job, which must end with `status` and leave nothing behind. Returns its log.
    #[track_caller]
    fn run_job(&self, arguments: &str, status: i32) -> String {
        let _ = fs::remove_dir_all(self.path("out"));
        let done = self.job(arguments).output().unwrap();
        let log = String::from_utf8_lossy(&done.stderr).into_owned();
        assert_eq!(done.status.code(), Some(status), "{log}");
        assert_eq!(self.path("out").exists(), status == 0);
        assert_eq!(self.names("spill"), [""; 0]);
        log
    }

    #[track_caller]
    fn output_of(&self, arguments: &str) -> String {
        self.run_job(arguments, 0);
        self.names("out").iter().map(|name| self.read(&format!("out/{name}"))).collect()
    }

    #[track_caller]
    fn assert_fails(&self, arguments: &str, status: i32, expected: &[&str]) {
        let log = self.run_job(arguments, status);
        let message = &log[log.find("spillfold: ").expect("there is a message")..];
        assert!(expected.iter().all(|part| message.contains(part)), "{message}");
    }
}

/// Far more than any pipe holds.
fn many_lines() -> String {
    (0..100_000).map(|number| format!("{number:07}\tvalue\n")).collect()
}

const SUM: &str = r#"exec awk -F'\t' 'NR > 1 && $1 != k { print k "\t" n; n = 0 } { k = $1; n += $2 } END { print k "\t" n }'"#;

#[test]
fn counts_are_right_through_spills_combiners_and_attempts() {
    let (mut rng, mut counts) = (fastrand::Rng::with_seed(1), BTreeMap::new());
    let mut word = || format!("w{}", rng.u32(..2000));
    let words: Vec<String> = (0..120_000).map(|_| word()).collect();
    words.iter().for_each(|word| *counts.entry(word).or_insert(0) += 1);
    let expected: String = counts.iter().map(|(word, count)| format!("{word}\t{count}\n")).collect();
    let dir = Sandbox::with_input(&words.join("\n"));
    dir.write("sum", SUM);
    for arguments in [
        "-mapper 'sed s/$/\t1/' -reducer sum -D spillfold.split.size=100K -D spillfold.buffer.size=50K",
        "-mapper 'sed s/$/\t1/' -combiner sum -reducer sum --memory 16M -D mapred.map.max.attempts=2 -D mapred.reduce.max.attempts=2",
        "-mapper 'sed s/.*/LongValueSum:&\t1/' -reducer aggregate -D spillfold.buffer.size=10K",
    ] {
        assert!(dir.output_of(arguments) == expected, "{arguments}");
    }
    let log =
        dir.run_job("-mapper 'sed s/$/\t1/' -combiner sum -reducer sum -D spillfold.split.size=400K", 0);
    for counter in
        ["Map output records=120000", "Combine input records=120000", "Combine output records=4000"]
    {
        assert!(log.contains(counter), "{log}");
    }
}

#[test]
fn lines_are_cut_and_joined_as_in_hadoop() {
    let dir = Sandbox::with_input("b.2.x\r\nbare\rb.10.y");
    assert_eq!(dir.output_of("-mapper cat -reducer NONE"), "b.2.x\t\nbare\t\nb.10.y\t\n");
    assert_eq!(dir.output_of(""), "0\tb.2.x\n7\tbare\n12\tb.10.y\n");
    let by_fields = "-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=2 \
        -D map.output.key.field.separator=. -D mapred.text.key.comparator.options=-k2,2nr \
        -D mapred.output.key.comparator.class=org.apache.hadoop.mapred.lib.KeyFieldBasedComparator";
    assert_eq!(dir.output_of(&format!("{by_fields} -mapper cat -reducer cat")), "b.10\ty\nb.2\tx\nbare\t\n");
}

#[test]
fn the_reducer_of_an_empty_partition_writes_nothing() {
    let dir = Sandbox::with_input("a\n");
    assert_eq!(dir.output_of("-mapper cat -reducer 'wc -l' -numReduceTasks 3").trim_start(), "1\t\n");
    assert_eq!(dir.names("out").len(), 4);
    dir.run_job("-mapper cat -reducer 'wc -l' -numReduceTasks 3 -lazyOutput", 0);
    assert_eq!(dir.names("out"), ["_SUCCESS", "part-00002"]);
}

#[test]
fn aggregates_are_computed_or_refused_with_their_key() {
    let dir = Sandbox::with_input(
        "ValueHistogram:h\ta\nValueHistogram:h\tb\t2\nValueHistogram:h\tb\nUniqValueCount:u\tx\nUniqValueCount:u\tx\n\
         DoubleValueSum:d\t5e6\nDoubleValueSum:d\t5e6\nLongValueMin:l\t-3\nLongValueMin:l\t2\nStringValueMax:s\tb\nStringValueMax:s\ta\n",
    );
    let job = "-mapper cat -reducer aggregate";
    assert_eq!(dir.output_of(job), "d\t1.0E7\nl\t-3\ns\tb\nu\t1\nh\t2\t1\t3\t3\t2.0\t1.0\n");
    dir.write("in", "LongValueSum:n\t9223372036854775807\nLongValueSum:n\t1\n").assert_fails(
        job,
        1,
        &["LongValueSum:n", "overflows"],
    );
    dir.write("in", "LongValueSum:n\t1.5\n").assert_fails(
        job,
        1,
        &["LongValueSum:n", "\"1.5\" is not a 64-bit integer"],
    );
}

#[test]
fn a_failure_shows_the_status_the_end_of_standard_error_and_the_input() {
    let dir = Sandbox::with_input("first\nlast\n");
    dir.write("fail", "seq 100 >&2; printf 'no end' >&2; exit 7");
    dir.assert_fails(
        "-mapper fail",
        1,
        &["mapper `fail` on in, bytes 0 to 11", "exit status 7", "\"last\"", "100\n    no end"],
    );
    dir.assert_fails("-mapper cat -reducer fail", 1, &["reducer `fail` on partition 0", "exit status 7"]);
    dir.assert_fails("-mapper cat -combiner fail", 1, &["combiner `fail` on in"]);
    dir.write("die", "kill -9 $$").assert_fails("-mapper die", 1, &["killed by signal 9"]);
    dir.run_job("-mapper fail -D stream.non.zero.exit.is.failure=false", 0);
}

#[test]
fn a_failed_attempt_contributes_no_records_counts_or_files() {
    let dir = Sandbox::with_input(&many_lines());
    dir.write(
        "flaky",
        "ls | grep -q trace && exit 9; touch trace; cat; echo reporter:counter:g,runs,1 >&2
         touch ${mapreduce_task_output_dir#file:}/side-$mapreduce_task_ismap-${mapreduce_task_attempt_id##*_}
         [ ${mapreduce_task_attempt_id##*_} = 2 ]",
    );
    let job = "-mapper flaky -reducer flaky --memory 16M -D mapreduce.reduce.maxattempts=3";
    let log = dir.run_job(&format!("{job} -D mapreduce.map.maxattempts=3"), 0);
    assert!(dir.read("out/part-00000") == many_lines());
    assert_eq!(dir.names("out"), ["_SUCCESS", "part-00000", "side-false-2", "side-true-2"]);
    assert!(log.contains("\tg\n\t\truns=2\n") && log.contains("Map output records=100000\n"), "{log}");
    dir.assert_fails(
        &format!("{job} -D mapreduce.map.maxattempts=2"),
        1,
        &["the last of 2 attempts ended with exit status 1"],
    );
}

#[test]
fn a_silent_command_times_out_and_one_that_reports_does_not() {
    let dir = Sandbox::with_input("a\n");
    dir.assert_fails(
        "-mapper 'sleep 600' -D mapred.task.timeout=100",
        1,
        &["timed out", "mapreduce.task.timeout"],
    );
    dir.write("slow", "for i in $(seq 25); do echo reporter:status:step $i >&2; sleep 0.1; done");
    assert!(dir.run_job("-mapper slow -D mapred.task.timeout=2000", 0).contains("_m_000000_0: step 25\n"));
}

#[test]
fn no_order_of_reading_and_writing_deadlocks() {
    let dir = Sandbox::with_input(&many_lines());
    dir.write("flood", "head -c 3000000 /dev/zero >&2; seq 200000; cat; seq 200000 >&2");
    assert_eq!(dir.output_of("-mapper flood -reducer 'wc -l'").trim(), "300000");
    dir.write("closed", "exec >&- 2>&-; cat > /dev/null");
    assert_eq!(dir.output_of("-mapper closed"), "");
    for job in ["-mapper 'head -1' -reducer cat", "-mapper cat -reducer 'head -1'"] {
        dir.assert_fails(job, 1, &["stopped reading", "exit status: 0"]);
        assert_eq!(
            dir.output_of(&format!("{job} -D spillfold.streaming.unread.input.is.failure=false")),
            "0000000\tvalue\n"
        );
    }
}

#[test]
fn endless_lines_and_counters_are_refused() {
    let dir = Sandbox::with_input("a\n");
    dir.assert_fails("-mapper 'cat /dev/zero' --memory 16M", 1, &["a line of more than 512KiB", "--memory"]);
    dir.write("count", "seq 2000 | sed 's/.*/reporter:counter:g,&,1/' >&2").assert_fails(
        "-mapper count",
        1,
        &["1000 counters"],
    );
    let long = format!("{}\tv\n", "k".repeat(500_000));
    assert!(dir.write("in", &long).output_of("-mapper cat -combiner cat -reducer cat --memory 16M") == long);
}

#[cfg(target_os = "linux")]
mod children {
    use super::*;

    fn eventually(what: &str, holds: impl Fn() -> bool) {
        let waited = (0..3000).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            holds()
        });
        assert!(waited, "{what}");
    }

    fn are_gone(pids: &str) -> bool {
        let is_gone =
            |pid| fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "));
        !pids.is_empty() && pids.split_whitespace().all(is_gone)
    }

    #[test]
    fn none_outlives_a_job_that_ends_by_itself() {
        let dir = Sandbox::with_input("a\n");
        dir.write(
            "spawn",
            "sleep 600 & first=$!; setsid sleep 600 >/dev/null & echo $first $! > $HERE/pids; cat; exit $1",
        );
        for status in [0, 1] {
            let log = dir.run_job(&format!("-mapper 'spawn {status}'"), status);
            assert!(are_gone(&dir.read("pids")) && log.contains("left a process behind"), "{log}");
        }
    }

    #[test]
    fn none_outlives_a_job_that_is_killed() {
        for (signal, wrapper) in [("TERM", ""), ("KILL", ""), ("KILL", "timeout 600")] {
            let dir = Sandbox::with_input("a\n");
            dir.write(
                "spawn",
                "trap '' TERM; sleep 600 & echo $$ $! > $HERE/new; mv $HERE/new $HERE/pids; wait",
            );
            let mut job =
                dir.job(&format!("-mapper '{wrapper} sh spawn'")).stderr(Stdio::null()).spawn().unwrap();
            eventually("the mapper starts", || dir.path("pids").exists());
            dir.output(&format!("kill -s {signal} {}", job.id()));
            assert!(!job.wait().unwrap().success());
            eventually("its processes and files go", || {
                are_gone(&dir.read("pids")) && dir.names("spill").is_empty()
            });
        }
    }

    #[test]
    fn tasks_run_side_by_side_and_one_failure_stops_the_other() {
        let dir = Sandbox::with_input("a\nb\n");
        dir.write(
            "meet",
            "[ $mapreduce_task_partition = 0 ] && { echo $$ > $HERE/pids; exec sleep 600; }
             until [ -s $HERE/pids ]; do sleep 0.01; done; exit 3",
        );
        dir.assert_fails("-mapper meet -D spillfold.split.size=2", 1, &["exit status 3"]);
        assert!(are_gone(&dir.read("pids")));
    }
}

#[test]
fn a_task_finds_its_files_and_its_environment() {
    let dir = Sandbox::with_input("a\n");
    fs::create_dir(dir.path("site")).unwrap();
    dir.write(
        "site/core-site.xml",
        "<configuration><property name='from.site' value='${my-key}'/></configuration>",
    );
    dir.write("data", "shipped").write(
        "site/show",
        "#!/bin/sh\necho $(ls) $(cat link) $from_site $GIVEN $mapred_map_tasks $map_input_file",
    );
    let arguments = "-files data#link -file site/show -mapper site/show -D my-key=1 -cmdenv 'GIVEN=a b'";
    assert!(dir.job(arguments).env("HADOOP_CONF_DIR", "site").output().unwrap().status.success());
    let input = dir.path("in").canonicalize().unwrap();
    assert_eq!(dir.read("out/part-00000"), format!("link show shipped 1 a b 1 file:{}\t\n", input.display()));
}

#[test]
fn a_side_effect_file_never_replaces_another() {
    let dir = Sandbox::with_input("a\nb\n");
    dir.write("touch", "cat; : > ${mapreduce_task_output_dir#file:}/$1");
    dir.assert_fails("-mapper 'touch same' -D spillfold.split.size=2", 1, &["will not write same"]);
    dir.assert_fails("-mapper 'touch part-00000'", 1, &["will not write part-00000"]);
    dir.run_job("-mapper 'touch part-00000.png'", 0);
}

#[test]
fn the_least_memory_runs_every_stage_at_once() {
    let (dir, mut packed) = (Sandbox::with_input(""), Vec::new());
    spillfold::Codec::Gzip.compress(many_lines().as_bytes(), &mut packed).unwrap();
    let job =
        "-input more.gz -mapper cat -combiner cat -reducer cat --memory 16M -D mapred.map.max.attempts=2";
    assert!(dir.write("more.gz", packed).output_of(&format!("{job} -j 1")) == many_lines());
}

#[test]
fn exit_statuses_are_hadoops_and_what_cannot_be_honoured_is_named() {
    let dir = Sandbox::with_input("a\n");
    for (arguments, status, expected) in [
        ("-mapper cat stray", 1, "stray"),
        ("-mapper cat -mapper tac", 1, "twice"),
        ("--overwrite=false", 1, "there is no option --overwrite=false"),
        ("--stats in", 1, "--stats would write over"),
        ("--stats page --report page", 1, "--report would write over"),
        ("-mapper no-such-program", 1, "no-such-program is not in the task's directory or on PATH"),
        ("-mapper com.example.Mapper", 1, "Java class"),
        ("-reducer org.apache.hadoop.mapred.lib.LongSumReducer", 1, "LongSumReducer"),
        ("-inputformat com.example.Avro", 1, "com.example.Avro"),
        ("-inputreader StreamXmlRecordReader,begin=a", 1, "StreamXmlRecordReader"),
        ("-input viewfs://cluster/data", 1, "cannot reach viewfs://cluster/data"),
        ("-files absent", 2, "absent"),
        ("-conf absent.xml", 2, "absent.xml"),
        ("-mapper cat -io typedbytes", 3, "typedbytes"),
        ("-fs viewfs://cluster", 3, "fs.defaultFS"),
        ("-input absent", 5, "absent"),
    ] {
        dir.assert_fails(arguments, status, &[expected]);
    }
    dir.run_job("", 0);
    assert_eq!(dir.job("").output().unwrap().status.code(), Some(5));
}

/// A tar file of entries with a kind, a name and contents or a target. Nothing checks the names.
fn tar(entries: &[(tar::EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (kind, name, text) in entries {
        let (mut header, contents) = (tar::Header::new_gnu(), if kind.is_file() { text } else { "" });
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(if kind.is_file() { "" } else { text }).unwrap();
        header.set_entry_type(*kind);
        header.set_mode(0o755);
        header.set_size(contents.len() as u64);
        header.set_cksum();
        archive.append(&header, contents.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn zip(name: &str, contents: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(contents).unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn archives_unpack_inside_their_directory_and_within_a_limit() {
    use tar::EntryType::{Link, Regular, Symlink};
    let dir = Sandbox::with_input("a\n");
    dir.write("a.zip", zip("d/text", b"zipped\n")).write("kept", "as it was");
    dir.write("a.tar", tar(&[(Regular, "./bin/real", "cat \"$@\""), (Symlink, "bin/tool", "real")]));
    assert_eq!(dir.output_of("-archives a.tar#env,a.zip -mapper 'env/bin/tool a.zip/d/text'"), "zipped\t\n");

    let [here, kept] = ["", "kept"].map(|name| dir.path(name).display().to_string());
    let escapes: [&[_]; 5] = [
        &[(Regular, "../../../../kept", "changed")],
        &[(Regular, &kept, "changed")],
        &[(Symlink, "door", &here), (Regular, "door/kept", "changed")],
        &[(Link, "alias", &kept)],
        &[(Symlink, "door", &here), (Link, "alias", "door/kept")],
    ];
    for entries in escapes {
        dir.write("bad.tar", tar(entries)).assert_fails(
            "-archives bad.tar",
            1,
            &["bad.tar", "could lead outside"],
        );
    }
    dir.write("bad.zip", zip("../../../../kept", b"changed")).assert_fails(
        "-archives bad.zip",
        1,
        &["could lead outside"],
    );
    dir.write("over.tar", tar(&[(Symlink, "name", &kept), (Regular, "name", "changed")]))
        .run_job("-archives over.tar", 0);
    assert_eq!(dir.read("kept"), "as it was");

    let limited = "-archives big.zip -D spillfold.streaming.archive.size.limit=1M";
    dir.write("big.zip", zip("zeros", &vec![0; 2 << 20])).assert_fails(limited, 1, &["more than 1MiB"]);
    let mut claim = tar::Header::new_gnu();
    claim.set_path("huge").unwrap();
    claim.set_mode(0o644);
    claim.set_size(1 << 40);
    claim.set_cksum();
    dir.write("claim.tar", claim.as_bytes()).assert_fails(
        "-archives claim.tar",
        1,
        &["more than 64MiB", "archive.size.limit"],
    );
}
