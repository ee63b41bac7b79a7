//! A file system in memory that can fail any step, and that forgets what was not synced when the power is cut.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use spillfold::storage::{Kind, ReadFile, Rename, Status, Storage, TemporaryFile};

/// What goes wrong at one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The step fails, and does nothing.
    Error(ErrorKind),
    /// A write stores half of its bytes, and reports no space if it cannot report a count. Other steps work.
    ShortWrite,
    /// A read from a temporary file has one bit wrong. Other steps work.
    FlippedBit,
    /// This step and all later ones fail, until [`Disk::reboot`] or [`Disk::clear_fault`].
    PowerCut,
}

/// The file system. Relative paths start at its root.
#[derive(Default)]
pub struct Disk(Arc<Mutex<State>>);

type Inode = usize;
type Entry = (Inode, OsString);
/// What one atomic step did to names.
type Change = Vec<(Entry, Option<Inode>)>;

#[derive(Default)]
struct State {
    /// The contents of each inode after the root, now and as last synced. A directory has none.
    nodes: Vec<Option<[Vec<u8>; 2]>>,
    names: BTreeMap<Entry, Inode>,
    synced_names: BTreeMap<Entry, Inode>,
    unsynced: Vec<Change>,
    claims: BTreeSet<Inode>,
    steps: usize,
    fault: Option<(usize, Fault)>,
    only_plain_renames: bool,
    temporary_files: (usize, usize),
}

const ROOT: Inode = usize::MAX;

fn apply(names: &mut BTreeMap<Entry, Inode>, change: &Change) {
    for (entry, inode) in change {
        match inode {
            Some(inode) => names.insert(entry.clone(), *inode),
            None => names.remove(entry),
        };
    }
}

impl State {
    /// Counts a step, and returns its fault if that is not a plain failure.
    fn step(&mut self) -> io::Result<Option<Fault>> {
        self.steps += 1;
        match self.fault {
            Some((at, Fault::PowerCut)) if self.steps > at => Err(io::Error::other("the power is off")),
            Some((at, Fault::Error(kind))) if self.steps == at + 1 => Err(kind.into()),
            fault => Ok(fault.filter(|(at, _)| self.steps == at + 1).map(|(_, fault)| fault)),
        }
    }

    fn find(&self, path: &Path) -> io::Result<Inode> {
        let mut names = path.iter().filter(|name| !["/", "."].map(OsStr::new).contains(name));
        names.try_fold(ROOT, |dir, name| {
            self.names.get(&(dir, name.into())).copied().ok_or(ErrorKind::NotFound.into())
        })
    }

    fn entry(&self, path: &Path) -> io::Result<Entry> {
        Ok((self.find(path.parent().unwrap())?, path.file_name().unwrap().into()))
    }

    fn contents(&mut self, inode: Inode) -> Option<&mut [Vec<u8>; 2]> {
        self.nodes.get_mut(inode)?.as_mut()
    }

    fn children(&self, dir: Inode) -> Vec<(OsString, Inode)> {
        let inside = self.names.range((dir, OsString::new())..).take_while(|((parent, _), _)| *parent == dir);
        inside.map(|((_, name), inode)| (name.clone(), *inode)).collect()
    }

    fn change(&mut self, change: Change) {
        apply(&mut self.names, &change);
        self.unsynced.push(change);
    }

    fn create(&mut self, path: &Path, node: Option<[Vec<u8>; 2]>) -> io::Result<Inode> {
        let entry = self.entry(path)?;
        if self.names.contains_key(&entry) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.nodes.push(node);
        self.change(vec![(entry, Some(self.nodes.len() - 1))]);
        Ok(self.nodes.len() - 1)
    }

    /// Makes the chosen changes durable, with the earlier ones to the same names, which they rest on.
    fn persist(&mut self, mut chosen: impl FnMut(&Change) -> bool) {
        let (mut touched, mut kept, mut durable) = (BTreeSet::new(), Vec::new(), Vec::new());
        for change in std::mem::take(&mut self.unsynced).into_iter().rev() {
            if chosen(&change) || change.iter().any(|(entry, _)| touched.contains(entry)) {
                touched.extend(change.iter().map(|(entry, _)| entry.clone()));
                durable.push(change);
            } else {
                kept.insert(0, change);
            }
        }
        durable.iter().rev().for_each(|change| apply(&mut self.synced_names, change));
        self.unsynced = kept;
    }

    fn sync(&mut self, inode: Inode, deep: bool) {
        match self.contents(inode) {
            Some([now, synced]) => synced.clone_from(now),
            None => self.persist(|change| change.iter().any(|((dir, _), _)| *dir == inode)),
        }
        self.children(inode).into_iter().filter(|_| deep).for_each(|(_, child)| self.sync(child, true));
    }

