//! What the manual, `--help`, completions and hints show is what happens.

mod sandbox;

use sandbox::{Sandbox, repository};

#[test]
fn the_documented_commands_print_what_is_shown() {
    for page in ["README.md", "docs/guide.md"] {
        let (sandbox, text) = (Sandbox::new(), std::fs::read_to_string(repository().join(page)).unwrap());
        let blocks = text.split("```console").skip(1).map(|block| block.split("```").next().unwrap());
        let steps: Vec<&str> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
        assert!(!steps.is_empty(), "{page}");
        for step in steps {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            let command = command.replace("cargo run -q --release --", "spillfold").replace("datasets/", "");
            assert_eq!(sandbox.run(&command).1.trim_end(), shown.trim_end(), "{page}: {command}");
        }
    }
}

#[test]
fn a_slip_gets_a_message_with_the_way_out() {
    let sandbox = Sandbox::new();
    for (command, hint) in [
        ("sort orders.csv -k id:n", "Only :num and :desc"),
        ("count events.jsonl -k user.pln", "Check the path"),
        ("join orders.csv customers.csv -k customer", "--right-key"),
        ("sort orders.csv out.csv", "put -o before it"),
        ("sort orders.csv -k amount -n", "-k COL:num"),
        ("sort orders.csv --kye amount", "'--key'"),
        ("sort orders.csv --to csv -o sorted.csv.zip", "names an archive"),
        ("man > page.tar.gz.zip; spillfold words page.tar.gz.zip", "names an archive"),
        ("count -d , -k country < orders.csv", "give --header"),
        ("count --format csv -k Größe <(printf 'a,Gr\\xf6\\xdfe\\n1,2\\n')", "give --encoding"),
        ("group orders.csv -a 'count(distinct id)'", "distinct_count(COL)"),
        ("group -a 'max(1)' -d , <<< 2024-01-02", "top --by"),
        ("sort orders.csv --to jsnol", "jsonl"),
        ("sort orders.csv --report nowhere/page -o sorted; test -e sorted", "nowhere/page"),
    ] {
        let (status, message) = sandbox.run(&format!("spillfold {command}"));
        assert!(status != Some(0) && message.contains(hint), "{command}: {message}");
    }
}

#[test]
fn without_spark_the_error_says_how_to_get_it() {
    Sandbox::new().fails(
        "SPARK_HOME=$PWD spillfold sort orders.csv --engine spark --master local",
        2,
        "`pip install pyspark`",
    );
}

#[test]
fn each_commands_help_has_an_example_that_runs() {
    let sandbox = Sandbox::new();
    for command in ["words", "sort", "distinct", "count", "group", "top", "join", "split"] {
        let help = sandbox.output(&format!("spillfold {command} --help"));
        let example = help.split_once("Example:\n").unwrap().1.trim();
        assert!(example.starts_with(&format!("spillfold {command} ")));
        sandbox.output(example);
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
