//! Jobs inside a program: iterators in, results out, chains, sorters, and the caller's errors.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use spillfold::fold::Sum;
use spillfold::{BadRecord, Cancel, Context, Emitter, Error, Input, Items, Job, Mapper, Phase, Reducer};
use spillfold::{Result, Serde, Source, TaskResult, Typed, Values, key};
use spillfold_tests::{Coverage, Disk, job, strained_job};

const COUNTS: Typed<String, u64> = Typed::new();

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Item {
    kind: Option<i8>,
    name: String,
    sizes: Vec<u16>,
}

fn items(rng: &mut Rng, count: usize) -> Vec<Item> {
    let mut item = |_| Item {
        kind: rng.bool().then(|| rng.i8(-2..2)),
        name: (0..rng.u8(..4)).map(|_| rng.choice(['\0', '\u{1}', 'é']).unwrap()).collect(),
        sizes: (0..rng.choice([0, 1, 2, 200]).unwrap()).map(|_| rng.u16(255..257)).collect(),
    };
    (0..count).map(&mut item).collect()
}

fn no_files() -> std::sync::Arc<Disk> {
    Default::default()
}

/// Runs `check` on strained jobs and random items, which must go through every way of merging.
fn strained(mut check: impl FnMut(&dyn Fn() -> Job<'static>, Vec<Item>) -> spillfold::Summary) {
    let (mut rng, disk, mut coverage) = (Rng::with_seed(6), no_files(), Coverage::default());
    for round in 0..24 {
        let (seed, count) =
            (rng.u64(..), if round < Coverage::FORCED_ROUNDS { 600 } else { rng.usize(..1500) });
        let job = || Coverage::force(strained_job(&disk, &mut Rng::with_seed(seed)), round);
        coverage.note(&check(&job, items(&mut rng, if round == 5 { 0 } else { count })));
    }
    coverage.assert_complete();
}

#[test]
fn a_borrowed_iterator_comes_back_sorted_with_values_in_its_order() {
    strained(|job, items| {
        let mapped = || {
            job().pairs(items.iter().zip(0u32..).map(|(item, at)| (Reverse(&item.name), (at, Serde(item)))))
        };
        let mut expected: Vec<_> = items
            .iter()
            .zip(0..)
            .map(|(item, at)| (Reverse(item.name.clone()), (at, Serde(item.clone()))))
            .collect();
        expected.sort_by(|a, b| a.0.cmp(&b.0));
        let streamed: Result<Vec<_>> = std::thread::scope(|scope| mapped().stream(scope)?.collect());
        let mut results = mapped().results().unwrap();
        assert!(streamed.unwrap() == expected && results.by_ref().map(Result::unwrap).eq(expected));
        results.summary().unwrap().clone()
    });
}

#[test]
fn a_sorter_orders_serde_types_as_they_derive_it() {
    strained(|job, mut items| {
        let mut sorter = job().sorter().unwrap();
        items.iter().for_each(|item| sorter.push_item(item).unwrap());
        let mut sorted = sorter.finish().unwrap();
        items.sort();
        assert!(sorted.by_ref().map(|record| record.unwrap().0.0).eq(items.iter().cloned()));
        let summary = sorted.summary().unwrap();
        assert_eq!([summary.records_in, summary.records_out], [items.len() as u64; 2]);
        summary.clone()
    });
}

#[test]
fn a_sorter_keeps_equal_keys_in_their_order() {
    strained(|job, mut items| {
        let mut sorter = job().sorter().unwrap();
        items.iter().for_each(|item| sorter.push(item.kind, Serde(item)).unwrap());
        let mut sorted = sorter.finish().unwrap();
        items.sort_by_key(|item| item.kind);
        assert!(sorted.by_ref().map(|record| record.unwrap().1.0).eq(items));
        sorted.summary().unwrap().clone()
    });
}

#[test]
fn a_sorter_refuses_a_large_record_and_goes_on() {
    let mut sorter = job(&no_files(), &["spillfold.memory=16M"]).sorter().unwrap();
    let sizes = [3, 500_000, 600_000, 2];
    let accepted = sizes.map(|size| sorter.push(size, vec![7u8; size]).map_err(|error| error.to_string()));
    assert_eq!(accepted.iter().filter(|outcome| outcome.is_ok()).count(), 3);
    assert!(accepted[2].as_ref().unwrap_err().contains("raise --memory (spillfold.memory) to 32MiB"));
    let lengths: Vec<_> = sorter.finish().unwrap().map(|record| record.unwrap().1.len()).collect();
    assert_eq!(lengths, [2, 3, 500_000]);
}

#[test]
fn a_sorter_that_cannot_spill_says_so_and_gives_nothing() {
    let job = Job::default().memory("16M").set(key::TEMP_DIR, "/no/such/dir").set(key::BUFFER_SIZE, 1000);
    let mut sorter = job.sorter().unwrap();
    let error = (0u64..).try_for_each(|number| sorter.push(number, ())).unwrap_err();
    assert!(error.to_string().starts_with("cannot use a temporary file in /no/such/dir"), "{error}");
    assert!(sorter.push(0u64, ()).is_err() && sorter.finish().is_err());
}

#[test]
fn partitions_come_in_turn_beside_named_outputs_and_feed_the_next_job() {
    let disk = no_files();
    for (round, threads) in [1, 4].into_iter().enumerate() {
        let mut first = job(&disk, &[]).threads(threads).reducers(3).output(format!("out{round}"));
        let large = first.named_output::<u64, ()>("large").unwrap();
        let first =
            first.pairs((0..200_000u64).map(|number| (number, ()))).reduce_each(move |number, (), out| {
                out.emit_to(COUNTS, number.to_string(), number);
                if number == 199_999 {
                    out.write_to(&large, number, ());
                }
            });
        let mut results = first.results(COUNTS).unwrap();
        assert_eq!(disk.text(&format!("out{round}/large-r-00001")), "199999\n");
        assert_eq!(results.try_next().unwrap(), Some(("0", 0)));
        let second = job(&disk, &[]).map_records(results, |text, number, out| {
            out.emit((), (text.len(), number));
            Ok(())
        });
        let in_turn = (0..3).flat_map(|partition| (partition..200_000u64).step_by(3)).skip(1);
        let expected = in_turn.map(|number| (number.to_string().len(), number));
        assert!(second.results().unwrap().map(|record| record.unwrap().1).eq(expected));
    }
}

#[test]
fn results_need_no_file_if_they_are_few_or_streamed() {
    let numbers = |count| {
        let job = Job::default().memory("64M").set(key::TEMP_DIR, "/no/such/dir").threads(1);
        job.pairs([(count, ())])
            .reduce_each(|count, (), out| (0..count).for_each(|n| out.emit_to(COUNTS, "", n)))
    };
    assert_eq!(numbers(1000u64).results(COUNTS).unwrap().count(), 1000);
    assert!(matches!(numbers(2_000_000).results(COUNTS), Err(Error::Io { .. })));
    let streamed = std::thread::scope(|scope| {
        numbers(2_000_000).stream(scope, COUNTS)?.try_fold(0, |count, record| record.map(|_| count + 1))
    });
    assert_eq!(streamed.unwrap(), 2_000_000);
}

#[test]
fn a_stream_that_nobody_reads_is_kept_whole() {
    let mapped = job(&no_files(), &[]).pairs((0..300_000u64).rev().map(|number| (number, ())));
    let records = std::thread::scope(|scope| mapped.stream(scope)).unwrap();
    assert!(records.map(|record| record.unwrap().0).eq(0..300_000));
}

#[test]
fn dropping_a_stream_or_a_sorter_stops_only_its_own_job() {
    let (disk, cancel) = (no_files(), Cancel::new());
    let endless = job(&disk, &[])
        .cancel_with(&cancel)
        .output("out")
        .map_iter(0u64.., |_, _: &mut Emitter<(), ()>| Ok(()));
    std::thread::scope(|scope| drop(endless.stream(scope).unwrap()));
    let mut sorter = job(&disk, &[]).cancel_with(&cancel).sorter().unwrap();
    (0..100_000).for_each(|number| sorter.push(number, ()).unwrap());
    drop(sorter);
    assert!(!cancel.is_cancelled() && disk.files("out").is_none());
}

#[test]
fn another_thread_cancels_an_endless_iterator_and_a_sorter() {
    let (cancel, (running, started)) = (Cancel::new(), std::sync::mpsc::channel());
    let watched = || job(&no_files(), &[]).cancel_with(&cancel);
    let mut sorter = watched().sorter().unwrap();
    sorter.push(1, ()).unwrap();
    let endless = watched()
        .on_progress(move |progress| _ = running.send(progress))
        .pairs(std::iter::repeat(((), 1u64)));
    let thread = std::thread::spawn(move || endless.fold(Sum).results().map(drop));
    assert!(started.iter().any(|progress| progress.phase == Phase::Map && progress.done > 0));
    cancel.cancel();
    assert!(matches!(thread.join().unwrap(), Err(Error::Cancelled)));
    assert!(matches!(
        sorter.finish().and_then(|sorted| sorted.collect::<Result<Vec<_>>>()),
        Err(Error::Cancelled)
    ));
}

#[derive(Debug, PartialEq)]
struct Mine(u64);

impl std::fmt::Display for Mine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "mine {}", self.0)
    }
}

