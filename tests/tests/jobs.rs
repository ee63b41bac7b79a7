//! Jobs give what a simple model gives, however they are split, spilled, merged and threaded.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use spillfold::fold::{self, ExactSum, Sum};
use spillfold::{
    Context, Destination, Emitter, Job, Line, Mapper, Reducer, Result, Serde, Source, Summary, TaskResult,
    Values, key,
};
use spillfold_tests::{Coverage, Disk, job, strained_job};

type Pairs = Vec<(String, u32)>;

/// Lines of `key,number` in a few files. Keys are short and long, share long starts, and repeat.
fn pairs(rng: &mut Rng, round: usize) -> (Pairs, Vec<String>) {
    let stems = ["", "k", "a-shared-start-", &"x".repeat(40), &"y".repeat(300)].map(String::from);
    let (variety, count) = (rng.choice([1, 4, 7]).unwrap(), rng.choice([0, 30, 3000, 6000]).unwrap());
    let count = if round < Coverage::FORCED_ROUNDS { 600 } else { count };
    let key = |rng: &mut Rng| {
        let tail: String =
            (0..rng.usize(..=variety)).map(|_| rng.choice(['\0', '\x01', 'a', 'é']).unwrap()).collect();
        rng.choice(&stems).unwrap().clone() + &tail
    };
    let pairs: Pairs = (0..count).map(|_| (key(rng), rng.u32(..1000))).collect();
    let file =
        |pairs: &[(String, u32)]| pairs.iter().map(|(key, number)| format!("{key},{number}\n")).collect();
    let files = pairs.chunks(count / rng.usize(1..4) + 1).map(file).chain([String::new()]).collect();
    (pairs, files)
}

fn parse(line: Line<'_>) -> TaskResult<(&str, u32)> {
    let (key, number) = line.text()?.split_once(',').ok_or("no comma")?;
    Ok((key, number.parse()?))
}

fn emit_pair(line: Line, out: &mut Emitter<String, u32>) -> TaskResult {
    let (key, number) = parse(line)?;
    out.emit(key, number);
    Ok(())
}

fn grouped(pairs: &Pairs) -> BTreeMap<&str, Vec<u32>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    pairs.iter().for_each(|(key, number)| groups.entry(&**key).or_default().push(*number));
    groups
}

/// Runs `run` on many inputs and settings. Its output must be `model` of each group, by key.
fn check(seed: u64, model: impl Fn(&str, Vec<u32>) -> String, run: impl Fn(Job) -> Result<Summary>) {
    let (mut rng, mut coverage) = (Rng::with_seed(seed), Coverage::default());
    for round in 0..40 {
        let (pairs, files) = pairs(&mut rng, round);
        let disk = Disk::with(files.iter().enumerate().map(|(index, text)| (format!("in/{index}"), text)));
        let job = Coverage::force(strained_job(&disk, &mut rng), round).output("out");
        // Streams are shared among workers chunk by chunk, in no fixed order.
        let as_stream = |job: Job<'static>, text: &String| {
            job.input(Source::reader("pipe", std::io::Cursor::new(text.clone())))
        };
        let summary =
            run(if rng.bool() { job.input("in") } else { files.iter().fold(job, as_stream) }).unwrap();
        let expected: String =
            grouped(&pairs).into_iter().map(|(key, numbers)| model(key, numbers)).collect();
        let found = disk.text("out/part-r-00000");
        let differing = found.lines().zip(expected.lines()).find(|(a, b)| a != b);
        assert!(found == expected, "round {round}: {differing:?}");
        assert_eq!(summary.records_in, pairs.len() as u64);
        coverage.note(&summary);
    }
    coverage.assert_complete();
}

fn sum(key: &str, numbers: Vec<u32>) -> String {
    format!("{key}\t{}\n", numbers.iter().sum::<u32>())
}

fn each(key: &str, numbers: Vec<u32>) -> String {
    numbers.iter().map(|number| format!("{key}\t{number}\n")).collect()
}

#[test]
fn the_identity_reducer_keeps_input_order() {
    check(1, each, |job| job.map(emit_pair).run());
}

#[test]
fn a_commutative_fold() {
    check(2, sum, |job| job.map(emit_pair).fold(Sum).run());
}

