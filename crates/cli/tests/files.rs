//! How the command treats files, pipes and statuses.

mod sandbox;

use sandbox::Sandbox;

#[test]
fn statuses_tell_usage_from_failure() {
    let sandbox = Sandbox::new();
    let status = |script| sandbox.run(script).0.unwrap();
    assert_eq!(
        ["spillfold sort --frob", "spillfold sort orders.csv -k nope", "spillfold sort --memory 1M"]
            .map(status),
        [2; 3]
    );
    assert_eq!(
        ["spillfold sort nope", "spillfold sort orders.csv -k product:num", "spillfold sort -c river.txt"]
            .map(status),
        [1; 3]
    );
    assert_eq!(sandbox.output("spillfold sort < /dev/null; spillfold words < /dev/null"), "");
}

#[test]
fn a_failed_write_fails_the_job_and_a_closed_pipe_ends_it_quietly() {
    let sandbox = Sandbox::new();
    for script in ["spillfold sort river.txt > /dev/full", "spillfold sort river.txt -o /dev/full"] {
        sandbox.fails(script, 1, "No space left");
    }
    sandbox.fails(
        "seq 100000 > in; echo old > out; ulimit -f 100; spillfold sort in -o out",
        1,
        "cannot write out: File too large",
    );
    assert_eq!(sandbox.output("cat out") + &sandbox.litter(), "old\n");
    assert_eq!(sandbox.run("seq 900000 | spillfold sort | head -1").1, "1\n");
}

/// From 16 MiB on, such a result is written past the system's cache.
#[test]
fn a_large_result_is_whole_or_fails_the_job() {
    let sandbox = Sandbox::new();
    sandbox.output("seq -f %098.0f 300001 > in; spillfold sort in -o out --memory 256M; cmp in out");
    sandbox.fails(
        "ulimit -f 25001; spillfold sort -r in -o out --memory 256M",
        1,
        "cannot write out: File too large",
    );
    assert_eq!(sandbox.output("cmp in out") + &sandbox.litter(), "");
}

#[test]
fn an_output_file_keeps_its_permissions_and_links_and_may_be_the_input() {
    let script = "printf 'b\\na\\n' > real; chmod 640 real; ln -s real link; spillfold sort link -o link; stat -c '%a %F' real link; cat real";
    assert_eq!(Sandbox::new().output(script), "640 regular file\n777 symbolic link\na\nb\n");
}

#[test]
fn pipes_are_read_and_written_in_place() {
    let script = "mkfifo out; spillfold count <(echo a) - <<< a -o out & cat out; wait $!; stat -c %F out";
    assert_eq!(Sandbox::new().output(script), "a\t2\nfifo\n");
}

#[test]
fn directories_and_globs_skip_hidden_names_and_an_existing_path_is_no_glob() {
    let sandbox = Sandbox::new();
    sandbox.output(
        "mkdir -p d/sub d/_tmp; for f in d/a d/sub/b d/_tmp/c d/.e 'd/[a]'; do echo \"$f\" > \"$f\"; done",
    );
    assert_eq!(sandbox.output("spillfold sort d"), "d/[a]\nd/a\nd/sub/b\n");
    assert_eq!(sandbox.output("spillfold sort 'd/*' 'd/[a]'"), "d/[a]\nd/[a]\nd/a\nd/sub/b\n");
}

#[test]
fn compressed_output_is_the_same_bytes_on_any_threads_and_reads_back() {
    let sandbox = Sandbox::new();
    sandbox.output("seq -w 200000 > in");
    for suffix in ["gz", "zst", "bz2", "xz", "lz4"] {
        sandbox.output(&format!("spillfold sort in -j 1 -o a.{suffix} && spillfold sort in -j 3 --memory 200M -o b.{suffix} && cmp a.{suffix} b.{suffix}"));
        sandbox.output(&format!("spillfold sort a.{suffix} | cmp - in"));
        sandbox.fails(
            &format!("head -c -9 a.{suffix} > cut.{suffix}; spillfold sort cut.{suffix}"),
            1,
            &format!("cannot read cut.{suffix}"),
        );
    }
    sandbox.output("gzip -dc a.gz | cmp - in && spillfold sort /dev/null -o empty.gz && gzip -t empty.gz");
}

