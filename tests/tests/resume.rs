//! A job with a checkpoint gives the same bytes and counts however often it is stopped, and does little twice.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use spillfold::fold::Sum;
use spillfold::storage::Storage;
use spillfold::table::ReadOptions;
use spillfold::table::commands::{Count, Distinct, Group, Join, Options, Sort, Split, Words};
use spillfold::{BadRecord, Codec, Destination, Job, Result, Source, Summary, TaskResult, key};
use spillfold_tests::parquet_files::{EVERY_TYPE, random_rows, save};
use spillfold_tests::{Disk, Fault, job, strings};

fn inputs(rows: usize) -> Vec<(&'static str, Vec<u8>)> {
    let rng = &mut Rng::with_seed(1);
    let row = |id| {
        let amount = if id % 97 == 5 { "bad".into() } else { rng.u8(..).to_string() };
        format!("k{},{amount},\"row\n{id:0>150}\"\n", rng.usize(..rows / 3))
    };
    let table: String = ["key,amount,id\n".into()].into_iter().chain((0..rows).map(row)).collect();
    let mut packed = Vec::new();
    Codec::Gzip.compress(table.as_bytes(), &mut packed).unwrap();
    // Only the first lines have `early`, so a run that carries on has to be told of it.
    let object =
        |id: usize| format!("{{\"key\":{},\"{}\":{id}}}\n", id % 50, if id == 3 { "early" } else { "late" });
    let objects: String = (0..rows).map(object).collect();
    let right = "{\"key\":7,\"early\":0}\n";
    vec![
        ("in.csv", table.into()),
        ("in.csv.gz", packed),
        ("in.jsonl", objects.into()),
        ("right.jsonl", right.into()),
        ("in.parquet", save(EVERY_TYPE, &random_rows(rows, rng), rng)),
    ]
}

/// Counts the calls of a mapper and a reducer, and fails the one with a given number.
#[derive(Default)]
struct Calls {
    mapped: AtomicU64,
    reduced: AtomicU64,
    fails_at: AtomicU64,
}

impl Calls {
    fn count(&self, counter: &AtomicU64) -> TaskResult {
        counter.fetch_add(1, Relaxed);
        let is_over = self.mapped.load(Relaxed) + self.reduced.load(Relaxed) == self.fails_at.load(Relaxed);
        if is_over { Err("stopped".into()) } else { Ok(()) }
    }
}

/// Values in input order, counters, and named outputs from both phases.
fn list_values(job: Job, calls: &Calls) -> Result<Summary> {
    let mut job = job.input("in.csv").on_rejected(|_| Ok(()));
    let (early, late) = (job.named_output::<u64, ()>("early")?, job.named_output::<u64, ()>("late")?);
    let lines = job.map(|line, out| {
        calls.count(&calls.mapped)?;
        if line.text()?.contains("bad") {
            return Err(BadRecord("it is bad".into()).into());
        }
        out.count("lines", "seen", 1);
        out.write_to(&early, line.offset, ());
        out.emit(line.bytes, line.offset);
        out.emit(&line.bytes[..2], line.offset);
        Ok(())
    });
    let lists = lines.reduce(|line, offsets, out| {
        calls.count(&calls.reduced)?;
        out.count("lines", "distinct", 1);
        while let Some(offset) = offsets.try_next()? {
            out.write(line, offset);
            out.write_to(&late, offset, ());
        }
        Ok(())
    });
    lists.run()
}

fn copy_lines(job: Job) -> Result<Summary> {
    job.input("in.csv").input("in.csv.gz").reducers(0).map_identity().run()
}

