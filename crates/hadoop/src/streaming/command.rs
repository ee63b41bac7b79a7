//! A command as Hadoop reads it: words, with no shell.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use spillfold_error::{Error, Result};

/// A program and its arguments.
#[derive(Clone, Debug)]
pub(super) struct CommandLine {
    /// As the user wrote it.
    pub text: String,
    pub program: String,
    pub arguments: Vec<String>,
}

impl CommandLine {
    /// Cuts `text` at spaces outside quotes. Every quote that opens or closes also ends a word,
    /// empty words vanish, and a backslash is an ordinary character.
    pub fn new(option: &str, text: &str) -> Result<Self> {
        let mut open = None;
        let ends_word = |character| match (open, character) {
            (None, ' ') => true,
            (None, '\'' | '"') => {
                open = Some(character);
                true
            }
            _ => open.take_if(|quote| *quote == character).is_some(),
        };
        let mut words = text.split(ends_word).filter(|word| !word.is_empty()).map(String::from);
        let program = words.next().ok_or_else(|| Error::Usage(format!("{option} names no command")))?;
        Ok(Self { text: text.into(), program, arguments: words.collect() })
    }

    /// The files that say what the command does: its program if that is a script or a path names it, and an interpreter's
    /// script. Later arguments may be files that it writes.
    pub fn own_files(&self) -> Vec<PathBuf> {
        let file = |word: &String| Some(PathBuf::from(word)).filter(|path| path.is_file());
        let is_script = |program: &PathBuf| {
            let mut start = [0; 4];
            File::open(program).and_then(|mut file| file.read_exact(&mut start)).is_err()
                || start != *b"\x7fELF"
        };
        let on_path = || self.find(".".as_ref(), &std::env::var_os("PATH")?).ok().filter(is_script);
        let program = file(&self.program).or_else(on_path);
        let script =
            self.arguments.iter().find_map(file).filter(|_| !program.as_ref().is_some_and(is_script));
        program.into_iter().chain(script).collect()
    }

    /// Looks for the program in the task's directory, and then on the task's `PATH`.
    pub fn find(&self, dir: &Path, search_path: &OsStr) -> Result<PathBuf, String> {
        let program = &self.program;
        let searched = std::env::split_paths(search_path).filter(|_| !program.contains('/'));
        let is_executable = |path: &PathBuf| {
            path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
        };
        let mut places =
            [PathBuf::new()].into_iter().chain(searched).map(|place| dir.join(place).join(program));
        places.find(is_executable).ok_or_else(|| {
            let class = program.rsplit_once('.').filter(|(_, name)| name.starts_with(char::is_uppercase));
            match class {
                _ if dir.join(program).is_file() => {
                    format!("cannot start: {program} is not executable; run chmod +x on it")
                }
                Some(_) => {
                    format!("cannot start: {program} is no program, and spillfold cannot run a Java class")
                }
                None => format!(
                    "cannot start: {program} is not in the task's directory or on PATH; ship it with -files"
                ),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::CommandLine;

    #[test]
    fn quotes_end_words_and_nothing_else_is_special() {
        let command =
            CommandLine::new("-mapper", "awk  -F'x' \"{print 'a  b'}\" '' a\\ b\tc | $X 'open end").unwrap();
        assert_eq!(command.program, "awk");
        assert_eq!(command.arguments, ["-F", "x", "{print 'a  b'}", "a\\", "b\tc", "|", "$X", "open end"]);
        assert!(CommandLine::new("-mapper", " '' ").is_err());
    }
}
