//! Library jobs stay within their memory and within 64 open files.
//!
//! Each case runs in a process of its own, which is this program again with only that test.

use std::process::Command;

use spillfold::{Job, Records, Result, SharedBudget};
use spillfold_memory::system::{peak_resident, resident};

const BUDGET: &str = "SPILLFOLD_TEST_MEBIBYTES";

/// Runs `case` with each budget in bytes. It returns the memory that the budget does not cover.
fn in_own_process(mebibytes: &[usize], case: impl Fn(usize) -> usize) {
    let name = std::thread::current().name().unwrap().to_owned();
    if let Ok(mebibytes) = std::env::var(BUDGET) {
        let budget = mebibytes.parse::<usize>().unwrap() << 20;
        let uncovered = case(budget);
        let share = (peak_resident() - uncovered) as f64 / budget as f64;
        eprintln!("{name} in {mebibytes} MiB: the peak was {:.0}% of the limit", share * 100.0);
        return assert!(share <= 1.0);
    }
    for mebibytes in mebibytes {
        let output = Command::new("sh")
            .args(["-c", "ulimit -n 64; exec \"$@\"", "sh"])
            .arg(std::env::current_exe().unwrap())
            .args([&name, "--exact", "--include-ignored", "--nocapture"])
            .env(BUDGET, mebibytes.to_string())
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && said.contains("the peak was"), "{said}");
        print!("{said}");
    }
}

/// Records that take twice `budget` in a buffer, with each key below their count once.
fn records(budget: usize) -> impl ExactSizeIterator<Item = (usize, &'static [u8])> + Send {
    let count = budget / 32;
    (0..count).map(move |number| (number * 1_000_003 % count, &[b'v'; 40][..]))
}

/// A whole program with 100,000 outputs, whose reducers write to every `step`th in rotation.
fn declared_outputs(budget: usize, step: usize, records_each: usize) -> usize {
    const OUTPUTS: usize = 100_000;
    let dir = tempfile::tempdir().unwrap();
    let mut job = Job::default().memory(budget).threads(64).owning_process().output(dir.path().join("out"));
    let declare = |number| job.named_output::<usize, ()>(&format!("customer{number}"));
    let outputs = (0..OUTPUTS).map(declare).collect::<Result<Vec<_>>>().unwrap();
    let written = OUTPUTS / step * records_each;
    let reduced = job.pairs(records(budget)).reduce_each(|key, _, out| {
        if key < written {
            out.write_to(&outputs[key * step % OUTPUTS], key, ());
        }
    });
    let summary = reduced.run().unwrap();
    assert!(summary.spill_runs > 0 && summary.named_records_out == written as u64);
    assert_eq!(std::fs::read_dir(dir.path().join("out")).unwrap().count(), OUTPUTS / step + 2);
    let expected: String = (7..written).step_by(OUTPUTS / step).map(|key| format!("{key}\n")).collect();
    assert_eq!(
        std::fs::read_to_string(dir.path().join(format!("out/customer{}-r-00000", 7 * step))).unwrap(),
        expected
    );
    0
}

#[test]
fn a_hundred_thousand_outputs_of_which_some_are_written() {
    in_own_process(&[16, 64], |budget| declared_outputs(budget, 50, 3));
}

#[test]
#[ignore = "long: run by tools/trust"]
fn a_hundred_thousand_outputs_that_are_all_written() {
    in_own_process(&[16, 64], |budget| declared_outputs(budget, 1, 3));
}

fn assert_sorted(mut sorted: Records<usize, Vec<u8>>, count: usize) {
    assert!(sorted.by_ref().map(|record| record.unwrap().0).eq(0..count));
    assert!(sorted.summary().unwrap().spill_runs > 0);
}

#[test]
fn a_sorter_of_small_and_of_the_largest_records() {
    in_own_process(&[16, 64], |budget| {
        let (large, mut sorter) =
            (vec![1; budget / 32 - 32], Job::default().memory(budget).threads(64).sorter().unwrap());
        // The caller has one large record as it pushes, and one as it reads.
        let before = resident() + large.len();
        let is_large = |key: usize| key.is_multiple_of(budget / 32 / 64) || key < 40;
        records(budget)
            .for_each(|(key, small)| sorter.push(key, if is_large(key) { &large } else { small }).unwrap());
        assert_sorted(sorter.finish().unwrap(), records(budget).len());
        before
    });
}

#[test]
fn eight_jobs_within_a_budget_for_two() {
    in_own_process(&[32], |budget| {
        let (shared, before) = (SharedBudget::new(budget, 2).unwrap(), resident());
        std::thread::scope(|scope| {
            for _ in 0..8 {
                let mapped = Job::default().within(&shared).threads(2).pairs(records(budget / 2));
                scope.spawn(move || assert_sorted(mapped.results().unwrap(), records(budget / 2).len()));
            }
        });
        before
    });
}