const JOBS: [fn(Job) -> Result<Summary>; 16] = [
    |job| list_values(job.output("out/dir"), &Calls::default()),
    |job| list_values(job.output("out/dir").reducers(5), &Calls::default()),
    |job| copy_lines(job.output("out/dir")),
    |job| copy_lines(job.output(Destination::file("out/file"))),
    |job| copy_lines(job.output("out/dir").set(key::COMPRESS, true)),
    |job| {
        let lines =
            job.input("in.csv.gz").output("out/dir").reducers(3).set(key::COMPRESS, true).map(|line, out| {
                out.emit(line.bytes, 1u64);
                Ok(())
            });
        lines.fold(Sum).run()
    },
    |job| {
        let job = job.input("in.csv").input("in.csv.gz").output(Destination::file("out/file"));
        Sort { key: strings(&["key"]), ..Sort::default() }.run(job, &Options::default())
    },
    |job| {
        let options = Options { rejects: Some("out/rejects".into()), ..Options::default() };
        let group = Group {
            key: strings(&["key"]),
            aggregates: strings(&["sum(amount), first(id), median(amount)"]),
        };
        group.run(job.input("in.csv").output(Destination::file("out/file.gz")), &options)
    },
    |job| {
        let distinct = Distinct { key: strings(&["key"]), keep_order: true, ..Distinct::default() };
        distinct.run(job.input("in.csv.gz").output(Destination::file("out/file")), &Options::default())
    },
    |job| {
        let job = job.input("in.jsonl").output(Destination::file("out/file"));
        Count { key: strings(&["early"]), top: Some(2) }.run(job, &Options::default())
    },
    |job| {
        let (join, job) =
            (Join { key: strings(&["key"]), ..Join::default() }, job.output(Destination::file("out/file")));
        join.run(job, "in.jsonl".into(), "right.jsonl".into(), &Options::default())
    },
    |job| {
        Split { key: strings(&["amount"]), ..Split::default() }
            .run(job.input("in.csv").output("out/dir"), &Options::default())
    },
    |job| {
        let split = Split { key: strings(&["b"]), sort_by: strings(&["n"]), ..Split::default() };
        split.run(job.input("in.parquet").output("out/dir"), &Options::default())
    },
    |job| {
        let split = Split { key: strings(&["b"]), ..Split::default() };
        split.run(job.input("in.parquet").output("out/dir"), &Options::default())
    },
    |job| {
        Words::default().run(
            job.input("in.jsonl").input("in.csv").output(Destination::file("out/file")),
            &Options::default(),
        )
    },
    |job| {
        let (mut written, storage) = (Vec::new(), job.storage().clone());
        let job = job.input("in.csv").output(Destination::writer(&mut written));
        let summary = Sort::default().run(job, &Options::default())?;
        let mut file =
            storage.append(Path::new("out/file")).map_err(spillfold::Error::io("write", "out".as_ref()))?.0;
        file.write_all(&written).map_err(spillfold::Error::io("write", "out".as_ref())).map(|()| summary)
    },
];

/// The counts that no timing can change.
fn counts(summary: &Summary) -> impl PartialEq + std::fmt::Debug + use<> {
    let Summary { records_in, records_rejected, records_out, named_records_out, .. } = *summary;
    let sizes = (summary.bytes_read, summary.bytes_written);
    ([records_in, records_rejected, records_out, named_records_out], sizes, summary.counters.clone())
}

fn kept_job<'a>(disk: &Arc<Disk>) -> Job<'a> {
    job(disk, &["spillfold.split.size=20K", "spillfold.checkpoint.program=test"])
        .checkpoint("kept")
        .described_as("a test")
}

fn disk_with(files: &[(&str, Vec<u8>)]) -> Arc<Disk> {
    let disk = Disk::with(files.iter().cloned());
    disk.create_dir("out".as_ref()).and_then(|()| disk.sync("/".as_ref())).unwrap();
    disk
}

/// Flips a bit in a file of the checkpoint, cuts it short, or removes it.
fn damage(disk: &Disk, rng: &mut Rng) {
    let files = disk.files("kept").unwrap_or_default();
    let Some((name, bytes)) =
        rng.choice(files.iter().filter(|(_, bytes)| !bytes.is_empty()).collect::<Vec<_>>())
    else {
        return;
    };
    let (path, at) = (Path::new("kept").join(name), rng.usize(..bytes.len()));
    match rng.u8(..4) {
        0 => disk.remove(&path),
        1 => disk.edit(&path, at as u64).map(drop),
        _ => disk
            .edit(&path, bytes.len() as u64)
            .and_then(|file| file.write_all_at(&[bytes[at] ^ 1], at as u64)),
    }
    .unwrap();
}

