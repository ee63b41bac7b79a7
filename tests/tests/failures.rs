//! A job that fails says why, and leaves nothing but what was there.

use std::io::ErrorKind;
use std::sync::Arc;

use fastrand::Rng;
use spillfold::fold::Sum;
use spillfold::storage::Storage;
use spillfold::{Cancel, Destination, Emitter, Error, Job, Line, Result, Summary, TaskResult};
use spillfold_tests::{Disk, Fault, job};

fn words(line: Line, out: &mut Emitter<Vec<u8>, u64>) -> TaskResult {
    line.words().for_each(|word| out.emit(word, 1u64));
    Ok(())
}

const OLD: [(&str, &str); 2] = [("out/part-r-00000", "old\n"), ("out/_SUCCESS", "")];

/// Runs a job that replaces an earlier output and must fail. Returns its error.
fn failure(input: &str, run: impl FnOnce(Job) -> Result<Summary>) -> Error {
    let disk = Disk::with([("in", input)].into_iter().chain(OLD));
    let before = disk.files("/");
    let settings = ["spillfold.buffer.size=20", "spillfold.split.size=16", "spillfold.memory=16M"];
    let error = run(job(&disk, &settings).input("in").output("out").overwrite()).unwrap_err();
    assert_eq!(
        (disk.files("/"), disk.top_names(), disk.temporary_files().1),
        (before, vec!["in".into(), "out".into()], 0)
    );
    error
}

#[test]
fn bad_paths_are_refused_by_name() {
    let message = |run: fn(Job) -> Job| failure("a\n", |job| run(job).map(words).run()).to_string();
    assert_eq!(
        message(|job| job.input("nowhere/*.txt")),
        "input nowhere/*.txt does not exist and matches no file; check the path"
    );
    assert!(
        message(|job| job.set("spillfold.output.overwrite", false)).starts_with("output out already exists")
    );
    assert!(message(|job| job.input("out")).contains("it holds the input out/part-r-00000"));
    assert!(message(|job| job.output("in")).contains("it is not a directory"));
    assert!(message(|job| job.memory("1M")).contains("at least 16MiB"));

    let disk = Disk::with([("in", "a"), ("photos/cat.jpg", "")]);
    let error = job(&disk, &[]).input("in").output("photos").overwrite().map(words).run().unwrap_err();
    assert!(error.to_string().contains("it has no _SUCCESS"), "{error}");
}

#[test]
fn a_record_past_the_limit_is_refused_with_its_place() {
    let input = format!("short\n{}\nshort\n", "x".repeat(600_000));
    assert_eq!(
        failure(&input, |job| job.set("spillfold.split.size", "100K").map(words).run()).to_string(),
        "in, byte 6: a record is larger than the limit of 512KiB, which is 1/32 of the memory; \
         raise --memory (spillfold.memory) to 32MiB or more"
    );
    let swell = |line: Line, out: &mut Emitter<Vec<u8>, ()>| {
        out.emit(line.repeat(line.len() << 17), ());
        Ok(())
    };
    assert!(
        failure("a\nbcd\n", |job| job.map(swell).run())
            .to_string()
            .starts_with("in, byte 2: a record is larger")
    );
}

#[test]
fn the_callers_error_keeps_its_type_and_names_the_first_bad_record() {
    let input = "1\n".repeat(500) + &"x\n".repeat(500);
    for _ in 0..20 {
        let error = failure(&input, |job| {
            job.map(|line, out| {
                out.emit(line.text()?.parse::<u8>()?, ());
                Ok(())
            })
            .run()
        });
        assert_eq!(error.to_string(), "in, byte 1000: invalid digit found in string");
        assert!(error.downcast_ref::<std::num::ParseIntError>().is_some());
    }
}

#[test]
fn panics_are_errors() {
    let in_mapper = |line: Line, out: &mut Emitter<Vec<u8>, u64>| {
        if *line == *b"b" { panic!("no b") } else { words(line, out) }
    };
    assert_eq!(failure("a\nb\n", |job| job.map(in_mapper).run()).to_string(), "in, byte 2: panicked: no b");
    let error = failure("a\nb\n", |job| {
        job.map(words).reduce(|word, _, _| if word == b"b" { panic!("no b") } else { Ok(()) }).run()
    });
    assert_eq!(error.to_string(), "reducing key \"b\": panicked: no b");
    let error = failure("a a\n", |job| {
        job.map(words).fold(spillfold::fold::with(|_: &mut u64, _| panic!("no sum"))).run()
    });
    assert!(error.to_string().ends_with("panicked: no sum"), "{error}");
}

#[test]
fn mistakes_in_a_job_are_errors() {
    let error = failure("a a\n", |job| {
        job.map(|_, out| {
            out.emit((), 1u32);
            out.emit((), u32::MAX);
            Ok(())
        })
        .fold(Sum)
        .run()
    });
    assert_eq!(error.to_string(), "folding: the result does not fit in a u32; emit a wider type");
    let error = failure("a\n", |job| job.reducers(2).map(words).partition_by(|_, count| count).run());
    assert_eq!(error.to_string(), "partitioning: partition 2 does not exist; there are 2, from 0");
    let error = failure("a\n", |mut job| {
        let named = job.named_output::<(), u8>("named")?;
        job.map(words).reduce_each(|_, _, out| out.write_under(&named, "a/../../b", (), 1)).run()
    });
    assert!(error.to_string().contains("must stay inside the output directory"), "{error}");
}

#[test]
fn a_cancelled_job_ends() {
    let cancel = Cancel::new();
    let error = failure(&"a\n".repeat(1000), |job| {
        job.cancel_with(&cancel).map(|line, out| words(line, out).map(|()| cancel.cancel())).run()
    });
    assert!(matches!(error, Error::Cancelled));
}

