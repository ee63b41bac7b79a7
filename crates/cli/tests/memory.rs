//! Every command stays under `--memory` and within 64 open files, on the worst shapes of input.

mod sandbox;

use std::io::{BufWriter, Write};

use sandbox::Sandbox;

/// A shape's name, and its row for a number and the record limit. The columns are a key, a number and text.
type Shape = (&'static str, fn(u64, usize) -> String);

fn scattered(row: u64) -> u64 {
    row.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

const SHAPES: [Shape; 7] = [
    ("unique keys", |row, _| format!("{:x},{},{row:040}", scattered(row), scattered(row) >> 40)),
    ("one key", |row, _| format!("k,{},{row:050}", scattered(row) >> 40)),
    ("empty keys", |row, _| format!(",{},{row:050}", row % 10)),
    ("a long shared prefix", |row, _| format!("{:p>700x},1,x", scattered(row))),
    ("one byte", |row, _| (row % 10).to_string()),
    ("the largest values", |row, limit| format!("{},1,{}", row % 7, "v".repeat(limit - 4))),
    ("the largest keys", |row, limit| format!("{}{:03},1,x", "k".repeat(limit - 7), scattered(row) % 1000)),
];

const COMMANDS: [&str; 11] = [
    "words IN --top 5",
    "sort IN",
    "sort IN -k 1,2:num:desc",
    "distinct IN --keep-order",
    "distinct IN -k 2 --keep last",
    "count IN -k 1",
    "group IN -k 1 -a 'sum(2), median(2), distinct_count(3), concat(3)'",
    "top IN -k 1 --by 2:num -n 100000",
    "join IN few.csv -k 1 --left --nulls",
    "join few.csv IN -k 1 --right --nulls",
    "split IN -k 2 --sort-by 1 --overwrite",
];

/// Runs a command and checks its peak. Returns it as a share of the limit.
fn check(sandbox: &Sandbox, command: &str, mebibytes: u64, threads: u32, case: &str) -> f64 {
    let output = if command.starts_with("split") { "parts" } else { "/dev/null" };
    let open_files = if threads == 64 { "" } else { "ulimit -n 64;" };
    let script = format!(
        "{open_files} spillfold {command} --no-header --memory {mebibytes}M -j {threads} -o {output} --stats stats"
    );
    let (status, message) = sandbox.run(&script);
    assert_eq!(status, Some(0), "{case}: {script}: {message}");
    let share = sandbox.stat("peak_memory_bytes") as f64 / (mebibytes << 20) as f64;
    assert!(share <= 1.0, "{case}: {script} took {share:.3} of its memory");
    share
}

/// The limit on open files leaves only a few of 63 threads running, so 64 threads run without that limit.
const THREADS: [u32; 4] = [1, 2, 63, 64];

/// Runs every command on every shape, with `tries` of the thread counts in rotation.
fn worst_shapes(mebibytes: u64, tries: usize) {
    let (sandbox, mut worst, mut spilled) = (Sandbox::new(), 0f64, 0);
    sandbox.output("printf 'k,0,a\\n,0,b\\n1,0,c\\n' > few.csv");
    for (number, (name, row)) in SHAPES.into_iter().enumerate() {
        let mut file = BufWriter::new(std::fs::File::create(sandbox.path("in.csv")).unwrap());
        // What a record takes in the buffer counts, so that every shape outgrows the memory.
        let (limit, mut size) = ((mebibytes << 20) as usize / 32, 0);
        for row in (0..).map(|number| row(number, limit)) {
            writeln!(file, "{row}").unwrap();
            size += row.len() as u64 + 24;
            if size > (mebibytes + 16) << 20 {
                break;
            }
        }
        drop(file);
        sandbox.output("spillfold sort in.csv --format lines --to lines -o sorted.csv.gz");
        for (index, command) in COMMANDS.into_iter().enumerate() {
            let command = match (name, command.starts_with("split")) {
                ("one byte", _) => command
                    .replace("-k 2", "-k 1")
                    .replace("(2)", "(1)")
                    .replace("(3)", "(1)")
                    .replace("2:num", "1:num"),
                // That would be millions of files.
                ("unique keys" | "one key", true) => continue,
                _ => command.into(),
            };
            for turn in (number + index..).take(tries) {
                let input = if turn % 3 == 0 { "sorted.csv.gz" } else { "in.csv" };
                worst = worst.max(check(
                    &sandbox,
                    &command.replace("IN", input),
                    mebibytes,
                    THREADS[turn % 4],
                    name,
                ));
                spilled += sandbox.stat("spill_runs");
            }
        }
    }
    assert!(spilled > 0);
    println!("worst shapes in {mebibytes} MiB: the highest peak was {:.0}% of the limit", worst * 100.0);
}

#[test]
fn worst_shapes_in_the_least_memory() {
    worst_shapes(16, 1);
}

#[test]
#[ignore = "long: run by tools/trust"]
fn worst_shapes_in_16_and_64_mebibytes_on_any_threads() {
    worst_shapes(16, THREADS.len());
    worst_shapes(64, THREADS.len());
}

#[test]
#[ignore = "long: run by tools/trust"]
fn worst_shapes_in_512_mebibytes() {
    worst_shapes(512, 1);
}

#[test]
fn runs_are_merged_early_in_the_least_memory() {
    very_many_runs(16, 6_000_000);
}

#[test]
#[ignore = "long: run by tools/trust"]
fn runs_are_merged_early_in_32_mebibytes() {
    very_many_runs(32, 90_000_000);
}

/// Input so much larger than the memory that map workers merge their own runs.
fn very_many_runs(mebibytes: u64, lines: u64) {
    let sandbox = Sandbox::new();
    sandbox.output(&format!("seq {lines} > in.txt"));
    let mut worst = 0f64;
    for (command, threads) in
        [("sort in.txt", 2), ("count in.txt", 64), ("sort in.txt -r -D spillfold.spill.compression=lz4", 1)]
    {
        worst = worst.max(check(&sandbox, command, mebibytes, threads, "many runs"));
        assert!(threads == 1 || sandbox.stat("early_merges") > 0, "{command}");
    }
    println!("many runs in {mebibytes} MiB: the highest peak was {:.0}% of the limit", worst * 100.0);
}

#[test]
fn many_files_out_and_in() {
    many_files(3000);
}

#[test]
#[ignore = "long: run by tools/trust"]
fn a_hundred_thousand_files_out_and_in() {
    many_files(100_000);
}

fn many_files(count: u64) {
    let sandbox = Sandbox::new();
    sandbox.output(&format!("(seq {count}; seq {count}) | sed 's/$/,1,x/' > in.csv; echo 1,1,x > few.csv"));
    let mut worst = 0f64;
    for threads in THREADS {
        worst = worst.max(check(&sandbox, "split in.csv -k 1 --overwrite", 16, threads, "many outputs"));
        assert_eq!(
            sandbox.output("ls parts | wc -l; cat parts/77.csv"),
            format!("{}\n77,1,x\n77,1,x\n", count + 1)
        );
        for command in COMMANDS.iter().filter(|command| !command.starts_with("split")) {
            worst = worst.max(check(&sandbox, &command.replace("IN", "parts"), 16, threads, "many inputs"));
            assert!(sandbox.stat("records_in") >= 2 * count);
        }
    }
    println!("{count} files at 16 MiB: the highest peak was {:.0}% of the limit", worst * 100.0);
}