impl std::error::Error for Mine {}

impl Read for Mine {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other(Self(self.0)))
    }
}

#[test]
fn the_callers_error_comes_back_from_an_iterator_a_reader_and_a_chain() {
    let disk = no_files();
    let rows = (0..50_000).map(|number| if number < 30_000 { Ok(number) } else { Err(Mine(number)) });
    let error = job(&disk, &[]).map_iter(rows, |row, out| {
        out.emit(row?, ());
        Ok(())
    });
    let error = error.results().err().unwrap();
    assert_eq!(error.to_string(), "the iterator, row 30001: mine 30000");
    assert_eq!(error.downcast::<std::fmt::Error>().unwrap_err().downcast::<Mine>().unwrap(), Mine(30_000));

    let error =
        job(&disk, &[]).input(Source::reader("socket", Mine(1))).map_identity().results().err().unwrap();
    assert_eq!(error.downcast_ref(), Some(&Mine(1)));
    assert_eq!(error.downcast::<Mine>().unwrap(), Mine(1));

    let failing = || {
        job(&disk, &[]).pairs((0..100_000u64).map(|number| (number, ()))).reduce(|number, _, out| {
            out.emit_to(COUNTS, "", number);
            if number < 99_999 { Ok(()) } else { Err(Mine(2).into()) }
        })
    };
    let error = std::thread::scope(|scope| {
        let second = job(&disk, &[]).output("out");
        second.map_records(failing().stream(scope, COUNTS)?, |_, _, _: &mut Emitter<(), ()>| Ok(())).run()
    });
    assert_eq!((error.unwrap_err().downcast::<Mine>().unwrap(), disk.files("out")), (Mine(2), None));
    std::thread::scope(|scope| {
        let mut records = failing().stream(scope, COUNTS).unwrap();
        assert_eq!(records.by_ref().last().unwrap().unwrap_err().downcast_ref(), Some(&Mine(2)));
        assert!(records.summary().is_none() && records.try_next().is_err());
    });
}

