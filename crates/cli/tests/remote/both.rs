//! What holds on S3 and on HDFS alike.

use std::path::Path;

use spillfold::storage::Rename;
use spillfold::{Error, Job, Source};

use crate::site::{Server, Site};

#[test]
#[ignore = "needs tools/servers"]
fn every_command_gives_what_it_gives_on_local_files() {
    Site::on_both(|site| {
        for name in ["orders.csv", "customers.csv", "events.jsonl", "river.txt"] {
            site.put(name, &format!("in/{name}"));
        }
        site.ok("gzip -k river.txt");
        site.put("river.txt.gz", "in/river.txt.gz");
        for command in [
            "words @/river.txt.gz",
            "sort @/*.txt -D spillfold.split.size=7",
            "sort @/events.jsonl -r",
            "distinct @/orders.csv -k country",
            "count @/{orders,none}.csv -k country",
            "group @/orders.csv -k country -a sum(amount)",
            "top @/orders.csv -k country --by amount:num -n 1",
            "join @/orders.csv @/customers.csv -k 1 --full",
        ] {
            let quoted = format!("spillfold \"{}\"", command.replace(' ', "\" \""));
            site.ok(&format!("{} $HA -o $R/out", quoted.replace('@', "$R/in")));
            assert_eq!(site.get("out"), site.ok(&quoted.replace('@', ".")), "{command}");
        }
        site.ok("spillfold sort orders.csv -o $R/orders.parquet $HA");
        assert_eq!(site.ok("spillfold sort $R/*.parquet --to csv $HA"), site.ok("spillfold sort orders.csv"));
        site.ok("spillfold split $R/in/orders.csv -k country -o $R/new/parts $HA");
        let parts = ["DE~3.csv", "FR~3.csv", "US~3.csv", "_SUCCESS"].map(|name| format!("new/parts/{name}"));
        assert_eq!(site.files("new/"), parts);
        assert_eq!(site.ok("spillfold sort $R/new $HA"), site.ok("spillfold sort orders.csv"));

        site.ok(
            "printf 'a,n\\nx,1\\ny,one\\n' | spillfold sort --format csv -k n:num --rejects $R/bad.csv $HA",
        );
        assert!(site.get("bad.csv").contains("y,one"));
        site.ok("spillfold sort /dev/null -o \"$R/an empty+file%20é\" $HA");
        assert_eq!(site.get("an%20empty%2Bfile%2520%C3%A9"), "");
        assert_eq!(site.ok("spillfold sort \"$R/an e*\" $HA"), "");
        site.ok("spillfold sort $R/in/river.txt -o $R/out -D spillfold.checkpoint.dir=kept $HA");
        assert_eq!(site.get("out"), site.ok("spillfold sort river.txt"));
        site.fails("spillfold sort $R/in/none $HA", 1, "in/none does not exist");
    });
}

#[test]
#[ignore = "needs tools/servers"]
fn a_listing_of_over_a_thousand_files_is_whole() {
    Site::on_both(|site| {
        site.ok("seq 1100 > keys; spillfold split keys --format csv --no-header -k 1 -o $R/many $HA");
        assert_eq!(site.files("many/").len(), 1101);
        for input in ["$R/many", "\"$R/m*/*.csv\""] {
            site.ok(&format!("spillfold sort {input} --no-header -k 1:num -j 4 $HA | cmp - keys"));
        }
        site.ok("echo 7 | spillfold split --format csv --no-header -k 1 -o $R/many --overwrite $HA");
        assert_eq!(site.files("many/"), ["many/7.csv", "many/_SUCCESS"]);
    });
}

