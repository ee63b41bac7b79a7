//! What the compiler says about a newcomer's usual mistakes.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

const PRELUDE: &str = "
    #![allow(unused)]
    use spillfold::{Context, Job, Line, Emitter, Reducer, Serde, TaskResult, Typed, Values, fold};
    struct Order;
    struct Longest;
    impl Reducer<String, u64> for Longest {
        fn reduce(&mut self, _: &str, _: &mut Values<String, u64>, _: &mut Context) -> TaskResult { Ok(()) }
    }
    fn words(line: Line, out: &mut Emitter<Vec<u8>, f64>) -> TaskResult { Ok(()) }
    fn main() { let mut job = Job::default();";

/// A mistake, the first line of its error, and advice that the error has.
const MISTAKES: [(&str, &str, &str); 12] = [
    ("job.map(|_, out| Ok(out.emit(Order, 1)))", "`Order` cannot be emitted as a key", "`Serde(&key)`"),
    ("job.map(|_, out| Ok(out.emit((1, &Order), 1)))", "`Order` cannot be emitted as a key", "`Serde(&key)`"),
    ("job.map(|_, out| Ok(out.emit(1, &Order)))", "`Order` cannot be emitted as a value", "`Serde(&value)`"),
    (
        "job.map(|_, out| Ok(out.emit(1, Serde(true))))",
        "`Serde<bool>` cannot be emitted as a value",
        "`Serde(&value)`",
    ),
    (
        "job.map(|_, out| Ok(out.emit(1, Serde(&Order))))",
        "`Order: serde::Serialize` is not satisfied",
        "consider adding `#[derive(",
    ),
    ("job.named_output::<&str, u64>(\"a\")", "`&str` is not a type of key", "`String` for text"),
    ("job.sorter::<u64, Order>()", "`Order` is not a type of value", "`Serde<T>`"),
    (
        "job.map(words).reduce_each(|_, _, out| out.write(1, Order))",
        "`Order` cannot be written as text",
        "`value.to_string()`",
    ),
    ("job.map(words).fold(fold::Sum)", "cannot fold values of type `f64`", "`ExactSum` adds floats"),
    ("job.map(words).fold(|a: f64, b: f64| a + b)", "cannot fold values of type `f64`", "`fold::with("),
    (
        "job.map(words).reduce_with(|| Longest)",
        "`Longest` is not a reducer of keys `Vec<u8>` and values `f64`",
        "`line.words()`",
    ),
    ("job.map_with(|| Order)", "`Order` is not a mapper of the format", "call `map`"),
];

/// The directory of this test's dependencies, and the newest build of the library in it.
fn library() -> (PathBuf, PathBuf) {
    let dir = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    let files = std::fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path());
    let is_library = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("libspillfold-") && name.ends_with(".rlib")
    };
    let newest = files.filter(is_library).max_by_key(|path| path.metadata().unwrap().modified().unwrap());
    (dir, newest.unwrap())
}

/// What the compiler prints for a program with this statement.
fn compile(statement: &str) -> String {
    let ((dependencies, library), output) = (library(), tempfile::tempdir().unwrap());
    let mut compiler = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["-", "--edition=2024", "--emit=metadata", "--color=never"])
        .arg(format!("--out-dir={}", output.path().display()))
        .arg(format!("-Ldependency={}", dependencies.display()))
        .arg(format!("--extern=spillfold={}", library.display()))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    writeln!(compiler.stdin.take().unwrap(), "{PRELUDE}\n{statement}; }}").unwrap();
    String::from_utf8(compiler.wait_with_output().unwrap().stderr).unwrap()
}

#[test]
fn the_first_error_names_the_mistake_and_the_way_out() {
    assert_eq!(compile("job.map(words).fold(fold::ExactSum)"), "");
    let unreadable = MISTAKES.map(|(statement, headline, advice)| {
        let printed = compile(statement);
        let first = printed.split("\nerror").next().unwrap();
        let is_readable =
            first.lines().next().is_some_and(|line| line.contains(headline)) && first.contains(advice);
        if is_readable { String::new() } else { format!("{statement}\n{printed}\n") }
    });
    assert!(unreadable.concat().is_empty(), "{}", unreadable.concat());
}