#[test]
fn an_iterator_may_panic_or_have_items_rejected() {
    let error = job(&no_files(), &[])
        .pairs((0..).map(|_| -> (u8, ()) { panic!("no more") }))
        .results()
        .err()
        .unwrap();
    assert_eq!(error.to_string(), "the iterator, after row 0: panicked: no more");

    let places = Mutex::new(Vec::new());
    let job = job(&no_files(), &[]).on_rejected(|bad| {
        places.lock().unwrap().push(bad.place.to_string());
        Ok(())
    });
    let mapped = job.map_iter(["1", "x", "3"], |text, out| {
        out.emit(text.parse::<u8>().map_err(BadRecord::from_cause)?, ());
        Ok(())
    });
    assert_eq!(mapped.results().unwrap().count(), 2);
    assert_eq!(*places.lock().unwrap(), ["the iterator, row 2"]);
}

#[test]
fn a_reader_that_borrows_is_read_only_while_it_is_lent() {
    let text = "b\na\n".repeat(100_000);
    let count = |source: Source| {
        let mapped = job(&no_files(), &[]).input(source).map(|line, out| {
            out.emit(line.text()?, 1u64);
            Ok(())
        });
        mapped.fold(Sum).results()?.collect::<Result<BTreeMap<_, _>>>()
    };
    let counts = Source::lend("text", text.as_bytes(), count).unwrap();
    assert_eq!(counts, [("a".into(), 100_000), ("b".into(), 100_000)].into());
    let late = count(Source::lend("text", text.as_bytes(), |source| source)).unwrap_err();
    assert_eq!(late.to_string(), "cannot read text: its loan is over; run the job inside `Source::lend`");
}