#[test]
fn an_input_that_changes_while_it_is_read_is_an_error() {
    for truncate in [true, false] {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("in");
        std::fs::write(&path, "a\n".repeat(400_000)).unwrap();
        let file = std::fs::File::options().write(true).open(&path).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
        let meddle = |line: Line, _: &mut Emitter<(), ()>| match line.offset {
            0 if truncate => Ok(file.set_len(10)?),
            0 => Ok(std::os::unix::fs::FileExt::write_all_at(&file, b"b", 700_000)?),
            _ => Ok(()),
        };
        let job = Job::default().set("spillfold.threads", 1).input(&path).output(dir.path().join("out"));
        assert!(matches!(job.map(meddle).run(), Err(Error::InputChanged(changed)) if changed == path));
    }
}

#[test]
fn of_two_jobs_for_one_output_the_second_is_told() {
    let disk = Disk::with([("in", "a\n")]);
    let second = || job(&disk, &[]).input("in").output("out").overwrite().map(words).run();
    let first = job(&disk, &[]).input("in").output("out").map(|line, out| {
        assert!(matches!(second(), Err(Error::OutputBusy(_))));
        words(line, out)
    });
    first.run().unwrap();
    assert_eq!(disk.text("out/part-r-00000"), "a\t1\n");
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    NewDirectory,
    OldDirectory,
    OldDirectoryWithPlainRenames,
    OldFile,
}

impl Target {
    fn disk(self) -> Arc<Disk> {
        let input = ("in", "a b c d\ne f a b\nc c g h\ni j a z\n");
        let disk = match self {
            Self::NewDirectory => Disk::with([input]),
            Self::OldFile => Disk::with([input, ("out", "old\n")]),
            _ => Disk::with([input].into_iter().chain(OLD)),
        };
        if self == Self::OldDirectoryWithPlainRenames {
            disk.allow_only_plain_renames();
        }
        disk
    }

    /// A job that spills, merges early, spools, and writes several files. With one thread its steps are the same each time.
    fn run(self, disk: &Arc<Disk>, compression: &str) -> Result<Summary> {
        let settings =
            ["spillfold.threads=1", "spillfold.buffer.size=400", "spillfold.merge.fan.in=2", compression];
        let mut job = job(disk, &settings).input("in").overwrite().reducers(2);
        let named = job.named_output::<Vec<u8>, u64>("named")?;
        let job = job.output(if self == Self::OldFile { Destination::file("out") } else { "out".into() });
        let mapped = job.map(|line, out| {
            line.words().for_each(|word| out.emit(word.repeat(90), 1u64));
            Ok(())
        });
        let reduced = mapped.fold(Sum).reduce_each(|word, count, out| match count {
            2.. if self != Self::OldFile => out.write_under(&named, "deep/er", word, count),
            _ => out.write(word, count),
        });
        reduced.run()
    }
}

#[test]
fn whatever_step_goes_wrong_a_reader_sees_the_old_output_or_the_new() {
    let mut rng = Rng::with_seed(12);
    let (full, broken) = (Fault::Error(ErrorKind::StorageFull), Fault::Error(ErrorKind::Other));
    for target in
        [Target::NewDirectory, Target::OldDirectory, Target::OldDirectoryWithPlainRenames, Target::OldFile]
    {
        let compression = if target == Target::OldDirectory {
            "spillfold.spill.compression=none"
        } else {
            "spillfold.spill.compression=lz4"
        };
        let disk = target.disk();
        let old = disk.files("out");
        assert!(target.run(&disk, compression).unwrap().early_merges > 0);
        let (new, steps, mut damage_found) = (disk.files("out"), disk.steps(), false);
        let cuts = [0.0, 0.3, 0.5, 0.7, 1.0].map(|luck| (Fault::PowerCut, luck));
        let faults = [full, broken, Fault::ShortWrite, Fault::FlippedBit].map(|fault| (fault, 0.0));
        for (step, (fault, luck)) in
            (0..=steps).flat_map(|step| faults.into_iter().chain(cuts).map(move |fault| (step, fault)))
        {
            let (disk, case) = (target.disk(), format!("{target:?}, {fault:?} at step {step}, luck {luck}"));
            disk.fail(step, fault);
            let outcome = target.run(&disk, compression);
            damage_found |= matches!(outcome, Err(Error::DamagedRun { .. }));
            assert_eq!(disk.temporary_files().1, 0, "{case}");
            if fault == Fault::PowerCut {
                disk.reboot(luck, &mut rng);
            }
            let seen = disk.files("out");
            // Without an exchange, there is a moment with no output. The next job puts the old one back.
            let is_between =
                seen.is_none() && target == Target::OldDirectoryWithPlainRenames && fault == Fault::PowerCut;
            assert!(
                seen == new || outcome.is_err() && (seen == old || is_between),
                "{case}: {outcome:?}, {seen:?}"
            );

            disk.clear_fault();
            disk.remove("in".as_ref()).unwrap();
            assert!(matches!(target.run(&disk, compression), Err(Error::InputMissing(_))), "{case}");
            assert!(disk.files("out") == if is_between { old.clone() } else { seen }, "{case}");
            assert!(disk.top_names().iter().all(|name| name == "out"), "{case}: {:?}", disk.top_names());
        }
        assert!(damage_found);
    }
}

#[test]
fn a_task_cannot_swallow_a_failed_write() {
    let error = failure("a\n", |mut job| {
        let named = job.named_output::<(), u8>("named")?;
        let reduced = job.map(words).reduce(|_, _, out| {
            out.write_under(&named, "..", (), 1);
            assert!(out.outcome().is_err());
            Ok(())
        });
        reduced.run()
    });
    assert!(matches!(error, Error::OutputRefused { .. }));
}