#[test]
fn an_ordered_fold_sees_input_order() {
    // The accumulator is the map x -> ax + b, and composing those is associative but not commutative.
    let compose =
        |(a, b): (u32, u32), (c, d): (u32, u32)| (a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d));
    let model = |key: &str, numbers: Vec<u32>| {
        let (a, b) = numbers.into_iter().map(|number| (31, number)).reduce(compose).unwrap();
        format!("{key}\t{a}\t{b}\n")
    };
    check(3, model, |job| {
        let mapped = job.map(|line, out| parse(line).map(|(key, number)| out.emit(key, (31u32, number))));
        mapped.fold(fold::with(|acc: &mut (u32, u32), later| *acc = compose(*acc, later))).run()
    });
}

#[test]
fn an_accumulator_may_grow() {
    let model = |key: &str, numbers: Vec<u32>| {
        format!("{key}\t{}\n", numbers.iter().map(u32::to_string).collect::<String>())
    };
    check(4, model, |job| {
        let mapped = job.map(|line, out| parse(line).map(|(key, number)| out.emit(key, number.to_string())));
        mapped.fold(fold::with(|all: &mut String, later| *all += &later)).run()
    });
}

#[test]
fn an_exact_sum_is_the_same_however_it_is_grouped() {
    // Each term is far below the last digit of the two that cancel.
    let model = |key: &str, numbers: Vec<u32>| format!("{key}\t{}.0\n", numbers.iter().sum::<u32>());
    check(5, model, |job| {
        let terms = |number: u32| [1e30, number.into(), -1e30];
        job.map(|line, out| {
            parse(line).map(|(key, n)| terms(n).into_iter().for_each(|term| out.emit(key, term)))
        })
        .fold(ExactSum)
        .run()
    });
}

#[test]
fn a_combiner_keeps_input_order() {
    let ends = |values: &mut Values<String, u32>| -> Result<[u32; 2]> {
        let first = values.first()?;
        Ok([first, values.owned().last().transpose()?.unwrap_or(first)])
    };
    check(
        6,
        |key, numbers| format!("{key}\t{}\t{}\n", numbers[0], numbers[numbers.len() - 1]),
        |job| {
            let combined = job.map(emit_pair).combine(|_, values, out| {
                ends(values)?.into_iter().for_each(|end| out.emit(end));
                Ok(())
            });
            combined
                .reduce(|key, values, out| {
                    Ok(ends(values).map(|[first, last]| out.write(key, (first, last)))?)
                })
                .run()
        },
    );
}

#[test]
fn secondary_sort_orders_values_and_ties_keep_input_order() {
    let model = |key: &str, mut numbers: Vec<u32>| {
        numbers.sort_by_key(|number| Reverse(number / 100));
        format!("{key}\t{numbers:?}\n")
    };
    check(7, model, |job| {
        let mapped = job
            .map(|line, out| parse(line).map(|(key, number)| out.emit((key, Reverse(number / 100)), number)));
        let reduced = mapped.group_by_first().reduce(|(key, _), values, out| {
            let mut numbers = Vec::new();
            while let Some(((own, Reverse(hundreds)), number)) = values.try_next_with_key()? {
                assert_eq!((own, hundreds), (key, number / 100));
                numbers.push(number);
            }
            out.write(key, format!("{numbers:?}"));
            Ok(())
        });
        reduced.run()
    });
}

#[test]
fn serde_keys_and_values() {
    #[derive(Serialize, Deserialize)]
    struct Name(String);
    #[derive(Serialize, Deserialize)]
    enum Amount {
        Zero,
        Some { number: u32 },
    }
    check(8, sum, |job| {
        let amount = |number| if number == 0 { Amount::Zero } else { Amount::Some { number } };
        let mapped = job.map(|line, out| {
            parse(line).map(|(key, n)| out.emit(Serde(&Name(key.into())), Serde(&amount(n))))
        });
        let reduced = mapped.reduce(|Name(key), amounts, out| {
            let mut total = 0;
            while let Some(amount) = amounts.try_next()? {
                total += if let Amount::Some { number } = amount { number } else { 0 };
            }
            out.write(key, total);
            Ok(())
        });
        reduced.run()
    });
}

