//! Inputs of awkward shape. They are large enough that quadratic time would never finish, so no clock is needed.

use std::collections::HashSet;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use fastrand::Rng;
use spillfold::fold::Count;
use spillfold::table::commands::{Group, Join, JoinKind, Options, Sort, Top};
use spillfold::{Destination, Job, Result, Summary, key};
use spillfold_tests::{Disk, job};

#[test]
fn no_order_or_likeness_of_keys_is_slow() {
    const COUNT: u32 = 300_000;
    // "Aa" and "BB" have the same hash in Hadoop, and so does any string of as many of them.
    let colliding = |n: u32| (0..19).map(|bit| ["Aa", "BB"][(n >> bit) as usize & 1]).collect();
    let shapes: [&dyn Fn(u32) -> String; 6] = [
        &|n| format!("{n:09}"),
        &|n| format!("{:09}", COUNT - n),
        &|_| "the same key, longer than a window".into(),
        &colliding,
        &|n| format!("{:09}", n.min(COUNT - n)),
        // Each key is the start of the next, so every window of the sort settles almost nothing.
        &|n| if n % 100 == 0 { "a".repeat(n as usize / 100) } else { String::new() },
    ];
    for (number, shape) in shapes.iter().enumerate() {
        let mut keys: Vec<String> = (0..COUNT).map(shape).collect();
        let disk = Disk::with([("in", keys.join("\n") + "\n")]);
        let job = |output: &str| {
            job(&disk, &["spillfold.buffer.size=2M"]).input("in").output(Destination::file(output))
        };
        Sort::default().run(job("sorted"), &Options::default()).unwrap();
        let counting = job("counted").reducers(3).map(|line, out| {
            out.emit(line.bytes, ());
            Ok(())
        });
        let distinct = counting.fold(Count).run().unwrap().records_out;
        keys.sort();
        assert!(disk.text("sorted").lines().eq(&keys), "shape {number}");
        assert_eq!(distinct, keys.chunk_by(|a, b| a == b).count() as u64, "shape {number}");
    }
}

/// A job that writes the number of each line of `in` under the line's first word.
fn numbers_by_word<'a>(job: Job<'a>, on_record: &'a (dyn Fn() + Sync)) -> Summary {
    let mapped = job.input("in").output(Destination::file("out")).map(|line, out| {
        let (word, number) = line.text()?.split_once(' ').unwrap();
        out.emit(word, number);
        Ok(())
    });
    let written = mapped.reduce_each(|word, number, out| {
        on_record();
        out.write(word, number)
    });
    written.run().unwrap()
}

#[test]
fn heavy_keys_keep_their_order_and_count_once() {
    let mut rng = Rng::with_seed(12);
    // The longest are told apart by no mark.
    let words = ["", "a", "ab", &"b".repeat(255), &"b".repeat(256), &"b".repeat(257)].map(String::from);
    for round in 0..12 {
        let word = |rng: &mut Rng| if rng.u8(..20) == 0 { &words[rng.usize(..6)] } else { &words[round % 3] };
        let mut records: Vec<(&String, usize)> = (0..60_000).map(|number| (word(&mut rng), number)).collect();
        let disk =
            Disk::with([("in", records.iter().map(|(word, n)| format!("{word} {n}\n")).collect::<String>())]);
        let job = job(&disk, &[]).reducers([1, 3][round % 2]).threads(rng.usize(1..5));
        let job = job.set(key::SPLIT_SIZE, rng.choice([3000, 100_000]).unwrap());
        let summary = numbers_by_word(job.set(key::BUFFER_SIZE, ["400K", "1G"][round / 6]), &|| {});
        let written = disk.text("out");
        let mut found: Vec<&str> = written.lines().collect();
        if round % 2 == 1 {
            found.sort_by_key(|line| line.split('\t').next());
        }
        records.sort();
        assert!(
            found.into_iter().eq(records.iter().map(|(word, n)| format!("{word}\t{n}"))),
            "round {round}"
        );
        assert_eq!(summary.reduce_input_groups, 6, "round {round}");
    }
}

