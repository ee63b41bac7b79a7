//! A highly available HDFS, and the loss of its NameNodes.

use spillfold::Job;

use crate::relay::{Verdict, relaying};
use crate::site::{Server, Site, as_options, cluster, name_nodes};

/// The example, which `cargo test` builds beside this test, with the features of the command.
fn named_outputs() -> String {
    std::env::current_exe().unwrap().with_file_name("../examples/named_outputs").display().to_string()
}

#[test]
#[ignore = "needs tools/servers"]
fn named_outputs_survives_the_loss_of_the_active_name_node() {
    let site = Site::new(Server::Hdfs);
    site.ok("echo apple Berry 1 > first; echo apple '#' > second");
    ["first", "second"].into_iter().for_each(|name| site.put(name, name));
    for (out, options) in
        [("by-options", "$HA -D fs.defaultFS=hdfs://mycluster"), ("by-xml", "-conf $HDFS_SITE")]
    {
        // It has claimed its output and read the first file, and has yet to read the second.
        let paths = format!("/{0}/first - /{0}/second /{0}/{out}", site.dir);
        let mut job = site.started(&format!("{} {options} -D spillfold.threads=1 {paths}", named_outputs()));
        site.control("lose");
        let status = job.wait().unwrap();
        site.control("restore");
        assert!(status.success());
        let files = ["littlecase", "uppercase", "numbers", "others"]
            .map(|name| site.get(&format!("{out}/{name}-r-00000")));
        assert_eq!(files, ["apple\t2\n", "Berry\t1\n", "1\t1\n", "#\t1\n"]);
        assert_eq!(site.files(&format!("{out}/_")), [format!("{out}/_SUCCESS")]);
    }
    assert_eq!((site.files("."), site.litter()), (Vec::new(), String::new()));
}

#[test]
#[ignore = "needs tools/servers"]
fn a_job_that_is_configured_in_code_has_its_home_there() {
    let site = Site::new(Server::Hdfs);
    let job =
        Job::new(site.config()).input(spillfold::storage::file_uri(&site.path("river.txt"))).output("out");
    // What is set after the storage has been looked at still counts.
    assert!(job.storage().status(&site.path("river.txt")).is_ok());
    let job =
        job.set("fs.defaultFS", "hdfs://mycluster").set("dfs.user.home.dir.prefix", format!("/{}", site.dir));
    let count = job.set(spillfold::key::BUFFER_SIZE, 1).map(|_, out| {
        out.emit("lines", 1u64);
        Ok(())
    });
    assert!(count.run().unwrap().spill_runs > 0);
    let user = site.ok("printf %s ${HADOOP_USER_NAME:-$(id -un)}");
    assert_eq!(site.get(&format!("{user}/out/part-r-00000")), "lines\t1\n".repeat(4));
}

#[test]
#[ignore = "needs tools/servers"]
fn a_step_whose_answer_is_lost_with_its_name_node_is_taken_again() {
    let site = Site::new(Server::Hdfs);
    site.numbers("in", 800_000);
    site.ok("spillfold sort in -o sorted");
    // The look for other jobs' locks, the second block of the file, and the rename that publishes it.
    for (step, wanted) in [("getListing", 1), ("addBlock", 2), ("rename2", 1)] {
        // Requests hold the output's name, which must not pass for a step.
        let (out, mut seen, mut is_lost) = (step.to_uppercase(), 0, false);
        let sort = |relays| {
            site.run(&site.script(&format!("spillfold sort in -o $R/{out}{}", as_options(&cluster(relays)))))
        };
        let ended = relaying(name_nodes(), sort, |request| {
            if seen >= wanted && !std::mem::replace(&mut is_lost, true) {
                site.control("lose");
            }
            seen += usize::from(request.contains(step));
            if seen == wanted && !is_lost { Verdict::LoseAnswer } else { Verdict::Pass }
        });
        site.control("restore");
        assert_eq!((ended, is_lost), ((Some(0), String::new()), true), "{step}");
        site.ok(&format!("{} {} | cmp - sorted", site.curl(), site.url(&out)));
    }
    assert_eq!(site.files(""), ["ADDBLOCK", "GETLISTING", "RENAME2"]);
}

#[test]
#[ignore = "needs tools/servers"]
fn the_loss_of_both_name_nodes_fails_the_job_and_the_next_job_clears_up() {
    let site = Site::new(Server::Hdfs);
    let mut job = site.started("spillfold sort -o $R/out $HA -D dfs.client.failover.max.attempts=1 2> said");
    site.control("lose");
    site.control("lose");
    let status = job.wait().unwrap();
    site.control("restore");
    let said = site.ok("cat said");
    assert!(
        status.code() == Some(1) && said.contains(&format!("no answer from {}", name_nodes().join(" and "))),
        "{said}"
    );
    assert_eq!(site.files("out"), [""; 0]);
    site.ok("echo a | spillfold sort -o $R/out $HA");
    assert_eq!((site.files(""), site.litter()), (vec!["out".into()], String::new()));
}

#[test]
#[ignore = "needs tools/servers"]
fn a_fault_in_the_settings_is_named() {
    let site = Site::new(Server::Hdfs);
    site.put("river.txt", "in");
    site.fails(
        "spillfold sort $R/in -D dfs.nameservices=mycluster",
        1,
        "dfs.ha.namenodes.mycluster is not set",
    );
    site.fails(
        "spillfold sort $R/in $HA -D dfs.ha.namenodes.mycluster=nn1,nn3",
        1,
        "rpc-address.mycluster.nn3 is not set",
    );
    site.fails("spillfold sort hdfs:///in", 2, "hdfs://HOST:PORT/PATH");
    site.fails(
        "HADOOP_USER_NAME=guest spillfold sort $R/in -o $R/out $HA",
        1,
        "Permission denied: user=guest",
    );
    site.ok("spillfold sort $R/in $HA -D 'dfs.ha.namenodes.mycluster= nn1, nn2'");
}

#[test]
#[ignore = "needs tools/servers"]
fn the_lock_of_a_job_that_died_elsewhere_expires() {
    let site = Site::new(Server::Hdfs);
    let mut job = site.started("mkdir elsewhere; exec spillfold sort -o $R/out -T elsewhere $HA");
    job.kill().unwrap();
    job.wait().unwrap();
    site.fails("echo a | spillfold sort -o $R/out $HA", 1, "another job is writing");
    site.ok(&format!("{} -X POST {}", site.curl(), site.url(&site.files(".out.spillfold/lock-")[0])));
    site.ok("echo a | spillfold sort -o $R/out $HA");
    assert_eq!(site.files(""), ["out"]);
}
