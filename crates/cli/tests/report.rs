//! What `--report` writes. `.ci/report` opens a report in a browser.

mod sandbox;

use sandbox::Sandbox;

#[test]
fn every_command_reports_its_heaviest_key_as_text() {
    let sandbox = Sandbox::new();
    sandbox.output(r#"(echo k,n; seq 1000 | awk '{print ($1 % 5 ? "<b>&" : "k" $1) ",1.50"}') > in.csv; cut -d, -f1 in.csv > in"#);
    for (command, key) in [
        ("words in", ""),
        ("sort in.csv -k k:desc,n:num", ", 1.5"),
        ("distinct in.csv --keep-order", ", 1.50"),
        ("count in.csv -k k --top 1", ""),
        ("group in.csv -k k -a 'sum(n)'", ""),
        ("top in.csv -k k --by n -n 900", ""),
        ("join in.csv in.csv -k k --semi", ""),
        ("split in.csv -k k -o parts", ""),
        ("streaming -input in -output streamed -mapper cat", ""),
    ] {
        let page = sandbox.output(&format!("spillfold {command} -q --report page > /dev/null && cat page"));
        assert!(page.contains(&format!("<td class=key>&#60;b&#62;&#38;{key}<td>")), "{command}: {page}");
        assert!(
            page.contains("One key holds 80% of the records.") && !page.contains("<b>"),
            "{command}: {page}"
        );
    }
}

#[test]
fn a_report_replaces_no_input() {
    Sandbox::new().fails("spillfold sort orders.csv --report orders.csv", 2, "--report would write over");
}

#[test]
fn a_report_holds_no_credential() {
    let sandbox = Sandbox::new();
    let credentials = "-D fs.s3a.access.key=hunter2 -Dfs.s3a.bucket.b.secret.key=hunter2 \
                       -D 'quote=${fs.s3a.access.key}'";
    for command in ["sort orders.csv", "streaming -input river.txt -output out -mapper env"] {
        let shown = sandbox.output(&format!(
            "spillfold {command} {credentials} --report page --stats stats && cat page stats"
        ));
        assert!(shown.contains("<h1>spillfold ") && !shown.contains("hunter2"), "{command}: {shown}");
    }
}
