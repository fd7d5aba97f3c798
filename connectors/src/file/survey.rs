//! Pairs the files that exist with the entries of those that were read.
//!
//! A file is an entry's if it begins with what the entry consumed. Each entry takes at most one
//! file, so two files side by side are two inputs however alike. Inodes and paths only decide
//! which pairs are tried first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::hash::Hash;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::entry::{Entry, Whereabouts};
use super::listing::{Found, or_here};
use crate::Error;
use crate::format::Charset;
use crate::input::{HEAD_BYTES, head_hashes};

/// How long a rotation may pause between copying a file and removing or truncating the original.
pub const ROTATION_TIME: Duration = Duration::from_secs(2);
/// An editor's copy of the old content does not turn an edit into a rotation.
const BACKUP_SUFFIXES: [&str; 3] = ["~", ".bak", ".orig"];

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Read,
    Follow,
    Replay,
}

pub struct Pair {
    pub found: Found,
    /// There may be something after the consumed part.
    pub has_more: bool,
}

pub struct Survey<'a> {
    entries: &'a BTreeMap<u64, Entry>,
    charset: Charset,
    purpose: Purpose,
    pub pairs: BTreeMap<u64, Pair>,
    /// The listed files that are no entry's, in the order of the listing.
    pub unpaired: Vec<Found>,
}

impl<'a> Survey<'a> {
    pub fn run(
        entries: &'a BTreeMap<u64, Entry>,
        listed: Vec<Found>,
        charset: Charset,
        purpose: Purpose,
    ) -> Result<Self, Error> {
        let mut survey = Self { entries, charset, purpose, pairs: BTreeMap::new(), unpaired: listed };
        survey.pair_unchanged();
        if survey.sought().next().is_some() || !survey.unpaired.is_empty() {
            // A file that is still in its old place, though unlisted, must claim its entry before a copy can.
            survey.add_unlisted(survey.sought().map(|entry| entry.path.clone().into()).collect());
            survey.pair_unchanged();
            survey.pair_by_content()?;
            if survey.add_unlisted(survey.neighbours()) {
                survey.pair_by_content()?;
            }
        }
        survey.unpaired.retain(|found| found.is_listed);
        Ok(survey)
    }

    /// The entries that have consumed something and have no file yet.
    fn free(&self) -> impl Iterator<Item = (u64, &'a Entry)> {
        let is_free = |(id, entry): &(&u64, &Entry)| entry.consumed.has_records() && !self.pairs.contains_key(id);
        self.entries.iter().filter(is_free).map(|(id, entry)| (*id, entry))
    }

