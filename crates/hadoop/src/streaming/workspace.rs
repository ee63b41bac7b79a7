//! The private directories in which commands run.
//!
//! ```text
//! spillfold-XXXXXX/
//!     shipped/NAME       a copy of each of -files, and each of -archives unpacked
//!     fetched/NAME       a remote archive, until it is unpacked
//!     tmp/               the commands' TMPDIR
//!     ROLE_ATTEMPT/      one attempt's current directory, with a link to everything shipped
//! ```

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use spillfold_engine::Job;
use spillfold_error::{Error, Result, USE_TEMPORARY_FILE};
use spillfold_storage::{Kind, Storage, Uri};
use tempfile::TempDir;

use super::archive;
use super::attempt_dirs::AttemptDirs;
use super::command::CommandLine;
use super::guardian::Guardian;
use crate::uri::{CACHE_ARCHIVES, CACHE_FILES, Cached, cached};

/// Any shipped file may be a program, and no task may change it under another.
const SHIPPED_MODE: u32 = 0o500;

/// The directory goes before its guardian, so that there is no moment at which a kill would leave it.
pub(super) struct Workspace {
    root: TempDir,
    _guardian: Guardian,
    /// What each name in `shipped` was made from.
    shipped: BTreeMap<String, PathBuf>,
}

/// Copies a file, or a directory with all that it holds.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if !from.metadata()?.is_dir() {
        fs::copy(from, to)?;
        return fs::set_permissions(to, Permissions::from_mode(SHIPPED_MODE));
    }
    if to.starts_with(from.canonicalize()?) {
        return Err(io::Error::other("it holds the temporary directory; choose another with --temp-dir"));
    }
    fs::create_dir(to)?;
    from.read_dir()?
        .try_for_each(|entry| entry.and_then(|entry| copy(&entry.path(), &to.join(entry.file_name()))))
}

/// As [`copy`], from a remote file system.
fn download(storage: &dyn Storage, from: &Path, to: &Path) -> io::Result<()> {
    if storage.status(from)?.kind != Kind::Directory {
        io::copy(&mut storage.open_stream(from)?, &mut fs::File::create_new(to)?)?;
        return fs::set_permissions(to, Permissions::from_mode(SHIPPED_MODE));
    }
    let mut names = Vec::new();
    storage.list(from, &mut |name| names.push(name.to_owned()))?;
    fs::create_dir(to)?;
    names.iter().try_for_each(|name| download(storage, &from.join(name), &to.join(name)))
}

fn is_remote(file: &Cached) -> bool {
    Uri::parse(&file.path).is_some()
}

/// Unpacks an archive into `to`. A remote one passes through the new directory `fetched`.
fn unpack(job: &Job<'_>, file: &Cached, fetched: &Path, to: &Path) -> Result<()> {
    if !is_remote(file) {
        return archive::unpack(&file.path, to, job.config(), job.cancel());
    }
    let copy = fetched.join(file.path.file_name().unwrap_or_default());
    let failure = || Error::io("ship", &file.path);
    fs::create_dir(fetched).and_then(|()| download(&**job.storage(), &file.path, &copy)).map_err(failure())?;
    archive::unpack(&copy, to, job.config(), job.cancel())?;
    fs::remove_dir_all(fetched).map_err(failure())
}

impl Workspace {
    /// Makes the workspace in `temp_dir`, with the files and archives that `job` names.
    pub fn new(job: &Job<'_>, temp_dir: &Path) -> Result<Self> {
        let mut workspace = Self::empty(temp_dir).map_err(Error::io(USE_TEMPORARY_FILE, temp_dir))?;
        let (storage, fetched) = (&**job.storage(), workspace.root.path().join("fetched"));
        for file in cached(job.config(), CACHE_FILES)? {
            let bring = |to: &Path| {
                if is_remote(&file) { download(storage, &file.path, to) } else { copy(&file.path, to) }
            };
            workspace.ship(&file, |to| bring(to).map_err(Error::io("ship", &file.path)))?;
        }
        for file in cached(job.config(), CACHE_ARCHIVES)? {
            workspace.ship(&file, |to| unpack(job, &file, &fetched, to))?;
        }
        Ok(workspace)
    }

    fn empty(temp_dir: &Path) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("spillfold-").permissions(Permissions::from_mode(0o700));
        let root = builder.tempdir_in(temp_dir.canonicalize()?)?;
        let workspace =
            Self { _guardian: Guardian::of_directory(root.path())?, root, shipped: BTreeMap::new() };
        [workspace.shipped_path(""), workspace.temp_dir()].iter().try_for_each(fs::create_dir)?;
        Ok(workspace)
    }

    pub fn temp_dir(&self) -> PathBuf {
        self.root.path().join("tmp")
    }

    pub fn shipped_path(&self, name: &str) -> PathBuf {
        self.root.path().join("shipped").join(name)
    }

    fn ship(&mut self, file: &Cached, make: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let original = if is_remote(file) { Ok(file.path.clone()) } else { file.path.canonicalize() };
        let original = original.map_err(Error::io("ship", &file.path))?;
        match self.shipped.insert(file.name.clone(), original.clone()) {
            None => make(&self.shipped_path(&file.name)),
            Some(first) if first == original => Ok(()),
            Some(first) => Err(Error::Usage(format!(
                "{} and {} would both be called {}; give one another name with #NAME",
                first.display(),
                original.display(),
                file.name
            ))),
        }
    }

    /// Makes `command` find the files that it names. A program that is shipped runs from its copy.
    /// Hadoop's local mode runs commands in the current directory, so files there need no `-files`.
    pub fn provide_for(&mut self, command: &mut CommandLine) -> Result<()> {
        let original = Path::new(&command.program).canonicalize().ok();
        if let Some((name, _)) =
            self.shipped.iter().find(|(_, path)| Some(*path) == original.as_ref() && path.is_file())
        {
            command.program = format!("./{name}");
        } else if let Some(original) = original.filter(|_| command.program.starts_with("../")) {
            command.program = original.display().to_string();
        }
        for (index, word) in [&command.program].into_iter().chain(&command.arguments).enumerate() {
            let path = Path::new(word.trim_start_matches("./"));
            let Some(Component::Normal(first)) = path.components().next().filter(|_| path.is_file()) else {
                continue;
            };
            let file = Cached { path: first.into(), name: first.display().to_string() };
            if self.shipped.contains_key(&file.name) {
                continue;
            }
            // Only a program that cannot run as it is needs a copy, and a script finds its modules beside the original.
            let needs_copy = index == 0
                && path == file.path
                && path.metadata().is_ok_and(|found| found.permissions().mode() & 0o100 == 0);
            let provide =
                |to: &Path| if needs_copy { copy(path, to) } else { symlink(file.path.canonicalize()?, to) };
            self.ship(&file, |to| provide(to).map_err(Error::io("ship", path)))?;
        }
        Ok(())
    }

    /// Makes the directories of an attempt, whose files for the result will go to `work_dir`.
    pub fn enter(&self, name: &str, work_dir: &Path) -> Result<AttemptDirs> {
        let dirs =
            AttemptDirs { current: self.root.path().join(name), output: work_dir.join(format!("_{name}")) };
        let link = |name: &String| symlink(self.shipped_path(name), dirs.current.join(name));
        let made = fs::create_dir(&dirs.current).and_then(|()| self.shipped.keys().try_for_each(link));
        made.map_err(Error::io(USE_TEMPORARY_FILE, self.root.path()))?;
        fs::create_dir(&dirs.output).map_err(Error::io("create", &dirs.output))?;
        Ok(dirs)
    }
}