/// Holds everything back until `cleanup`, which is right only if it is its partition's one instance.
#[derive(Default)]
struct Hoarder(String);

impl Reducer<String, u32> for Hoarder {
    fn reduce(&mut self, key: &str, values: &mut Values<String, u32>, _: &mut Context) -> TaskResult {
        Ok(write!(self.0, "{key}={};", values.first()?)?)
    }

    fn cleanup(&mut self, out: &mut Context) -> TaskResult {
        out.write(out.task(), &self.0);
        Ok(())
    }
}

#[test]
fn partitions_follow_hadoops_hash_and_each_has_one_reducer() {
    let hash = |key: &str| {
        key.bytes().fold(1i32, |hash, byte| hash.wrapping_mul(31).wrapping_add((byte as i8).into()))
    };
    let mut rng = Rng::with_seed(9);
    for round in 0..40 {
        let ((pairs, files), reducers) = (pairs(&mut rng, round), rng.choice([1, 2, 5, 300]).unwrap());
        let disk = Disk::with([("in", files.concat())]);
        strained_job(&disk, &mut rng)
            .input("in")
            .output("kept")
            .reducers(reducers)
            .map(emit_pair)
            .reduce_with(Hoarder::default)
            .run()
            .unwrap();
        strained_job(&disk, &mut rng)
            .input("in")
            .output("each")
            .reducers(reducers)
            .map(emit_pair)
            .run()
            .unwrap();
        let mut expected = vec![[String::new(), String::new()]; reducers as usize];
        for (key, numbers) in grouped(&pairs) {
            let [kept, all] = &mut expected[(hash(key) & i32::MAX) as usize % reducers as usize];
            *kept += &format!("{key}={};", numbers[0]);
            *all += &each(key, numbers);
        }
        for (partition, [kept, all]) in expected.iter().enumerate() {
            assert!(
                disk.text(&format!("kept/part-r-{partition:05}")) == format!("{partition}\t{kept}\n"),
                "round {round}"
            );
            assert!(&disk.text(&format!("each/part-r-{partition:05}")) == all, "round {round}");
        }
        assert_eq!(disk.files("each").unwrap().len(), reducers as usize + 1);
    }
}

/// Enough records for the merge to be cut into many ranges.
fn large_input() -> (Vec<u32>, Arc<Disk>) {
    let mut rng = Rng::with_seed(10);
    let numbers: Vec<u32> = (0..400_000).map(|_| rng.u32(..150_000)).collect();
    let text: String = numbers.iter().map(|number| format!("{number:06},{number}\n")).collect();
    (numbers, Disk::with([("in", text)]))
}

#[test]
fn parallel_ranges_are_written_in_order_to_every_output() {
    let (mut numbers, disk) = large_input();
    numbers.sort();
    let lines = |keep: fn(&u32) -> bool| {
        numbers.iter().filter(|n| keep(n)).map(|n| format!("{n:06}\t{n}\n")).collect::<String>()
    };
    for (name, settings) in [("held", "spillfold.threads=4"), ("spilled", "spillfold.buffer.size=1M")] {
        let mut job = job(&disk, &[settings]).input("in").output(name);
        let (odd, unused) =
            (job.named_output::<String, u32>("odd").unwrap(), job.named_output::<u8, u8>("unused").unwrap());
        let reduced = job.map(emit_pair).reduce_each(|key, number, out| match number % 2 {
            0 => out.write(key, number),
            1 => out.write_to(&odd, key, number),
            _ => out.write_to(&unused, 0, 0),
        });
        let summary = reduced.run().unwrap();
        assert!(disk.text(&format!("{name}/part-r-00000")) == lines(|n| n % 2 == 0));
        assert!(disk.text(&format!("{name}/odd-r-00000")) == lines(|n| n % 2 == 1));
        assert_eq!(disk.files(name).unwrap().len(), 3);
        assert_eq!(summary.reduce_input_groups, numbers.chunk_by(|a, b| a == b).count() as u64);
        assert_eq!(
            disk.temporary_files().0 > 0,
            name == "spilled",
            "a job that fits in memory touches no temporary file"
        );
    }
    job(&disk, &["spillfold.buffer.size=1M"])
        .input("in")
        .output("kept")
        .map(emit_pair)
        .reduce_with(Hoarder::default)
        .run()
        .unwrap();
    numbers.dedup();
    assert!(
        disk.text("kept/part-r-00000")
            == format!("0\t{}\n", numbers.iter().map(|n| format!("{n:06}={n};")).collect::<String>())
    );
}

