//! Parquet on the command line, and within `--memory`.

mod sandbox;

use std::io::Write;

use sandbox::Sandbox;

#[test]
fn the_format_follows_names_and_options() {
    let sandbox = Sandbox::new();
    let sorted = sandbox.output("spillfold sort customers.csv -k name");
    sandbox
        .output("spillfold sort customers.csv -o a.parquet; spillfold sort a.parquet > b; : > empty.parquet");
    assert_eq!(sandbox.output("spillfold sort b --format parquet -k name --to csv"), sorted);
    sandbox.output("printf '{}\\n{}\\n' > bare.jsonl; spillfold sort bare.jsonl -o bare.parquet");
    assert_eq!(sandbox.output("spillfold sort bare.jsonl --to csv"), "\n\n");
    for (script, status, advice) in [
        ("spillfold sort b", 1, "b: it is Parquet; give it a name that ends in .parquet"),
        ("cat b | spillfold sort --format parquet", 1, "standard input: this format is read from its end"),
        (
            "head -c 300 b > c.parquet; spillfold sort c.parquet",
            1,
            "c.parquet: it does not end as a Parquet file does",
        ),
        (
            "spillfold sort a.parquet empty.parquet",
            1,
            "empty.parquet: it does not end as a Parquet file does",
        ),
        ("spillfold sort a.parquet customers.csv", 1, "it is csv, but the first input is parquet"),
        ("spillfold sort a.parquet -o c.parquet.gz", 2, "would be compressed twice"),
        ("spillfold sort a.parquet -k name --check", 1, "a.parquet, row 3: not sorted: \"Harbor Supply\""),
    ] {
        sandbox.fails(script, status, advice);
    }
    assert_eq!(sandbox.litter(), "");
}

/// Runs a command from the least memory up, taking the advice of one refusal. Returns the mebibytes that did.
fn in_least_memory(sandbox: &Sandbox, command: &str, threads: u32) -> u64 {
    let script = |mebibytes| {
        format!("ulimit -n 64; spillfold {command} --memory {mebibytes}M -j {threads} --stats stats")
    };
    let (mut mebibytes, (status, message)) = (16, sandbox.run(&script(16)));
    if status != Some(0) {
        let advice = message.split("(spillfold.memory) to ").nth(1).and_then(|rest| rest.split_once("MiB"));
        mebibytes = advice.unwrap_or_else(|| panic!("{command}: {message}")).0.parse().unwrap();
        sandbox.output(&script(mebibytes));
    }
    assert!(sandbox.stat("peak_memory_bytes") <= mebibytes << 20, "{}", script(mebibytes));
    mebibytes
}

/// Writes the file `noise`: `len` bytes that do not compress for each of `rows`.
fn write_noise(sandbox: &Sandbox, rows: usize, len: usize) {
    let mut file = std::fs::File::create(sandbox.path("noise")).unwrap();
    let (mut rng, mut bytes) = (fastrand::Rng::with_seed(1), vec![0u8; len]);
    for _ in 0..rows {
        rng.fill(&mut bytes);
        file.write_all(&bytes).unwrap();
    }
}

#[test]
fn reading_and_writing_stay_within_memory_or_say_what_would_do() {
    let sandbox = Sandbox::new();
    write_noise(&sandbox, 70, 375_000);
    for (table, most) in [
        (r#"seq 500000 | awk '{ printf "%d,%d,%060d\n", $1 % 9, $1 * 7919 % 1000003, $1 }'"#, 32),
        (
            r#"for row in $(seq 70); do echo $((row % 9)),$row,$(head -c 375000 | base64 -w 0); done < noise"#,
            32,
        ),
        (r#"for row in $(seq 2000); do echo $((row % 9)),$(seq -s , $row $((row + 1500))); done"#, 64),
    ] {
        sandbox.output(&format!("{table} > in.csv; spillfold sort in.csv --no-header -k 2 -o in.parquet"));
        for (command, threads) in [
            ("sort in.csv --no-header -k 2 -o out.parquet", 2),
            ("sort in.parquet -k 3:desc -o out.parquet", 3),
            ("group in.parquet -k 2 -a 'sum(1), last(3)' -o out.csv", 2),
            ("split in.parquet -k 1 -o parts --overwrite", 1),
        ] {
            assert!(in_least_memory(&sandbox, command, threads) <= most, "{table}: {command}");
        }
    }
}

#[test]
fn row_groups_on_threads_stay_within_memory() {
    let sandbox = Sandbox::new();
    let rows = r#"seq 1500000 | awk '{ printf "%d,%0150d\n", $1 * 7919 % 1000003, $1 }'"#;
    sandbox.output(&format!(
        "{rows} | spillfold sort --format csv --no-header -o out.parquet --memory 256M -j 4 --stats stats"
    ));
    assert!(sandbox.stat("spill_runs") > 0 && sandbox.stat("peak_memory_bytes") <= 256 << 20);
    assert!(in_least_memory(&sandbox, "sort out.parquet --check", 1) <= 32);
    assert_eq!(sandbox.stat("records_in"), 1_500_000);
}

#[test]
fn files_with_large_rows_are_written_side_by_side_within_memory() {
    let sandbox = Sandbox::new();
    write_noise(&sandbox, 36, 6_000_000);
    let rows = r#"for row in $(seq 36); do echo $((row % 9)),$(head -c 6000000 | base64 -w 0); done < noise"#;
    sandbox.output(&format!(
        "{rows} | spillfold split --format csv --no-header -k 1 --to parquet -o parts --memory 256M -j 2 --stats stats"
    ));
    assert!(sandbox.stat("records_out") == 36 && sandbox.stat("peak_memory_bytes") <= 256 << 20);
}
