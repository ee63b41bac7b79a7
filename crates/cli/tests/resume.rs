//! A killed process carries on from its checkpoint. `tests/` has the same on a disk that fails.

mod sandbox;

use std::time::Instant;

use sandbox::Sandbox;

#[test]
fn a_command_that_is_killed_again_and_again_gives_the_same_bytes() {
    let (sandbox, mut rng) = (Sandbox::new(), fastrand::Rng::with_seed(3));
    sandbox.output("seq 1000001 2500000 | sed 's/\\(...\\)$/\\1,\\1/' > in.csv");
    let command = "spillfold sort in.csv --no-header -k 2 -Dspillfold.buffer.size=1M --stats stats";
    let started = Instant::now();
    sandbox.output(&format!("{command} -o clean"));
    let (step, mut patience) = (started.elapsed() / 8, started.elapsed() / 8);
    loop {
        let resources = format!("-j {} --memory {}M", rng.u8(1..4), rng.u8(32..200));
        let mut child =
            sandbox.shell(&format!("exec {command} {resources} -o out --checkpoint kept")).spawn().unwrap();
        std::thread::sleep(patience);
        child.kill().unwrap();
        match child.wait().unwrap().code() {
            None => patience += step,
            status => break assert_eq!(status, Some(0)),
        }
    }
    assert_eq!(sandbox.output("cmp clean out && ls -A kept") + &sandbox.litter(), "");
    assert_eq!((sandbox.stat("records_in"), sandbox.stat("records_out")), (1_500_000, 1_500_000));
}

/// Notes its task, makes a file of its own, and kills the job if it finds a file named after the task.
const COMMAND: &str = r#"task=$1$mapreduce_task_partition
echo $task >> "$HERE/ran"
rm "$HERE/kill-$task" 2>/dev/null && kill -9 $PPID && exit
echo reporter:counter:tasks,$1,1 >&2
tee "${mapreduce_task_output_dir#file:}/copy-$task""#;

#[test]
fn streaming_runs_only_the_tasks_that_were_not_finished() {
    let sandbox = Sandbox::new();
    sandbox.write("task.sh", COMMAND);
    sandbox.output("seq 1000 1399 > in");
    let job = |output: &str| {
        format!(
            "HERE=$PWD spillfold streaming -q -j 1 -Dspillfold.split.size=500 -Dspillfold.buffer.size=100 --stats stats \\
             -input in -output {output} -mapper 'sh task.sh m' -reducer 'sh task.sh r' -numReduceTasks 3"
        )
    };
    let (kept, counters) = (job("out") + " --checkpoint kept; exit $?", "grep -A5 counters stats");
    let expected = sandbox.output(&format!("{}; rm ran; touch kill-m2 kill-r1; {counters}", job("clean")));
    assert_eq!([sandbox.run(&kept).0, sandbox.run(&kept).0], [Some(137); 2]);

    sandbox.fails(&format!("echo >> task.sh; {kept}"), 1, "the file task.sh has changed");
    sandbox.output(&format!("truncate -s -1 task.sh; {kept}"));
    assert_eq!(sandbox.output("diff -r clean out && xargs < ran"), "m0 m1 m2 m2 m3 r0 r1 r1 r2\n");
    assert_eq!(sandbox.output(counters), expected);
}

#[test]
fn another_command_is_refused_but_other_resources_are_not() {
    let sandbox = Sandbox::new();
    let failing = "spillfold sort orders.csv --checkpoint kept -o /dev/full";
    assert_eq!(sandbox.run(&format!("{failing} -k country")).0, Some(1));
    let (_, message) = sandbox.run(&format!("{failing} -k amount"));
    assert!(message.contains("the command or its arguments has changed"), "{message}");
    let resumed =
        sandbox.output("spillfold sort -k country orders.csv --checkpoint kept --memory 20M --stats stats");
    assert_eq!(
        (resumed, sandbox.stat("records_resumed")),
        (sandbox.output("spillfold sort orders.csv -k country"), 8)
    );
}
