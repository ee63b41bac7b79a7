//! `--report`, completions and the manual page. `.ci/report` opens a report in a browser.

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
    let (status, message) = Sandbox::new().run("spillfold sort orders.csv --report orders.csv");
    assert!(status == Some(2) && message.contains("--report would write over"), "{message}");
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

#[test]
fn bash_completes_commands_and_their_options() {
    let complete = |words: &str, last: &str| {
        Sandbox::new().output(&format!(
            "source <(spillfold completions bash); COMP_WORDS=(spillfold {words} {last}); \
             COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _spillfold spillfold {last} ''; echo ${{COMPREPLY[@]}}"
        ))
    };
    assert_eq!([complete("", "dis"), complete("distinct", "--keep-")], ["distinct\n", "--keep-order\n"]);
}

#[test]
fn the_manual_page_has_each_command_and_the_common_options() {
    let page = Sandbox::new().output("spillfold man -o page > /dev/null && cat page");
    assert!(
        [".TH spillfold 1", "SPILLFOLD JOIN", r"\-\-right\-key", r"\-\-memory", r"\-mapper", "EXIT STATUS"]
            .iter()
            .all(|text| page.contains(text))
    );
}