#[test]
#[ignore = "needs tools/servers"]
fn the_least_memory_holds_and_less_is_refused() {
    Site::on_both(|site| {
        site.numbers("in", 4_000_000);
        site.put("in", "in");
        site.ok("spillfold sort in -o sorted");
        for threads in [1, 64] {
            site.ok(&format!("spillfold sort $R/in -o $R/out --memory 64M -j {threads} --stats stats $HA"));
            println!("{threads} threads: {} MiB", site.stat("peak_memory_bytes") >> 20);
            assert!(site.stat("peak_memory_bytes") <= 64 << 20 && site.stat("spill_runs") > 0);
            site.ok(&format!("{} {} | cmp - sorted", site.curl(), site.url("out")));
        }
        // Several files of over one part each, which would all like to be uploaded at once.
        site.ok("awk '{ print NR % 6 \",\" $0 }' in > in.csv; \
                 spillfold split in.csv --no-header -k 1 -o $R/parts --memory 64M --stats stats $HA");
        println!("six files: {} MiB", site.stat("peak_memory_bytes") >> 20);
        assert!(site.stat("peak_memory_bytes") <= 64 << 20 && site.files("parts/").len() == 7);
        site.fails("spillfold sort $R/in --memory 32M $HA", 1, "raise --memory (spillfold.memory) to 64MiB");
    });
}

#[test]
#[ignore = "needs tools/servers"]
fn an_output_is_guarded_as_a_local_one_is() {
    Site::on_both(|site| {
        let split = "spillfold split --format csv --no-header -k 1 $HA";
        site.ok(&format!("echo old | {split} -o $R/out"));
        site.fails(&format!("echo new | {split} -o $R/out"), 1, "already exists");
        site.fails(&format!("{split} $R/out -o $R/x/../out --overwrite"), 1, "holds the input");
        site.fails(&format!("printf 'a\\n\"b' | {split} -o $R/out --overwrite"), 1, "line 2");
        site.fails(&format!("echo new | {split} -o $R --overwrite"), 1, "it has no _SUCCESS");
        assert_eq!(site.files(""), ["out/_SUCCESS", "out/old.csv"]);

        for signal in ["TERM", "KILL"] {
            let mut first = site.started("exec spillfold sort -o $R/file $HA");
            site.fails("echo a | spillfold sort -o $R/file $HA", 1, "another job is writing");
            // With another temporary directory it is as if on another machine.
            site.fails("echo a | spillfold sort -o $R/file -T . $HA", 1, "another job is writing");
            site.ok(&format!("kill -{signal} {}", first.id()));
            let _open = first.stdin.take();
            assert!(!first.wait().unwrap().success());
            assert_eq!(site.files("file"), [""; 0]);
            assert_eq!(site.files(".").is_empty() && site.litter().is_empty(), signal == "TERM");
        }
        site.ok("echo b | spillfold sort -o $R/file $HA");
        assert_eq!(site.get("file"), "b\n");
    });
}

#[test]
#[ignore = "needs tools/servers"]
fn a_job_that_has_lost_its_claim_publishes_nothing() {
    Site::on_both(|site| {
        let job = Job::new(site.config()).input(site.path("river.txt")).output(format!("{}/out", site.uri));
        let other = Job::new(site.config()).storage().clone();
        let stage = Path::new(&site.uri).join(".out.spillfold");
        let take_over = || other.remove(&stage).map_err(Error::io("remove", &stage));
        let error = job.before_commit(take_over).map_identity().run().unwrap_err();
        assert!(error.to_string().contains("lost its claim"), "{error}");
        assert_eq!(site.files("out"), [""; 0]);
        // What it had staged is now the other job's to clear.
        take_over().unwrap();
    });
}

#[test]
#[ignore = "needs tools/servers"]
fn an_input_that_is_replaced_while_it_is_read_is_an_error() {
    Site::on_both(|site| {
        site.numbers("in", 1_000_000);
        site.ok("tac in > alike; head -1 in > shorter");
        for replacement in ["alike", "shorter"] {
            site.put("in", "in");
            let once = std::sync::Once::new();
            let job = Job::new(site.config()).memory("64M").input(format!("{}/in", site.uri));
            let outcome = job.output(format!("{}/out", site.uri)).map::<(), ()>(|_, _| {
                once.call_once(|| site.put(replacement, "in"));
                Ok(())
            });
            let error = outcome.run().unwrap_err();
            assert!(matches!(error, Error::InputChanged(_)), "{replacement}: {error}");
            assert_eq!(site.files(""), ["in"]);
        }
    });
}