    fn remove(&mut self, entry: Entry) -> io::Result<()> {
        let Some(&inode) = self.names.get(&entry) else { return Ok(()) };
        self.children(inode).into_iter().try_for_each(|(name, _)| self.remove((inode, name)))?;
        self.step()?;
        self.change(vec![(entry, None)]);
        Ok(())
    }

    fn status(&mut self, inode: Inode) -> Status {
        match self.contents(inode) {
            Some([now, _]) => Status { kind: Kind::File, len: now.len() as u64, version: inode as u64 },
            None => Status { kind: Kind::Directory, len: 0, version: 0 },
        }
    }
}

impl Disk {
    /// A disk with these files, all synced.
    pub fn with<P: AsRef<Path>, B: AsRef<[u8]>>(files: impl IntoIterator<Item = (P, B)>) -> Arc<Self> {
        let disk = Self::default();
        for (path, bytes) in files {
            let parents: Vec<&Path> =
                path.as_ref().ancestors().skip(1).filter(|dir| dir.file_name().is_some()).collect();
            parents.iter().rev().for_each(|dir| _ = disk.create_dir(dir));
            disk.append(path.as_ref()).unwrap().0.write_all(bytes.as_ref()).unwrap();
        }
        disk.sync_tree(Path::new("/")).unwrap();
        disk.state().steps = 0;
        Arc::new(disk)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Makes the step with this number, counted from now and from 0, go wrong.
    pub fn fail(&self, step: usize, fault: Fault) {
        let mut state = self.state();
        (state.steps, state.fault) = (0, Some((step, fault)));
    }

    /// Lets every later step work. Unlike [`Disk::reboot`], it loses nothing.
    pub fn clear_fault(&self) {
        self.state().fault = None;
    }

    /// How many steps have been taken since the disk was made or given its fault.
    pub fn steps(&self) -> usize {
        self.state().steps
    }

    /// Takes away the renames that many network file systems lack.
    pub fn allow_only_plain_renames(&self) {
        self.state().only_plain_renames = true;
    }

    /// How many temporary files have been made, and how many are still open.
    pub fn temporary_files(&self) -> (usize, usize) {
        self.state().temporary_files
    }

    /// Starts again without a fault. Unsynced bytes are lost, and each unsynced change of names survives with `luck`.
    pub fn reboot(&self, luck: f64, rng: &mut Rng) {
        let mut state = self.state();
        state.persist(|_| rng.f64() < luck);
        (state.names, state.unsynced, state.fault) = (state.synced_names.clone(), Vec::new(), None);
        state.nodes.iter_mut().flatten().for_each(|[now, synced]| now.clone_from(synced));
    }

    /// Every file below `path` by its path from there, or `None` if nothing is there. A file itself has the empty path.
    pub fn files(&self, path: &str) -> Option<BTreeMap<String, Vec<u8>>> {
        let mut state = self.state();
        let (mut open, mut files) =
            (vec![(PathBuf::new(), state.find(Path::new(path)).ok()?)], BTreeMap::new());
        while let Some((path, inode)) = open.pop() {
            open.extend(state.children(inode).into_iter().map(|(name, child)| (path.join(name), child)));
            files.extend(state.contents(inode).map(|[now, _]| (path.display().to_string(), now.clone())));
        }
        Some(files)
    }

    /// The text of a file.
    pub fn text(&self, path: &str) -> String {
        String::from_utf8_lossy(&self.files(path).unwrap_or_else(|| panic!("{path} is missing"))[""]).into()
    }

    /// The names in the root.
    pub fn top_names(&self) -> Vec<String> {
        self.state().children(ROOT).into_iter().map(|(name, _)| name.display().to_string()).collect()
    }

    fn handle(&self, inode: Inode, role: Role) -> Box<Handle> {
        Box::new(Handle { disk: Self(self.0.clone()), inode, role })
    }
}

impl Storage for Disk {
    fn status(&self, path: &Path) -> io::Result<Status> {
        let mut state = self.state();
        state.step()?;
        state.find(path).map(|inode| state.status(inode))
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(Path::new("/").join(path))
    }

    fn list(&self, dir: &Path, each: &mut dyn FnMut(&OsStr)) -> io::Result<()> {
        let mut state = self.state();
        state.step()?;
        state.children(state.find(dir)?).iter().rev().for_each(|(name, _)| each(name));
        Ok(())
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        self.state().step()?;
        let inode = self.state().find(path)?;
        Ok(self.handle(inode, Role::File))
    }

    fn is_near(&self, _: &Path) -> bool {
        true
    }

    fn open_stream(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        self.state().step()?;
        Ok(Box::new(io::Cursor::new(self.files(path.to_str().unwrap()).unwrap().remove("").unwrap())))
    }

    fn append(&self, path: &Path) -> io::Result<(Box<dyn Write + Send>, u64)> {
        let mut state = self.state();
        state.step()?;
        let inode = state.find(path).or_else(|_| state.create(path, Some(Default::default())))?;
        Ok((self.handle(inode, Role::File), state.status(inode).len))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.step()?;
        state.create(path, None).map(drop)
    }