    /// The free entries that are worth a search outside the listing.
    fn sought(&self) -> impl Iterator<Item = &'a Entry> {
        let entries = self.free().map(|(_, entry)| entry);
        entries.filter(|entry| entry.whereabouts != Whereabouts::Lost || self.purpose == Purpose::Replay)
    }

    /// Says whether any of the paths was a file not yet seen.
    fn add_unlisted(&mut self, paths: Vec<PathBuf>) -> bool {
        if paths.is_empty() {
            return false;
        }
        let known = self.pairs.values().map(|pair| &pair.found).chain(&self.unpaired);
        // By inode, because one file can be reached by differently spelt paths.
        let mut seen: HashSet<_> = known.map(|found| (found.stamp.inode, found.stamp.size)).collect();
        let count = self.unpaired.len();
        let files = paths.into_iter().filter_map(Found::unlisted);
        self.unpaired.extend(files.filter(|found| seen.insert((found.stamp.inode, found.stamp.size))));
        self.unpaired.len() > count
    }

    /// What a missing file may have been rotated to: in its folder, with its inode or a name that begins like its own.
    fn neighbours(&self) -> Vec<PathBuf> {
        let mut folders: BTreeMap<&Path, (HashSet<u64>, HashSet<&[u8]>)> = BTreeMap::new();
        for entry in self.sought() {
            let path = Path::new(&entry.path);
            let (inodes, stems) = folders.entry(path.parent().unwrap_or(path)).or_default();
            inodes.insert(entry.inode);
            stems.extend(path.file_prefix().map(OsStr::as_bytes));
        }
        let mut paths = Vec::new();
        for (folder, (inodes, stems)) in folders {
            for child in std::fs::read_dir(or_here(folder)).into_iter().flatten().flatten() {
                let os_name = child.file_name();
                let name = os_name.as_bytes();
                let is_related =
                    inodes.contains(&child.ino()) || (1..=name.len()).any(|end| stems.contains(&name[..end]));
                if is_related && !BACKUP_SUFFIXES.iter().any(|suffix| name.ends_with(suffix.as_bytes())) {
                    paths.push(folder.join(os_name));
                }
            }
        }
        paths
    }

    fn pair_unchanged(&mut self) {
        let mut by_inode: HashMap<u64, Vec<(u64, &Entry)>> = HashMap::new();
        for (id, entry) in self.entries.iter().filter(|(id, _)| !self.pairs.contains_key(id)) {
            by_inode.entry(entry.inode).or_default().push((*id, entry));
        }
        for found in std::mem::take(&mut self.unpaired) {
            let mut candidates = by_inode.get(&found.stamp.inode).into_iter().flatten();
            match candidates.find(|(id, entry)| entry.stamp == Some(found.stamp) && !self.pairs.contains_key(id)) {
                Some((id, entry)) => {
                    let has_more = entry.is_held_back && self.purpose != Purpose::Follow;
                    self.pairs.insert(*id, Pair { found, has_more });
                }
                None => self.unpaired.push(found),
            }
        }
    }

    fn pair_by_content(&mut self) -> Result<(), Error> {
        let charset = self.charset;
        self.pair_by(|entry| entry.inode, |found| Ok(vec![found.stamp.inode]))?;
        self.pair_by(|entry| entry.path.clone(), |found| Ok(vec![found.path.clone()]))?;
        self.pair_by(|entry| entry.consumed.head, |found| heads(found, charset))
    }

    /// Tries each file with the free entries that share one of its keys, the furthest read first.
    fn pair_by<K: Hash + Eq>(
        &mut self,
        entry_key: impl Fn(&Entry) -> K,
        file_keys: impl Fn(&Found) -> Result<Vec<K>, Error>,
    ) -> Result<(), Error> {
        let mut by_key: HashMap<K, Vec<(u64, &Entry)>> = HashMap::new();
        self.free().for_each(|(id, entry)| by_key.entry(entry_key(entry)).or_default().push((id, entry)));
        if by_key.is_empty() {
            return Ok(());
        }
        by_key.values_mut().for_each(|entries| entries.sort_by_key(|(_, entry)| Reverse(entry.consumed.len)));
        'files: for found in std::mem::take(&mut self.unpaired) {
            for &(id, entry) in file_keys(&found)?.iter().filter_map(|key| by_key.get(key)).flatten() {
                if !self.pairs.contains_key(&id)
                    && let Some(has_more) = self.continues(&found, entry)?
                {
                    self.pairs.insert(id, Pair { found, has_more });
                    continue 'files;
                }
            }
            self.unpaired.push(found);
        }
        Ok(())
    }

    /// If the file begins with what the entry consumed, whether there is more.
    fn continues(&self, found: &Found, entry: &Entry) -> Result<Option<bool>, Error> {
        let outcome = found.read(self.charset, |mut content| match entry.consumed.verify(&mut content)? {
            // A stream that is cut short here has more, for the reader to wait for or complain of.
            Some(_) => Ok(Some(!content.append(1, &mut Vec::new()).unwrap_or(false))),
            None => Ok(None),
        });
        Ok(outcome?.flatten())
    }

    /// Fails if a file that seems new is in the place of one that has gone, and is much like it.
    pub fn check_for_edits(&self) -> Result<(), Error> {
        let by_path: HashMap<_, _> = self.sought().map(|entry| (&entry.path, entry)).collect();
        let by_inode: HashMap<_, _> = self.sought().map(|entry| (entry.inode, entry)).collect();
        for found in &self.unpaired {
            let Some(entry) = by_path.get(&found.path).or(by_inode.get(&found.stamp.inode)) else { continue };
            let may_be_growing = self.purpose == Purpose::Follow;
            if found.read(self.charset, |mut content| entry.consumed.resembles(&mut content, may_be_growing))?
                == Some(true)
            {
                return Err(Error::Edited(found.label()));
            }
        }
        Ok(())
    }

    /// Leaves for a later survey the files that look like a rotation caught halfway: fresh, named after
    /// a known file, and beginning like it.
    pub fn postpone_copies(&mut self) -> Result<(), Error> {
        if self.unpaired.is_empty() {
            return Ok(());
        }
        let originals: HashMap<_, _> =
            self.pairs.iter().map(|(id, pair)| (pair.found.path.as_bytes(), (id, &pair.found))).collect();
        for found in std::mem::take(&mut self.unpaired) {
            let path = found.path.as_bytes();
            let is_copy = match (1..path.len()).rev().find_map(|end| originals.get(&path[..end])) {
                Some((id, original))
                    if found.age < ROTATION_TIME && found.stamp.size <= original.stamp.size.max(HEAD_BYTES as u64) =>
                {
                    heads(&found, self.charset)?.contains(&self.entries[id].consumed.head)
                }
                _ => false,
            };
            if !is_copy {
                self.unpaired.push(found);
            }
        }
        Ok(())
    }
}

fn heads(found: &Found, charset: Charset) -> Result<Vec<u64>, Error> {
    let start = found.read(charset, |mut content| content.take(HEAD_BYTES))?;
    Ok(head_hashes(&start.unwrap_or_default()).collect())
}
