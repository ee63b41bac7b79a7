//! S3's commit and its failures, seen request by request.

use std::path::Path;

use spillfold::Job;
use spillfold::storage::Rename;

use crate::relay::{Verdict, relaying};
use crate::site::{Server, Site, s3_address};

const SPLIT: &str = "spillfold split orders.csv -k country -o $R/out --overwrite";

/// Runs a script whose requests `judge` sees, and gives up on soon.
fn watched(site: &Site, script: &str, judge: impl FnMut(&str) -> Verdict) -> (Option<i32>, String) {
    let run = |[relay]: [String; 1]| {
        site.run(&site.script(&format!("AWS_ENDPOINT_URL=http://{relay} {script} -D fs.s3a.retry.limit=1")))
    };
    relaying([s3_address()], run, judge)
}

fn first_line(request: &str) -> &str {
    request.lines().next().unwrap_or_default()
}

fn completes(request: &str) -> bool {
    request.starts_with("POST") && first_line(request).contains("uploadId=")
}

fn cut_if(condition: bool) -> Verdict {
    if condition { Verdict::Cut } else { Verdict::Pass }
}

#[test]
#[ignore = "needs tools/servers"]
fn nothing_is_visible_until_all_is_uploaded_and_the_mark_comes_last() {
    let (site, mut completed) = (Site::new(Server::S3), 0);
    let ended = watched(&site, SPLIT, |request| {
        assert!(completed == 0 || !first_line(request).contains("partNumber"));
        if completes(request) {
            assert!(completed > 0 || site.files("out").is_empty() && site.open_uploads() == 4);
            assert!(!request.contains("_SUCCESS") || site.files("out").len() == 3);
            completed += 1;
        }
        Verdict::Pass
    });
    assert_eq!((ended, completed, site.files("").len()), ((Some(0), String::new()), 4, 4));
}

#[test]
#[ignore = "needs tools/servers"]
fn a_failed_upload_aborts_the_others_and_leaves_the_old_result() {
    let (site, mut aborted) = (Site::new(Server::S3), 0);
    site.ok("echo old | spillfold split --format csv --no-header -k 1 -o $R/out");
    let (status, printed) = watched(&site, SPLIT, |request| {
        aborted += usize::from(request.starts_with("DELETE") && request.contains("uploadId="));
        cut_if(request.contains("/out/FR") && request.contains("partNumber"))
    });
    assert!(status == Some(1) && printed.contains("cannot write s3://test/") && aborted > 0, "{printed}");
    assert_eq!(site.files(""), ["out/_SUCCESS", "out/old.csv"]);
    assert_eq!((site.open_uploads(), site.litter()), (0, String::new()));
}

#[test]
#[ignore = "needs tools/servers"]
fn a_commit_that_fails_half_way_is_taken_back() {
    let site = Site::new(Server::S3);
    let (status, _) =
        watched(&site, SPLIT, |request| cut_if(completes(request) && request.contains("_SUCCESS")));
    assert_eq!((status, site.files(""), site.open_uploads()), (Some(1), Vec::new(), 0));
}

#[test]
#[ignore = "needs tools/servers"]
fn a_server_that_goes_away_fails_the_job_and_the_next_job_clears_up() {
    let site = Site::new(Server::S3);
    site.numbers("in", 500_000);
    site.put("in", "in");
    let sort = "spillfold sort $R/in -o $R/out";
    for last_request in ["range: bytes=6", "partNumber=2"] {
        let (mut is_gone, mut is_back) = (false, false);
        // One relay for both jobs, since a job knows its predecessor's notes by the endpoint.
        let both = format!("bash -c 'R={}; ! {sort} \"$@\" && touch failed && {sort}' bash", site.uri);
        let (status, printed) = watched(&site, &both, |request| {
            if site.path("failed").exists() && !std::mem::replace(&mut is_back, true) {
                assert_eq!(site.files("out"), [""; 0]);
                assert_eq!(site.open_uploads(), usize::from(last_request.starts_with("part")));
            }
            is_gone |= request.contains(last_request);
            cut_if(is_gone && !is_back)
        });
        assert!(status == Some(0) && printed.contains("no answer from http://127.0.0.1:"), "{printed}");
        assert_eq!(
            (site.files(""), site.open_uploads(), site.litter()),
            (vec!["in".into(), "out".into()], 0, String::new())
        );
        site.ok(&format!("rm failed; {} -X DELETE {}", site.curl(), site.url("out")));
    }
}