#[test]
fn threads_share_the_records_of_one_key() {
    let disk = Disk::with([("in", (0..200_000).map(|number| format!("key {number}\n")).collect::<String>())]);
    let (threads, arrived) = (Mutex::new(HashSet::new()), Condvar::new());
    let wait_for_another = || {
        let mut threads = threads.lock().unwrap();
        if threads.insert(std::thread::current().id()) {
            arrived.notify_all();
            drop(arrived.wait_timeout_while(threads, Duration::from_secs(60), |threads| threads.len() < 2));
        }
    };
    numbers_by_word(job(&disk, &["spillfold.split.size=50K"]).threads(2), &wait_for_another);
    assert_eq!(threads.lock().unwrap().len(), 2);
}

#[test]
fn a_heavy_key_with_a_file_of_its_own_stays_in_order() {
    let lines: String = (0..400_000).map(|number| format!("{number}\n")).collect();
    let disk = Disk::with([("in", lines.clone())]);
    let mut job = job(&disk, &["spillfold.split.size=50K"]).input("in").output("out").files_per_group();
    let file = job.named_output::<(), Vec<u8>>("lines").unwrap();
    let mapped = job.map(|line, out| {
        out.emit("key", line.bytes);
        Ok(())
    });
    mapped.reduce_each(|key, line, out| out.write_file(&file, key, (), line)).run().unwrap();
    assert!(disk.text("out/key") == lines);
}

#[test]
fn one_key_may_be_several_times_the_memory() {
    const ROWS: usize = 330_000;
    let text = |row: usize| format!("{row:0150}");
    let rows: String = (0..ROWS).map(|row| format!("k,{},{}\n", (row * 7919) % ROWS, text(row))).collect();
    assert!(rows.len() > 3 * (16 << 20));
    let disk =
        Disk::with([("big.csv", format!("key,n,text\n{rows}")), ("small.csv", "key,tag\nk,x\nk,y\n".into())]);
    let (options, strings) = (Options::default(), |text: &str| vec![text.to_owned()]);
    let output = |run: &dyn Fn(Job) -> Result<Summary>| {
        assert!(
            run(job(&disk, &["spillfold.memory=16M"]).output(Destination::file("out"))).unwrap().spill_runs
                > 0
        );
        disk.text("out").split_once('\n').unwrap().1.to_owned()
    };

    let group = Group {
        key: strings("key"),
        aggregates: strings("median(n), concat(text, ''), distinct_count(text)"),
    };
    let expected = format!("k,164999.5,{},{ROWS}\n", (0..ROWS).map(text).collect::<String>());
    assert!(output(&|job| group.run(job.input("big.csv"), &options)) == expected);

    let top = Top { key: strings("key"), by: strings("text:desc"), count: ROWS as u64 - 1 };
    assert!(
        output(&|job| top.run(job.input("big.csv"), &options)).lines().eq(rows.lines().rev().take(ROWS - 1))
    );

    let join = Join { key: strings("key"), kind: JoinKind::Inner, ..Join::default() };
    let joined = |left: &str, right: &str| output(&|job| join.run(job, left.into(), right.into(), &options));
    let expected = rows.lines().flat_map(|row| ["x", "y"].map(|tag| format!("{row},{tag}")));
    assert!(joined("big.csv", "small.csv").lines().eq(expected));
    let expected =
        ["x", "y"].into_iter().flat_map(|tag| rows.lines().map(move |row| format!("k,{tag}{}", &row[1..])));
    assert!(joined("small.csv", "big.csv").lines().eq(expected));
}

#[test]
fn the_widest_table_is_read_and_a_wider_one_refused() {
    let line = |columns: &mut dyn Iterator<Item = usize>| {
        columns.map(|column| format!("c{column}")).collect::<Vec<_>>().join(",") + "\n"
    };
    let (forward, backward) = (line(&mut (0..100_000)), line(&mut (0..100_000).rev()));
    let disk = Disk::with([
        ("a.csv", forward.repeat(2)),
        ("b.csv", backward.repeat(2)),
        ("c.csv", line(&mut (0..100_001))),
    ]);
    let sort = |inputs: &str| {
        Sort::default()
            .run(job(&disk, &[]).input(inputs).output(Destination::file("out")), &Options::default())
    };
    sort("{a,b}.csv").unwrap();
    assert!(disk.text("out") == forward.repeat(3));
    assert!(sort("c.csv").unwrap_err().to_string().contains("more than 100000 cells"));
}