/// Cuts the power when only some of the checkpoint has reached the disk.
fn reboot(disk: &Disk, rng: &mut Rng) {
    let names = disk.files("kept").unwrap_or_default().into_keys();
    names.filter(|_| rng.u8(..4) > 0).for_each(|name| disk.sync(&Path::new("kept").join(name)).unwrap());
    disk.reboot(0.9, rng);
}

fn strained<'a>(disk: &Arc<Disk>, rng: &mut Rng) -> Job<'a> {
    kept_job(disk)
        .threads(rng.usize(1..5))
        .memory(rng.choice(["32M", "64M", "200M"]).unwrap())
        .set(key::BUFFER_SIZE, rng.choice([3000, 3000, 50_000, 1 << 30]).unwrap())
        .set(key::FAN_IN, rng.choice([3, 1000]).unwrap())
        .set(key::SPILL_COMPRESSION, rng.choice(["auto", "lz4"]).unwrap())
}

/// Runs a job until `fault` strikes at `step`, and takes away any result that it has committed by then.
fn stop(disk: &Disk, step: usize, fault: Fault, run: impl FnOnce() -> Result<Summary>) {
    disk.fail(step, fault);
    let outcome = run();
    assert!(outcome.is_ok() || disk.steps() > step, "{outcome:?}");
    disk.clear_fault();
    for name in ["out/dir", "out/file"] {
        disk.remove(name.as_ref()).and_then(|()| disk.sync("out".as_ref())).unwrap();
    }
}

#[test]
fn any_series_of_failures_ends_in_the_same_result() {
    let files = inputs(1500);
    for (number, run) in JOBS.iter().enumerate() {
        let clean = disk_with(&files);
        let expected = counts(&run(job(&clean, &["spillfold.split.size=20K"])).unwrap());
        let finish = |disk: &Arc<Disk>, job, case: &str| {
            let summary = run(job).unwrap();
            assert!(disk.files("out") == clean.files("out"), "job {number}, {case}");
            assert_eq!(counts(&summary), expected, "job {number}, {case}");
            assert_eq!(disk.files("kept"), Some(BTreeMap::new()), "job {number}, {case}");
            summary.records_resumed
        };
        let unbroken = disk_with(&files);
        finish(&unbroken, kept_job(&unbroken).threads(1), "unbroken");
        let steps = unbroken.steps();

        let killed_once = (1..8).map(|eighths| {
            let disk = disk_with(&files);
            stop(&disk, steps * eighths / 8, Fault::PowerCut, || run(kept_job(&disk).threads(1)));
            finish(&disk, kept_job(&disk), "killed once")
        });
        assert!(killed_once.sum::<u64>() > 0, "job {number} never carried on");

        for round in 0..12 {
            let (disk, rng) = (disk_with(&files), &mut Rng::with_seed(100 * number as u64 + round));
            for _ in 0..5 {
                let (job, fault) =
                    (strained(&disk, rng), [Fault::PowerCut, Fault::Error(ErrorKind::StorageFull)]);
                let scale = rng.usize(1..5);
                stop(&disk, rng.usize(..steps * scale), rng.choice(fault).unwrap(), || run(job));
                match rng.u8(..6) {
                    0 | 1 => damage(&disk, rng),
                    2 => reboot(&disk, rng),
                    _ => {}
                }
            }
            finish(&disk, strained(&disk, rng), &format!("round {round}"));
        }
    }
}

/// A job of one thread, so that just one task is in flight.
fn small_steps<'a>(disk: &Arc<Disk>) -> Job<'a> {
    kept_job(disk).output("out/dir").threads(1).set(key::BUFFER_SIZE, "30K").reducers(16)
}

