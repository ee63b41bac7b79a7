//! Shell completions and the manual page, made from the arguments' own help.

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::arguments::Arguments;

const SYNOPSIS: &str = r"\fBspillfold\fR \fICOMMAND\fR [\fIOPTIONS\fR] [\fIIN\fR]...";
const EXIT_STATUS: &str = "0 if the whole result is written, 1 for a failed job, and 2 for wrong usage.";

pub fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "spillfold", &mut script);
    script
}

/// One page, with a section for each command and its own options.
pub fn page() -> io::Result<Vec<u8>> {
    let (program, mut page) = (Arguments::command(), Vec::new());
    let whole = Man::new(program.clone());
    whole.render_title(&mut page)?;
    // A hyphen would change what an example does.
    writeln!(page, ".nr HY 0\n.nh")?;
    whole.render_name_section(&mut page)?;
    writeln!(page, ".SH SYNOPSIS\n{SYNOPSIS}")?;
    for command in program.get_subcommands() {
        let mut section = Vec::new();
        let own = Man::new(command.clone().disable_help_flag(true));
        own.render_description_section(&mut section)?;
        own.render_options_section(&mut section)?;
        own.render_extra_section(&mut section)?;
        writeln!(page, ".SH \"SPILLFOLD {}\"", command.get_name().to_uppercase())?;
        if command.get_name() == "streaming" {
            let lines =
                crate::streaming::HELP.lines().map(|line| format!("\\&{}\n", line.replace('-', "\\-")));
            writeln!(page, ".nf\n{}.fi", lines.collect::<String>())?;
            continue;
        }
        for line in String::from_utf8_lossy(&section).lines() {
            writeln!(page, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
        }
    }
    whole.render_options_section(&mut page)?;
    writeln!(page, ".SH \"EXIT STATUS\"\n{EXIT_STATUS}")?;
    Ok(page)
}
