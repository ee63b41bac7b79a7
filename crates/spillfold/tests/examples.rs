//! The example programs, which `cargo test` builds beside this test.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

/// The example's command, under a limit of 64 open files.
fn example(name: &str, dir: &Path, arguments: &str) -> Command {
    let program = std::env::current_exe().unwrap().parent().unwrap().join("../examples").join(name);
    let mut command = Command::new("sh");
    command
        .args(["-c", "ulimit -n 64; exec \"$@\"", "sh"])
        .arg(program)
        .args(arguments.split_whitespace())
        .current_dir(dir);
    command
}

/// Runs an example on `input`. Returns its status, its standard error, and its output files.
fn run(name: &str, options: &str, input: &str) -> (i32, String, Vec<String>) {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("in"), input).unwrap();
    let output = example(name, dir.path(), &format!("{options} in out")).output().unwrap();
    let show = |file: fs::DirEntry| {
        format!("{}:{}", file.file_name().display(), fs::read_to_string(file.path()).unwrap())
    };
    let mut files: Vec<String> =
        fs::read_dir(dir.path().join("out")).into_iter().flatten().map(|file| show(file.unwrap())).collect();
    files.sort();
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap(), files)
}

#[test]
fn wordcount() {
    assert_eq!(run("wordcount", "", "b a\rb\n").2, ["_SUCCESS:", "part-r-00000:a\t1\nb\t2\n"]);
    assert_eq!(run("wordcount", "", "").2, ["_SUCCESS:", "part-r-00000:"]);
    let parts = run("wordcount", "-D mapreduce.job.reduces=3", "a b").2;
    assert_eq!(parts, ["_SUCCESS:", "part-r-00000:b\t1\n", "part-r-00001:", "part-r-00002:a\t1\n"]);
}

#[test]
fn max_order() {
    let (_, trace, files) = run("max_order", "-Dtrace=true", "a,p,-2.5\na,p,-7\nb,p,1e7\n");
    assert_eq!(files[1], "part-r-00000:a\t-2.5\nb\t1.0E7\n");
    assert_eq!(trace.replace("马克-to-win", "N"), "map N 0\nmap N 9\nmap N 16\nreduce N a\nreduce N b\n");
    assert_eq!(
        run("max_order", "", "a,p,1\nb,p\n"),
        (1, "max_order: in, byte 6: expected order,product,amount\n".into(), vec![])
    );
}

#[test]
fn hello() {
    assert_eq!(run("hello", "-D greeting=hi", "one\ntwo").2[1], "part-r-00000:0\thi\n4\thi\n");
}

#[test]
fn named_outputs() {
    assert_eq!(
        run("named_outputs", "", "a 7 a é").2,
        [
            "_SUCCESS:",
            "littlecase-r-00000:a\t2\n",
            "numbers-r-00000:7\t1\n",
            "others-r-00000:é\t1\n",
            "part-r-00000:"
        ]
    );
}

#[test]
fn wrong_usage_has_status_2() {
    for options in ["--frob", "-D novalue", "-D spillfold.threads=none"] {
        assert_eq!(run("wordcount", options, "").0, 2, "{options}");
    }
    assert!(run("wordcount", "--frob", "").1.contains("usage: wordcount "));
}

#[test]
fn ten_thousand_reducers_fit_in_the_least_memory() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("in"), (0..900_000).map(|word| format!("{word}\n")).collect::<String>())
        .unwrap();
    let arguments = "-Dmapreduce.job.reduces=10000 -Dspillfold.memory=16M -Dspillfold.threads=64 in out";
    let (mut child, mut peak) =
        (example("wordcount", dir.path(), arguments).stdin(Stdio::null()).spawn().unwrap(), 0);
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let so_far = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
        peak = so_far.unwrap_or(peak);
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    assert!(child.wait().unwrap().success() && (4 << 10..=16 << 10).contains(&peak), "{peak} KiB");
    let lines = |file: std::io::Result<fs::DirEntry>| {
        fs::read_to_string(file.unwrap().path()).unwrap().lines().count()
    };
    let counts: Vec<usize> = fs::read_dir(dir.path().join("out")).unwrap().map(lines).collect();
    assert_eq!((counts.len(), counts.iter().sum()), (10_001, 900_000));
}