#[test]
fn results_that_cannot_be_delivered_are_an_error() {
    let disk = no_files();
    let one = || job(&disk, &[]).pairs([("a", 1u64)]);
    let emitting = || one().reduce_each(|key, count, out| out.emit_to(COUNTS, key, count));
    let from_mapper = job(&disk, &[]).map_iter([1u64], |count, out: &mut Emitter<(), ()>| {
        out.emit_to(COUNTS, "a", count);
        Ok(())
    });
    let errors = [
        emitting().capture().err(),
        emitting().results(Typed::<String, i64>::new()).err(),
        from_mapper.write_text().results(COUNTS).err(),
    ];
    assert!(
        errors.iter().all(|error| error
            .as_ref()
            .unwrap()
            .to_string()
            .contains("cannot emit results of type"))
    );
    assert!(one().write_text().results(COUNTS).err().unwrap().to_string().contains("`emit_to`"));
}

/// Emits each number with how many came before it, and at the end their count.
struct Numbering<'a>(u64, &'a AtomicU64);

impl Mapper<Items<u8>> for Numbering<'_> {
    type Key = u8;
    type Value = u64;

    fn map(&mut self, number: u8, out: &mut Emitter<u8, u64>) -> TaskResult {
        out.emit(number, self.0);
        self.0 += 1;
        Ok(())
    }

    fn cleanup(&mut self, _: &mut Emitter<u8, u64>) -> TaskResult {
        self.1.store(self.0, Relaxed);
        Ok(())
    }
}

struct LastKey(String);

impl Reducer<String, u64> for LastKey {
    fn reduce(&mut self, key: &str, values: &mut Values<String, u64>, out: &mut Context) -> TaskResult {
        out.count("values", key, values.owned().count() as i64);
        self.0 = key.into();
        Ok(())
    }

    fn cleanup(&mut self, out: &mut Context) -> TaskResult {
        out.write("last", &self.0);
        Ok(())
    }
}

#[test]
fn tasks_with_state_are_tested_in_memory() {
    let (seen, disk) = (AtomicU64::new(0), no_files());
    let input = Input::iter([9, 3, 9]).map_with(|| Numbering(0, &seen));
    let (emitted, _) = job(&disk, &[]).map_inputs([input]).capture_emitted().unwrap();
    assert_eq!((emitted, seen.load(Relaxed)), (vec![(9, 0), (3, 1), (9, 2)], 3));

    let reduced = job(&disk, &[]).output("out").header("top\n").pairs([("b", 1u64), ("a", 2), ("b", 3)]);
    let captured = reduced.reduce_with(|| LastKey(String::new())).capture().unwrap();
    assert_eq!(captured.text("part-r-00000"), "top\nlast\tb\n");
    assert_eq!((captured.summary.counters.get("values", "b"), disk.files("out")), (2, None));
}