#[test]
#[ignore = "needs tools/servers"]
fn splits_are_ranges_that_are_fetched_once_and_again_if_cut() {
    let (site, mut ranges) = (Site::new(Server::S3), Vec::new());
    site.numbers("in", 2_000_000);
    site.put("in", "in");
    let ended = watched(&site, "spillfold sort $R/in -o sorted -j 2 --memory 256M", |request| {
        let range = request.lines().find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-'));
        ranges.extend(
            range.map(|(first, last)| last.parse::<u64>().unwrap() + 1 - first.parse::<u64>().unwrap()),
        );
        cut_if(range.is_some() && ranges.len() == 20)
    });
    assert_eq!(ended, (Some(0), String::new()));
    site.ok("spillfold sort in | cmp - sorted");
    assert!(
        ranges.len() > 20 && (48_000_000..52_000_000).contains(&ranges.iter().sum::<u64>()),
        "{ranges:?}"
    );
}

#[test]
#[ignore = "needs tools/servers"]
fn a_fault_in_the_settings_is_named_without_any_credential() {
    let site = Site::new(Server::S3);
    site.put("river.txt", "in");
    assert_eq!(
        site.ok(&format!("spillfold sort s3a://test/{}/in", site.dir)),
        site.ok("spillfold sort river.txt")
    );
    for (script, status, expected) in [
        ("AWS_SECRET_ACCESS_KEY=made-up-wrong spillfold sort $R/in", 1, "refused these credentials"),
        (
            "AWS_ACCESS_KEY_ID=made-up-wrong spillfold sort river.txt -o $R/out",
            1,
            "refused these credentials",
        ),
        ("AWS_SESSION_TOKEN=$'made-up\\n' spillfold sort $R/in", 1, "copy it again"),
        ("AWS_ACCESS_KEY_ID= AWS_SECRET_ACCESS_KEY= spillfold sort $R/in", 1, "there are no credentials"),
        ("AWS_ENDPOINT_URL=http://made-up:x@127.0.0.1:1 spillfold sort $R/in", 1, "without credentials"),
        ("spillfold sort s3://made-up:made-up/more@test/in", 2, "credentials cannot stand in a URI"),
        ("spillfold sort river.txt -o s3://made-up:made-up@test/out", 2, "credentials cannot stand in a URI"),
        ("spillfold streaming -fs s3://made-up:made-up@test -input a -output b", 3, "fs.defaultFS"),
        ("spillfold sort $R/in -D fs.s3a.encryption.algorithm=SSE-KMS", 1, "is not honoured"),
        ("spillfold sort s3://absent/in", 1, "has no bucket absent"),
        ("spillfold sort river.txt -o s3://test", 1, "name a path below it"),
        ("spillfold sort river.txt --stats $R/stats", 2, "name a local path"),
    ] {
        assert!(!site.fails(script, status, expected).contains("made-up"), "{script}");
    }
}

#[test]
#[ignore = "needs tools/servers"]
fn https_needs_a_certificate_that_is_trusted() {
    let site = Site::new(Server::S3);
    let sort = "AWS_ENDPOINT_URL=$S3_SECURE_URL spillfold sort river.txt -o $R/out -D fs.s3a.retry.limit=0";
    site.fails(sort, 1, "certificate");
    site.ok(&format!("SSL_CERT_FILE=$S3_CERTIFICATE {sort}"));
    assert_eq!(site.get("out"), site.ok("spillfold sort river.txt"));
}

#[test]
#[ignore = "needs tools/servers"]
fn a_large_file_is_adopted_in_parts_without_being_read() {
    let (site, mut copies) = (Site::new(Server::S3), 0);
    site.ok("echo start > large; truncate -s 257M large; echo end >> large");
    site.put("large", "large");
    let adopt = |[relay]: [String; 1]| {
        let job = Job::new(site.config()).set("fs.s3a.endpoint", format!("http://{relay}"));
        let (storage, top) = (job.storage().clone(), Path::new(&site.uri));
        let job = job.input(site.path("river.txt")).output(top.join("out")).before_commit(|| {
            let moved =
                storage.rename(&top.join("large"), &top.join(".out.spillfold/new/large"), Rename::Replace);
            moved.map_err(spillfold::Error::io("adopt", top))
        });
        job.map_identity().run().unwrap();
    };
    relaying([s3_address()], adopt, |request| {
        assert!(!request.starts_with("GET") || first_line(request).contains("list-type"), "{request}");
        copies += usize::from(request.contains("x-amz-copy-source-range: "));
        Verdict::Pass
    });
    assert_eq!((copies, site.files("large").len()), (2, 0));
    site.ok(&format!("{} {} | cmp - large", site.curl(), site.url("out/large")));
}