#[test]
fn only_the_task_in_flight_is_done_again() {
    let files = inputs(1500);
    let whole = Calls::default();
    list_values(small_steps(&disk_with(&files)), &whole).unwrap();
    let (lines, keys) = (whole.mapped.into_inner(), whole.reduced.into_inner());

    let (disk, calls) = (disk_with(&files), Calls::default());
    for stop in [lines / 2, lines + keys / 2] {
        calls.fails_at.store(stop, Relaxed);
        assert!(list_values(small_steps(&disk), &calls).unwrap_err().to_string().ends_with("stopped"));
    }
    let summary = list_values(small_steps(&disk), &calls).unwrap();
    assert_eq!((summary.records_resumed, summary.reduce_input_groups), (lines, keys));
    // There are 13 splits and 16 partitions.
    assert!((lines..lines + lines / 10).contains(&calls.mapped.into_inner()));
    assert!((keys..keys + keys / 10).contains(&calls.reduced.into_inner()));
}

/// A disk on which `list_values` has failed in the middle of its reducers.
fn half_done(files: &[(&str, Vec<u8>)], job: fn(&Arc<Disk>) -> Job<'static>) -> Arc<Disk> {
    let (disk, calls) = (disk_with(files), Calls::default());
    calls.fails_at.store(files[0].1.iter().filter(|byte| **byte == b'\n').count() as u64 * 3 / 2, Relaxed);
    list_values(job(&disk), &calls).unwrap_err();
    disk
}

#[test]
fn a_damaged_run_costs_only_its_own_splits() {
    let (disk, calls) = (half_done(&inputs(1500), small_steps), Calls::default());
    let runs = Path::new("kept/_spillfold-1/runs-0");
    disk.edit(runs, disk.status(runs).unwrap().len).unwrap().write_all_at(b"rot", 1000).unwrap();
    let summary = list_values(small_steps(&disk), &calls).unwrap();
    assert!((1..summary.records_in / 10).contains(&calls.mapped.into_inner()));
}

#[test]
fn another_job_is_refused_with_the_reason() {
    let disk = half_done(&inputs(300), small_steps);
    let before = disk.files("kept");
    let refusal = |change: fn(Job) -> Job| {
        list_values(change(small_steps(&disk)), &Calls::default()).unwrap_err().to_string()
    };
    assert_eq!(
        refusal(|job| job.reducers(2)),
        "cannot resume from /kept: the setting mapreduce.job.reduces has changed; run the job as it was, \
         or remove /kept/_spillfold-1 to start afresh"
    );
    assert!(refusal(|job| job.set("my.threshold", 1)).contains("the setting my.threshold is new"));
    assert!(refusal(|job| job.input("in.jsonl")).contains("the input in.jsonl is new"));
    assert!(refusal(|job| job.described_as("other")).contains("the command or its arguments has changed"));
    let message = refusal(|job| job.set(key::CHECKPOINT_PROGRAM, "other"));
    assert!(message.contains("the program has changed") && message.contains("program=test"), "{message}");
    assert!(refusal(|job| job.checkpoint("out/dir/kept")).contains("it is inside the output"));
    assert!(
        refusal(|job| job.input(Source::reader("a pipe", &b""[..]))).contains("a pipe cannot be read again")
    );
    disk.append("in.csv".as_ref()).unwrap().0.write_all(b"k1,1,1\n").unwrap();
    assert!(refusal(|job| job).contains("the input in.csv has changed"));
    assert!(disk.files("kept") == before);
}

#[test]
fn success_removes_only_the_jobs_own_files() {
    let disk = half_done(&inputs(300), small_steps);
    disk.append("kept/notes".as_ref()).unwrap();
    list_values(small_steps(&disk), &Calls::default()).unwrap();
    assert_eq!(disk.files("kept").unwrap().into_keys().collect::<Vec<_>>(), ["notes"]);
}

fn stored_job(disk: &Arc<Disk>) -> Job<'static> {
    small_steps(disk)
        .reducers(4)
        .set(key::SPLIT_SIZE, "3K")
        .set(key::BUFFER_SIZE, "4K")
        .set(key::SPILL_COMPRESSION, "lz4")
}

fn fixture(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/checkpoint-{version}"))
}