#[test]
#[ignore = "needs tools/servers"]
fn streaming_resolves_plain_paths_and_shows_its_commands_no_credential() {
    Site::on_both(|site| {
        site.put("river.txt", "in/river.txt");
        site.ok("echo far > far; echo near > near; echo packed > packed; tar cf a.tar packed; \
                 printf '%s\\n' 'cat far near a/packed; env; echo side > ${mapreduce_task_output_dir#file:}/side' > map");
        ["far", "a.tar"].into_iter().for_each(|name| site.put(name, name));
        let printed = site.ok(&format!(
            "id=$AWS_ACCESS_KEY_ID secret=$AWS_SECRET_ACCESS_KEY; unset AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY; \
             spillfold streaming $HA -fs ${{R%/*}} -D fs.s3a.access.key=$id -D fs.s3a.bucket.test.secret.key=$secret \
             -D 'quote=${{fs.s3a.access.key}}' -files near,map,$R/far -archives $R/a.tar#a \
             -input /{0}/in -output /{0}/out -mapper 'sh map' -D spillfold.checkpoint.dir=kept --stats stats; cat stats",
            site.dir
        ));
        assert_eq!(site.files("out"), ["out/_SUCCESS", "out/part-00000", "out/side"]);
        let result = site.get("out/part-00000");
        for line in ["far", "near", "packed", &format!("mapreduce_map_input_file={}/in/river.txt", site.uri)]
        {
            assert!(result.lines().any(|found| found.trim_end() == line), "{line}: {result}");
        }
        assert!(!result.contains("made-up") && !printed.contains("made-up"), "{result}{printed}");

        // A command's plain paths stay local.
        assert_eq!(site.ok("spillfold sort near $HA -D fs.defaultFS=${R%/*}"), "near\n");
    });
}

#[test]
#[ignore = "needs tools/servers"]
fn a_file_that_another_job_has_written_can_be_adopted() {
    Site::on_both(|site| {
        let job = || Job::new(site.config()).input(Source::reader("text", &b"text\n"[..]));
        let driver = job().output(format!("{}/out", site.uri));
        let (storage, stage) = (driver.storage().clone(), Path::new(&site.uri).join(".out.spillfold"));
        let adopt = || {
            let scratch = stage.join("scratch");
            storage.create_dir(&scratch).unwrap();
            assert!(job().storage().status(&scratch).is_ok());
            for (attempt, text) in ["first\n", "", "third\n"].into_iter().enumerate() {
                let (dir, name) =
                    (scratch.join(attempt.to_string()), if text.is_empty() { "empty" } else { "a b/c" });
                let task =
                    Job::new(site.config()).input(Source::reader("text", text.as_bytes())).output(&dir);
                task.map_identity().run().unwrap();
                storage
                    .rename(&dir.join("part-r-00000"), &stage.join("new").join(name), Rename::Replace)
                    .unwrap();
            }
            assert_eq!(storage.status(&stage.join("new/a b/c")).unwrap().len, 8);
            storage.remove(&scratch).unwrap();
            assert!(site.files("out").is_empty() && site.files(".out.spillfold/scratch").is_empty());
            assert!(site.server == Server::Hdfs || site.open_uploads() == 2);
            Ok(())
        };
        driver.before_commit(adopt).map_identity().run().unwrap();
        assert_eq!(site.files(""), ["out/_SUCCESS", "out/a b/c", "out/empty", "out/part-r-00000"]);
        assert_eq!((site.get("out/a%20b/c"), site.get("out/empty")), ("0\tthird\n".into(), String::new()));
    });
}