#[test]
fn every_line_is_read_once_at_every_split_size() {
    let text = "\u{feff}a\r\n\nbc\r\rd\r\n\r\nlast";
    let expected = "0\ta\n6\t\n7\tbc\n10\t\n11\td\n14\t\n16\tlast\n";
    let disk =
        Disk::with([("in/text", text), ("in/_hidden", "no"), ("in/.hidden", "no"), ("in/mark", "\u{feff}")]);
    for (size, reducers) in (1..=text.len() + 1).flat_map(|size| [(size, 0), (size, 1)]) {
        let mut out = Vec::new();
        let job = job(&disk, &[])
            .set(key::SPLIT_SIZE, size)
            .reducers(reducers)
            .input("in")
            .output(Destination::writer(&mut out));
        job.map_identity().run().unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), expected, "split size {size}");
    }
}

#[test]
fn map_tasks_follow_splits_and_are_numbered_largest_first() {
    struct Counter(u32);
    impl Mapper for Counter {
        type Key = String;
        type Value = u32;

        fn map(&mut self, _: Line, out: &mut Emitter<String, u32>) -> TaskResult {
            out.count("lines", "seen", 1);
            self.0 += 1;
            Ok(())
        }

        fn cleanup(&mut self, out: &mut Emitter<String, u32>) -> TaskResult {
            let split = out.split().unwrap().clone();
            out.emit(format!("{} {:?}", split.path.display(), split.range), self.0);
            Ok(())
        }
    }
    let disk = Disk::with([("in/a", "1\n"), ("in/b", "1\n2\n3\n4\n5\n6\n7\n"), ("in/c", "")]);
    let summary = job(&disk, &["spillfold.split.size=10"])
        .reducers(0)
        .input("in/{a,[b-c]}")
        .output("out")
        .map_with(|| Counter(0))
        .run()
        .unwrap();
    let parts = [0, 1, 2, 3].map(|task| disk.text(&format!("out/part-m-{task:05}")));
    assert_eq!(parts, ["in/b 0..10\t6\n", "in/b 10..14\t1\n", "in/a 0..2\t1\n", "in/c 0..0\t0\n"]);
    assert_eq!(summary.counters.get("lines", "seen"), 8);
}

#[test]
fn a_job_runs_inside_its_callers_busy_pool() {
    use rayon::prelude::*;
    let (numbers, disk) = large_input();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let run = |_| {
        let job = job(&disk, &["spillfold.threads=4"])
            .pool(&pool)
            .input("in")
            .output(Destination::writer(std::io::sink()));
        let reduced = job.map(emit_pair).reduce_each(|key, number, out| {
            let number = if number % 5000 == 0 { (0..number).into_par_iter().count() as u32 } else { number };
            out.write(key, number);
        });
        reduced.run().unwrap().records_out
    };
    assert_eq!(
        pool.install(|| (0..3).into_par_iter().map(run).collect::<Vec<_>>()),
        [numbers.len() as u64; 3]
    );
}

#[test]
fn the_least_key_can_fill_the_first_partition() {
    let disk = Disk::with([("in", "\n".repeat(400_000))]);
    let mapped = job(&disk, &[]).reducers(2).input("in").output("out").map(|_, out| {
        out.emit((), 1u8);
        Ok(())
    });
    assert_eq!((mapped.run().unwrap().records_out, disk.files("out").unwrap().len()), (400_000, 3));
}

#[test]
fn compressed_partitions_are_the_same_bytes_on_any_threads() {
    let disk = large_input().1;
    for threads in ["1", "4"] {
        let job = job(&disk, &[]).set(key::THREADS, threads).set(key::COMPRESS, true).set(key::CODEC, "lz4");
        let reduce = |key: &str, number, out: &mut Context| out.write(key, number);
        job.reducers(40).input("in").output(threads).map(emit_pair).reduce_each(reduce).run().unwrap();
    }
    assert!(disk.files("1") == disk.files("4"));
}