/// A command that stops in its map, so that what it keeps shows how keys are encoded and how a CSV file is cut.
fn stored_command(disk: &Arc<Disk>) -> Result<Summary> {
    let job = stored_job(disk)
        .checkpoint("kept-sort")
        .reducers(1)
        .set(key::SPLIT_SIZE, "1K")
        .set(key::BUFFER_SIZE, "2K");
    let sort = Sort { key: strings(&["amount:num", "key:desc"]), ..Sort::default() };
    let read = ReadOptions { missing: strings(&["bad"]), ..ReadOptions::default() };
    sort.run(job.input("in.csv").output(Destination::file("sorted")), &Options { read, ..Options::default() })
}

/// A disk with a fixture's input and its checkpoint of this name, and one with only the input.
fn stored_disks(version: u32, checkpoint: &str) -> [Arc<Disk>; 2] {
    let (dir, mut names) = (fixture(version), vec![PathBuf::from(checkpoint)]);
    let mut files = vec![("in.csv".into(), std::fs::read(dir.join("in.csv")).unwrap())];
    let clean = Disk::with(files.clone());
    while let Some(name) = names.pop() {
        match std::fs::read_dir(dir.join(&name)) {
            Ok(entries) => names.extend(entries.map(|entry| name.join(entry.unwrap().file_name()))),
            Err(_) => files.push((name.clone(), std::fs::read(dir.join(name)).unwrap())),
        }
    }
    [Disk::with(files), clean]
}

/// A fixture is never written again: a new version of the format gets one of its own.
#[test]
fn a_stored_checkpoint_of_version_1_carries_on() {
    let ([disk, clean], whole, calls) = (stored_disks(1, "kept"), Calls::default(), Calls::default());
    let expected = list_values(stored_job(&clean), &whole).unwrap();
    assert_eq!(counts(&list_values(stored_job(&disk), &calls).unwrap()), counts(&expected));
    assert_eq!(disk.files("out"), clean.files("out"));
    assert_eq!(calls.mapped.into_inner(), 0);
    assert!((1..whole.reduced.into_inner()).contains(&calls.reduced.into_inner()));

    let [disk, clean] = stored_disks(1, "kept-sort");
    let (summary, expected) = (stored_command(&disk).unwrap(), stored_command(&clean).unwrap());
    assert_eq!((counts(&summary), disk.text("sorted")), (counts(&expected), clean.text("sorted")));
    assert!((1..summary.records_in).contains(&summary.records_resumed));
}

#[test]
#[ignore = "writes a fixture, for when the format gets a new version"]
fn store_a_checkpoint() {
    let (dir, files) = ((1..).map(fixture).find(|dir| !dir.exists()).unwrap(), &inputs(60)[..1]);
    let stopped_at = |step| {
        let disk = disk_with(files);
        stop(&disk, step, Fault::PowerCut, || stored_command(&disk));
        disk
    };
    let step = (0..).find(|step| stored_command(&stopped_at(*step)).unwrap().records_resumed > 20).unwrap();
    let stopped = stopped_at(step);
    for (name, bytes) in
        [half_done(files, stored_job), stopped].iter().flat_map(|disk| disk.files("/").unwrap())
    {
        if !name.contains(".spillfold") {
            std::fs::create_dir_all(dir.join(&name).parent().unwrap()).unwrap();
            std::fs::write(dir.join(name), bytes).unwrap();
        }
    }
}

#[test]
fn records_that_were_kept_with_more_memory_are_refused_unread() {
    let disk = disk_with(&[("in", [&vec![b'x'; 7 << 20][..], b"\nshort\n"].concat())]);
    let run = |memory| {
        kept_job(&disk)
            .memory(memory)
            .set(key::SPLIT_SIZE, "32M")
            .input("in")
            .output("out/dir")
            .map_identity()
            .reduce(|_, _, _| Err("stopped".into()))
            .run()
    };
    assert!(run("256M").unwrap_err().to_string().ends_with("stopped"));
    assert!(
        run("16M")
            .unwrap_err()
            .to_string()
            .starts_with("not enough memory for the largest records in the checkpoint")
    );
}
