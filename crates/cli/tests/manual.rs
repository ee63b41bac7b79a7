//! What the manual and `--help` show is what happens.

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
fn each_commands_help_has_an_example_that_runs() {
    let sandbox = Sandbox::new();
    for command in ["words", "sort", "distinct", "count", "group", "top", "join", "split"] {
        let help = sandbox.output(&format!("spillfold {command} --help"));
        let example = help.split_once("Example:\n").unwrap().1.trim();
        assert!(example.starts_with(&format!("spillfold {command} ")));
        sandbox.output(example);
    }
}