    fn claim_dir(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let mut state = self.state();
        state.step()?;
        let inode = state.find(path).or_else(|_| state.create(path, None))?;
        if state.claims.insert(inode) {
            Ok(self.handle(inode, Role::Claim))
        } else {
            Err(ErrorKind::WouldBlock.into())
        }
    }

    fn copy_permissions(&self, _: &Path, _: &Path) -> io::Result<()> {
        self.state().step().map(drop)
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.step()?;
        state.find(path).map(|inode| state.sync(inode, false))
    }

    fn sync_tree(&self, dir: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.step()?;
        state.find(dir).map(|inode| state.sync(inode, true))
    }

    fn rename(&self, from: &Path, to: &Path, how: Rename) -> io::Result<()> {
        let mut state = self.state();
        state.step()?;
        let (moved, target) = (state.find(from)?, state.find(to).ok());
        let left_behind = match how {
            Rename::NoReplace | Rename::Exchange if state.only_plain_renames => {
                return Err(ErrorKind::Unsupported.into());
            }
            Rename::NoReplace if target.is_some() => return Err(ErrorKind::AlreadyExists.into()),
            Rename::Replace if target.is_some_and(|dir| !state.children(dir).is_empty()) => {
                return Err(ErrorKind::DirectoryNotEmpty.into());
            }
            Rename::Exchange => Some(target.ok_or(ErrorKind::NotFound)?),
            _ => None,
        };
        let change = vec![(state.entry(from)?, left_behind), (state.entry(to)?, Some(moved))];
        state.change(change);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        state.entry(path).map_or(Ok(()), |entry| state.remove(entry))
    }

    fn temporary(&self, _: &Path) -> io::Result<Box<dyn TemporaryFile>> {
        let mut state = self.state();
        state.step()?;
        state.nodes.push(Some(Default::default()));
        state.temporary_files = (state.temporary_files.0 + 1, state.temporary_files.1 + 1);
        Ok(self.handle(state.nodes.len() - 1, Role::Temporary))
    }

    fn edit(&self, path: &Path, len: u64) -> io::Result<Box<dyn TemporaryFile>> {
        let mut state = self.state();
        state.step()?;
        let inode = state.find(path).or_else(|_| state.create(path, Some(Default::default())))?;
        state.contents(inode).unwrap()[0].resize(len as usize, 0);
        Ok(self.handle(inode, Role::File))
    }

    fn free_space(&self, _: &Path) -> io::Result<u64> {
        Ok(u64::MAX)
    }
}

#[derive(PartialEq)]
enum Role {
    File,
    Temporary,
    Claim,
}

struct Handle {
    disk: Disk,
    inode: Inode,
    role: Role,
}

impl Handle {
    /// Returns how many bytes were stored.
    fn store(&self, bytes: &[u8], offset: Option<usize>) -> io::Result<usize> {
        let mut state = self.disk.state();
        let count =
            if state.step()? == Some(Fault::ShortWrite) { bytes.len().div_ceil(2) } else { bytes.len() };
        let [file, _] = state.contents(self.inode).unwrap();
        let offset = offset.unwrap_or(file.len());
        file.resize(file.len().max(offset + count), 0);
        file[offset..][..count].copy_from_slice(&bytes[..count]);
        Ok(count)
    }
}

impl Write for Handle {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.store(bytes, None)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.disk.state().step().map(drop)
    }
}

impl ReadFile for Handle {
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut state = self.disk.state();
        let (fault, mut rng) = (state.step()?, Rng::with_seed(state.steps as u64));
        state.contents(self.inode).unwrap()[0]
            .get(offset as usize..)
            .unwrap_or_default()
            .read_exact(buffer)?;
        if fault == Some(Fault::FlippedBit) && self.role == Role::Temporary && !buffer.is_empty() {
            // Half of the time near the end, where the lengths and the checksum are.
            let from = if rng.bool() { buffer.len().saturating_sub(12) } else { 0 };
            buffer[rng.usize(from..buffer.len())] ^= 1 << rng.u8(..8);
        }
        Ok(())
    }

    fn status(&self) -> io::Result<Status> {
        Ok(self.disk.state().status(self.inode))
    }
}

impl TemporaryFile for Handle {
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        if self.store(bytes, Some(offset as usize))? == bytes.len() {
            Ok(())
        } else {
            Err(ErrorKind::StorageFull.into())
        }
    }

    fn release(&self, range: Range<u64>) {
        self.disk.state().contents(self.inode).unwrap()[0][range.start as usize..range.end as usize].fill(0);
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        match self.role {
            Role::File => {}
            Role::Temporary => self.disk.state().temporary_files.1 -= 1,
            Role::Claim => _ = self.disk.state().claims.remove(&self.inode),
        }
    }
}
