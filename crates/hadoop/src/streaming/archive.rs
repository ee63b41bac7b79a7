//! Unpacking `-archives`: within limits, and never outside the archive's directory.
//!
//! Symbolic links may point anywhere, as those of a Python environment do, but nothing is ever
//! written through one, and no file is opened unless it is new.

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use spillfold_codec::Codec;
use spillfold_engine::{Cancel, Config};
use spillfold_error::{Error, Result, Size, TaskResult};
use tar::EntryType;

const SIZE_LIMIT: &str = "spillfold.streaming.archive.size.limit";
/// Without that property an archive may grow to this many times its size, and this much more.
const USUAL_GROWTH: u64 = 100;
const USUAL_ALLOWANCE: u64 = 64 << 20;
/// What a name takes of the limit, so that the number of files is bounded too.
const NAME_COST: u64 = 4 << 10;

/// Unpacks a zip, jar or tar file into the new directory `root`.
pub(super) fn unpack(archive: &Path, root: &Path, config: &Config, cancel: &Cancel) -> Result<()> {
    let file = File::open(archive).map_err(Error::io("read", archive))?;
    let len = file.metadata().map_err(Error::io("read", archive))?.len();
    let limit = config.get_or(SIZE_LIMIT, Size(len.saturating_mul(USUAL_GROWTH) + USUAL_ALLOWANCE))?;
    fs::create_dir(root).map_err(Error::io("create", root))?;
    let (mut tree, file) = (Tree { root, limit, used: 0, cancel }, BufReader::new(file));
    let name = archive.to_string_lossy().to_lowercase();
    let is_one_of = |ends: &[&str]| ends.iter().any(|end| name.ends_with(end));
    let outcome = match () {
        () if is_one_of(&[".zip", ".jar"]) => tree.add_zip(file),
        () if is_one_of(&[".tar"]) => tree.add_tar(file),
        () if is_one_of(&[".tar.gz", ".tgz"]) => {
            Codec::Gzip.buffered_decoder(file, 0).map_err(Into::into).and_then(|plain| tree.add_tar(plain))
        }
        () => Err(
            "an archive's name must end in .zip, .jar, .tar, .tar.gz or .tgz; ship other files with -files"
                .into(),
        ),
    };
    outcome.map_err(|cause| Error::from_task(cause, || format!("unpacking {}", archive.display())))
}

struct Tree<'a> {
    root: &'a Path,
    limit: Size,
    used: u64,
    cancel: &'a Cancel,
}

impl Tree<'_> {
    fn add_zip(&mut self, file: BufReader<File>) -> TaskResult {
        let mut zip = zip::ZipArchive::new(file)?;
        for index in 0..zip.len() {
            let mut entry = zip.by_index(index)?;
            let name = PathBuf::from(&*entry.name()?);
            if entry.is_dir() {
                self.directory(&name)?;
            } else {
                // As in Hadoop, a link in a zip file becomes a plain file.
                self.file(&name, entry.size(), entry.unix_mode().unwrap_or(0o644), &mut entry)?;
            }
        }
        Ok(())
    }

    fn add_tar(&mut self, plain: impl Read) -> TaskResult {
        // The reader holds an entry's long names in memory, so what it may read between entries is capped.
        let allowed = std::cell::Cell::new(LONGEST_TAR_HEADERS);
        let mut tar = tar::Archive::new(Capped { plain, allowed: &allowed });
        for entry in tar.entries()? {
            let mut entry = entry?;
            allowed.set(entry.size().saturating_add(LONGEST_TAR_HEADERS));
            let (name, link) =
                (entry.path()?.into_owned(), entry.link_name()?.unwrap_or_default().into_owned());
            match entry.header().entry_type() {
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    self.file(&name, entry.size(), entry.header().mode()?, &mut entry)?;
                }
                EntryType::Directory => _ = self.directory(&name)?,
                EntryType::Symlink => symlink(link, self.vacancy(&name)?)?,
                EntryType::Link => fs::hard_link(self.place(&link)?, self.vacancy(&name)?)?,
                EntryType::XGlobalHeader => {}
                _ => {
                    return Err(format!(
                        "{} is a device or a pipe; pack only files and links",
                        name.display()
                    )
                    .into());
                }
            }
            allowed.set(LONGEST_TAR_HEADERS);
        }
        // A compressed stream has its checksum at the very end.
        io::copy(&mut tar.into_inner(), &mut io::sink())?;
        Ok(())
    }

    fn charge(&mut self, bytes: u64) -> TaskResult {
        self.used = self.used.saturating_add(bytes);
        if self.cancel.is_cancelled() {
            return Err(Error::Cancelled.into());
        }
        if self.used > self.limit.0 {
            return Err(format!(
                "it unpacks to more than {}; if that is right, raise {SIZE_LIMIT}",
                self.limit
            )
            .into());
        }
        Ok(())
    }

    /// Makes the directory `name` and those above it, none of which may be a link.
    fn directory(&mut self, name: &Path) -> TaskResult<PathBuf> {
        let mut path = self.root.to_path_buf();
        for component in name.components().filter(|component| *component != Component::CurDir) {
            let Component::Normal(component) = component else { return Err(leads_outside(name).into()) };
            path.push(component);
            match path.symlink_metadata() {
                Ok(found) if found.is_dir() => {}
                Ok(_) => return Err(leads_outside(name).into()),
                Err(_) => self.charge(NAME_COST).and_then(|()| Ok(fs::create_dir(&path)?))?,
            }
        }
        self.charge(1).map(|()| path)
    }

    /// Where `name` is, in a directory that is known to be inside the root.
    fn place(&mut self, name: &Path) -> TaskResult<PathBuf> {
        let (parent, own) = name.parent().zip(name.file_name()).ok_or_else(|| leads_outside(name))?;
        self.charge(NAME_COST)?;
        Ok(self.directory(parent)?.join(own))
    }

    /// The place of `name` with nothing there: a later entry replaces an earlier one.
    fn vacancy(&mut self, name: &Path) -> TaskResult<PathBuf> {
        let path = self.place(name)?;
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(path),
        }
    }

    fn file(&mut self, name: &Path, len: u64, mode: u32, contents: &mut impl Read) -> TaskResult {
        self.charge(len)?;
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(mode & 0o555 | 0o400)
            .open(self.vacancy(name)?)?;
        if io::copy(&mut contents.take(len + 1), &mut file)? != len {
            return Err(format!(
                "{} is not of the size that the archive says; pack it again",
                name.display()
            )
            .into());
        }
        Ok(())
    }
}

fn leads_outside(name: &Path) -> String {
    format!(
        "{} could lead outside the archive's directory; pack it with plain relative names",
        name.display()
    )
}

const LONGEST_TAR_HEADERS: u64 = 1 << 20;

/// A reader that fails once it has given as many bytes as are `allowed`.
struct Capped<'a, R> {
    plain: R,
    allowed: &'a std::cell::Cell<u64>,
}

impl<R: Read> Read for Capped<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.plain.read(buffer)?;
        let too_long = || {
            io::Error::other(format!(
                "it has more than {} of headers or padding; pack it again",
                Size(LONGEST_TAR_HEADERS)
            ))
        };
        self.allowed.set(self.allowed.get().checked_sub(count as u64).ok_or_else(too_long)?);
        Ok(count)
    }
}
