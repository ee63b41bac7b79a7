//! Killed and racing processes leave a whole output or none.

mod sandbox;

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use sandbox::Sandbox;

const SIGNALS: [i32; 3] = [9, 15, 2];

fn send(sandbox: &Sandbox, signal: i32, child: &Child) {
    sandbox.output(&format!("kill -{signal} {}", child.id()));
}

#[test]
fn a_kill_at_any_moment_leaves_the_old_output_or_the_new() {
    kill_at_random(9);
}

#[test]
#[ignore = "long: run by tools/trust"]
fn two_hundred_kills() {
    println!("the slowest of 200 killed jobs took {:?} to end", kill_at_random(100));
}

/// Kills each of two jobs `rounds` times. Returns the longest that one took to end.
fn kill_at_random(rounds: usize) -> Duration {
    let (sandbox, mut rng) = (Sandbox::new(), fastrand::Rng::with_seed(14));
    sandbox.output("seq 600000 | sed 's/\\(..\\)$/\\1,\\1/' > in; echo 1,1 > small");
    let jobs = ["sort -o out.txt", "split -d , -k 2 -o out.dir --overwrite"];
    let command = |job: &str, input: &str| format!("exec spillfold {job} {input} --memory 16M -j 2");
    let state = |job: &str| {
        sandbox.output(&format!(
            "find {} -type f | sort | xargs cksum",
            if job == jobs[0] { "out.txt" } else { "out.dir" }
        ))
    };
    let (mut interrupted, mut slowest) = (0, Duration::ZERO);
    for job in jobs {
        let started = Instant::now();
        sandbox.output(&command(job, "in"));
        let (duration, new) = (started.elapsed(), state(job));
        // This job also clears away whatever the last one for its output left.
        let run_small = || {
            sandbox.output(&command(job, "small"));
            assert_eq!(sandbox.litter(), "");
        };
        for round in 0..rounds {
            run_small();
            let (old, signal) = (state(job), SIGNALS[round % 3]);
            let mut child = sandbox.shell(&command(job, "in")).spawn().unwrap();
            std::thread::sleep(duration.mul_f64(rng.f64() * 1.1));
            let sent = Instant::now();
            send(&sandbox, signal, &child);
            let status = child.wait().unwrap();
            slowest = slowest.max(sent.elapsed());
            let found = state(job);
            assert!(
                found == new || found == old && status.signal() == Some(signal),
                "{job}, signal {signal}: {status}"
            );
            assert_eq!(sandbox.output("ls -A spill"), "");
            assert!(signal == 9 || sandbox.litter().is_empty(), "{job}, signal {signal}");
            interrupted += usize::from(found == old);
        }
        run_small();
    }
    assert!(interrupted > 0);
    slowest
}

/// Starts a job that has claimed `out` and waits for more input.
fn waiting_job(sandbox: &Sandbox) -> Child {
    let mut child =
        sandbox.shell("exec spillfold split -d , -k 1 -o out").stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all("first\n".repeat(2000).as_bytes()).unwrap();
    while !sandbox.path(".out.spillfold/new").exists() {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(2));
    }
    child
}

#[test]
fn of_two_processes_for_one_output_one_wins_and_the_other_is_told() {
    let sandbox = Sandbox::new();
    let mut first = waiting_job(&sandbox);
    sandbox.fails(
        "echo second | spillfold split -d , -k 1 -o out --overwrite",
        1,
        "another job is writing out",
    );
    assert!(first.wait().unwrap().success());
    assert_eq!(sandbox.output("ls out | xargs") + &sandbox.litter(), "_SUCCESS first.txt\n");
}

#[test]
fn a_job_that_waits_on_a_silent_pipe_can_be_cancelled() {
    let sandbox = Sandbox::new();
    let mut child = waiting_job(&sandbox);
    let _still_open = child.stdin.take();
    send(&sandbox, 15, &child);
    assert_eq!(child.wait().unwrap().signal(), Some(15));
    assert!(sandbox.litter().is_empty() && !sandbox.path("out").exists());
}