#[test]
fn a_directory_is_replaced_only_when_asked_and_only_if_it_is_a_result() {
    let sandbox = Sandbox::new();
    sandbox.output("spillfold split orders.csv -k country -o new/parts");
    assert!(sandbox.run("spillfold split orders.csv -k customer -o new/parts").1.contains("--overwrite"));
    assert!(
        sandbox
            .run("spillfold split new/parts -k customer -o new/parts --overwrite")
            .1
            .contains("holds the input")
    );
    assert!(
        sandbox.run("spillfold split orders.csv -k customer -o new --overwrite").1.contains("no _SUCCESS")
    );
    assert_eq!(
        sandbox.output(
            "spillfold split orders.csv -k customer -o new/parts --overwrite; ls -A new/parts | xargs"
        ),
        "_SUCCESS c1.csv c2.csv c3.csv c4.csv\n"
    );
    assert_eq!(sandbox.litter(), "");
}

#[test]
fn side_files_replace_no_input_or_result_and_a_pipe_is_read_once() {
    let sandbox = Sandbox::new();
    for options in ["--stats orders.csv", "-o a --stats a", "-o a --rejects a", "--rejects orders.csv"] {
        sandbox.fails(&format!("spillfold sort orders.csv {options}"), 2, "would write over");
    }
    assert!(sandbox.run("spillfold sort 'ord*.csv' --stats orders.csv").1.contains("would write over"));
    for inputs in ["- -", "- /dev/stdin"] {
        assert!(
            sandbox.run(&format!("echo a | spillfold sort {inputs}")).1.contains("can be read only once")
        );
    }
    assert!(sandbox.run("gzip -c orders.csv | spillfold sort").1.contains("it is compressed"));
    assert!(sandbox.run("spillfold sort orders.csv -D spillfold.memroy=1G").1.contains("no such setting"));
}

#[test]
fn columns_line_up_or_the_row_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.output("printf '1,a\\n2\\n' > short; printf '1,a\\n2,b,c\\n' > long; : > empty; printf 'k,k\\n1,2,3\\n' > wide.csv");
    assert_eq!(sandbox.output("spillfold join short long -d , -k 1"), "1,a,a\n2,,b,c\n");
    assert_eq!(sandbox.output("spillfold join empty short -d , -k 1 --full"), "1,a\n2,\n");
    assert_eq!(
        sandbox.output("spillfold sort wide.csv --ragged --to jsonl"),
        "{\"k\":\"1\",\"k_2\":\"2\",\"3\":\"3\"}\n"
    );
    for refused in ["join long short -d , -k 1", "count wide.csv --ragged", "group long -d , -a 'concat(2)'"]
    {
        assert_eq!(sandbox.run(&format!("spillfold {refused}")).0, Some(1), "{refused}");
    }
}

#[test]
fn a_json_join_names_a_field_the_same_in_every_row() {
    let sandbox = Sandbox::new();
    sandbox.output(r#"(seq -f '{"u":{"id":%g}}' 9000; echo '{"u":{"id":0},"z":0}') > a.jsonl; seq -f '{"id":%g,"z":1}' 0 9001 > b.jsonl"#);
    let joined = sandbox.output(
        "cat a.jsonl | spillfold join - b.jsonl -k u.id:num --right-key id --right | sed -n '1,2p;$p'",
    );
    assert_eq!(
        joined.replace('"', ""),
        "{u:{id:0},z:0,z_right:1}\n{u:{id:1},z_right:1}\n{u.id:9001,z_right:1}\n"
    );
}
