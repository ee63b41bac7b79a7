//! Hadoop's formats, each read at split sizes that cut its records everywhere.

use std::fs;
use std::num::NonZero;
use std::path::Path;

use spillfold_engine::{Config, Emitter, Job, key};
use spillfold_error::Result;
use spillfold_hadoop::{
    FixedLengthInput, KeyValueInput, SequenceFileInput, SequenceFileOutput, TextInput, Writable,
};
use spillfold_output::Destination;
use spillfold_split::InputFormat;
use tempfile::{TempDir, tempdir};

const COMPRESSION_TYPE: &str = "mapreduce.output.fileoutputformat.compress.type";

fn file_with(bytes: impl AsRef<[u8]>) -> TempDir {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("in"), bytes).unwrap();
    dir
}

/// The records of `input`, as `show` writes them, in input order.
fn read<F: InputFormat>(
    input: &Path,
    split_size: usize,
    format: impl FnOnce(&mut Job<'_>) -> F,
    show: impl Fn(F::Record<'_>, &mut Emitter<'_, (), ()>) + Send + Sync,
) -> Result<String> {
    let mut text = Vec::new();
    let mut job =
        Job::default().memory("64M").set(key::THREADS, 2).set(key::SPLIT_SIZE, split_size).reducers(0);
    let format = format(&mut job);
    let job = job.input(input).output(Destination::writer(&mut text));
    job.map_as(format, |record, out| {
        show(record, out);
        Ok(())
    })
    .run()?;
    Ok(String::from_utf8_lossy(&text).into())
}

#[test]
fn a_delimiter_cuts_as_str_does_at_any_split_size() {
    let mut rng = fastrand::Rng::with_seed(1);
    let long = format!("{}b", "a".repeat(70));
    for delimiter in ["b", "ab", "aa", "aba", "\n\n", &long] {
        let text: String = (0..120).map(|_| ["a", "b", "\n", delimiter][rng.usize(..4)]).collect();
        let expected: String =
            text.split_terminator(delimiter).map(|record| format!("{record:?}\n")).collect();
        let dir = file_with(&text);
        for size in [1, 2, 3, 7, 1000] {
            let found = read(
                dir.path(),
                size,
                |_| TextInput::delimited(delimiter),
                |line, out| out.write(format!("{:?}", line.text().unwrap()), ()),
            );
            assert_eq!(found.unwrap(), expected, "{delimiter:?} in splits of {size}");
        }
    }
}

#[test]
fn a_line_that_hadoop_would_skip_is_an_error() {
    let dir = file_with("abc\nabc\r\n");
    let with_limit = |limit| {
        let format =
            TextInput::from_config(Config::new().set("mapred.linerecordreader.maxlength", limit)).unwrap();
        read(dir.path(), 100, |_| format, |line, out| out.write(line.offset, ()))
    };
    assert_eq!(with_limit(6).unwrap(), "0\n4\n");
    let error = with_limit(5).unwrap_err().to_string();
    assert!(error.contains("in, byte 4") && error.contains(key::MAX_LINE_LENGTH), "{error}");
}

#[test]
fn a_key_ends_at_the_first_separator() {
    let dir = file_with("a=1=2\nbare\n=v\n");
    let found = read(dir.path(), 3, |_| KeyValueInput::new(b'='), |(key, value), out| out.write(value, key));
    assert_eq!(found.unwrap(), "1=2\ta\n\tbare\nv\t\n");
}

#[test]
fn each_task_gets_so_many_lines() {
    let dir = file_with("aaa\nb\ncc\n\ne");
    let format = TextInput::default().lines_per_task(NonZero::new(2).unwrap());
    let found = read(
        dir.path(),
        1000,
        |_| format,
        |line, out| {
            let start = out.split().unwrap().range.start;
            out.write(start, line.bytes);
        },
    );
    assert_eq!(found.unwrap(), "0\taaa\n0\tb\n6\tcc\n6\t\n10\te\n");
}

#[test]
fn fixed_records_are_read_once_and_a_short_one_is_an_error() {
    let read_all = |len: usize, total: usize, size| {
        let dir = file_with("\n".repeat(total));
        let format = FixedLengthInput::new(NonZero::new(len).unwrap());
        read(dir.path(), size, |_| format, |(offset, bytes), out| out.write(offset, bytes.len()))
    };
    for (len, size) in [(3, 1), (3, 3), (3, 4), (10_000, 999), (10_000, 10_000)] {
        let expected: String = (0..4).map(|index| format!("{}\t{len}\n", index * len)).collect();
        assert_eq!(read_all(len, 4 * len, size).unwrap(), expected);
    }
    let error = read_all(3, 8, 2).unwrap_err().to_string();
    assert!(error.contains("byte 6: the last record has 2 of 3 bytes"), "{error}");
}

/// Writes each line's offset and text to a SequenceFile, and returns the file.
fn sequence_file(text: &str, codec: &str, kind: &str) -> Vec<u8> {
    let dir = file_with(text);
    let mut job = Job::default().memory("16M").input(dir.path().join("in")).output(dir.path().join("out"));
    job.config_mut().set(key::COMPRESS, true).set(key::CODEC, codec).set(COMPRESSION_TYPE, kind);
    let format = SequenceFileOutput::<u64, Vec<u8>>::from_config(job.config()).unwrap();
    let main = job.main_output_as(format).unwrap();
    job.map_identity().write_as(&main).run().unwrap();
    fs::read(dir.path().join("out/part-r-00000")).unwrap()
}

fn read_sequence_file(file: &[u8], split_size: usize) -> Result<String> {
    read(
        file_with(file).path(),
        split_size,
        |job| SequenceFileInput::new(job).unwrap(),
        |(key, value), out| {
            assert!(matches!((key, value), (Writable::Integer(_), Writable::Bytes(_))));
            out.write(key, value.bytes().unwrap());
        },
    )
}

#[test]
fn sequence_files_come_back_at_any_split_size() {
    let mut rng = fastrand::Rng::with_seed(2);
    let (mut text, mut expected) = (String::new(), String::new());
    for _ in 0..500 {
        let line: String = (0..rng.usize(..1000)).map(|_| rng.char('a'..='d')).collect();
        expected += &format!("{}\t{line}\n", text.len());
        text += &format!("{line}\n");
    }
    for (codec, kind) in
        [("gzip", "NONE"), ("deflate", "RECORD"), ("lz4", "RECORD"), ("gzip", "BLOCK"), ("snappy", "BLOCK")]
    {
        let file = sequence_file(&text, codec, kind);
        let syncs = file.windows(4).filter(|bytes| *bytes == [0xff; 4]).count();
        assert!(syncs > 2, "{codec} {kind} must have places to split at");
        for size in [1500, 50_000, file.len()] {
            assert!(
                read_sequence_file(&file, size).unwrap() == expected,
                "{codec} {kind} in splits of {size}"
            );
        }
        assert_eq!(read_sequence_file(&sequence_file("", codec, kind), 7).unwrap(), "");
        assert_eq!(read_sequence_file(&sequence_file("a\n", codec, kind), 7).unwrap(), "0\ta\n");
    }
}

#[test]
fn a_cut_or_damaged_sequence_file_is_an_error_and_never_a_panic() {
    for kind in ["NONE", "RECORD", "BLOCK"] {
        let (file, header) = (sequence_file("only\n", "gzip", kind), sequence_file("", "gzip", kind).len());
        // The format has no end mark, so a cut before or after a sync leaves a valid file.
        for len in (0..file.len()).filter(|len| *len != header && (*len != header + 20 || kind == "BLOCK")) {
            assert!(read_sequence_file(&file[..len], 1000).is_err(), "{kind} cut at {len}");
        }
        for (at, byte) in (header..file.len()).flat_map(|at| [(at, 0x7f), (at, 0x88)]) {
            let mut damaged = file.clone();
            damaged[at] = byte;
            let error = read_sequence_file(&damaged, 1000).err().map(|error| error.to_string());
            assert!(!error.as_ref().is_some_and(|error| error.contains("panicked")), "{error:?}");
            assert!(error.is_some() || damaged == file || at >= header + 20, "{kind}: the sync is checked");
        }
    }
}

#[test]
fn lengths_in_a_sequence_file_are_held_to_the_limits() {
    let mut endless = sequence_file("", "gzip", "NONE");
    endless.extend([0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 8]);
    endless.resize(3 << 20, 0);
    let error = read_sequence_file(&endless, 8 << 20).unwrap_err().to_string();
    assert!(error.contains("larger than the limit of 2MiB") && error.contains("not damaged"), "{error}");

    let dir = file_with(sequence_file(&"a".repeat(100_000), "gzip", "BLOCK"));
    let limited = |job: &mut Job<'_>| {
        job.config_mut().set("spillfold.sequencefile.block.limit", "64K");
        SequenceFileInput::new(job).unwrap()
    };
    let error = read(dir.path(), 1 << 20, limited, |_, _| {}).unwrap_err().to_string();
    assert!(
        error.contains("expands to more than 64KiB; raise spillfold.sequencefile.block.limit"),
        "{error}"
    );
}
