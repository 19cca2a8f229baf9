//! Which processes descend from which, as `/proc` tells it.

use std::{collections::HashMap, fs, path::Path};

use rustix::process::{Pid, getpid};

/// A line of `/proc/PID/stat`.
pub(super) struct Stat {
    pub pid: Pid,
    pub zombie: bool,
    pub parent: i32,
    pub session: i32,
}

/// False without `/proc`, and where it shows another PID namespace, whose numbers mean other
/// processes here.
pub(super) fn is_visible() -> bool {
    let own = getpid().as_raw_nonzero().to_string();
    fs::read_link("/proc/self").is_ok_and(|target| target == Path::new(&own))
}

pub(super) fn stat(pid: Pid) -> Option<Stat> {
    let line = fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    let line = String::from_utf8_lossy(&line);
    // The program's name comes in brackets, and may hold anything.
    let mut fields = line.rsplit_once(')')?.1.split_whitespace();
    let zombie = fields.next()? == "Z";
    let parent = fields.next()?.parse().ok()?;
    let session = fields.nth(1)?.parse().ok()?;
    Some(Stat { pid, zombie, parent, session })
}

pub(super) fn all() -> impl Iterator<Item = Stat> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| stat(parse_pid(entry.file_name().to_str()?)?))
}

/// Looks children up. A process may be missed while it changes parents, so callers look again.
pub(super) enum ProcessTree {
    /// The kernel lists each thread's children.
    Listed,
    Scanned(HashMap<i32, Vec<Pid>>),
}

impl ProcessTree {
    pub fn new() -> Self {
        if Path::new("/proc/thread-self/children").exists() {
            return Self::Listed;
        }
        let mut by_parent: HashMap<i32, Vec<Pid>> = HashMap::new();
        all().for_each(|stat| by_parent.entry(stat.parent).or_default().push(stat.pid));
        Self::Scanned(by_parent)
    }

    pub fn children(&mut self, parent: Pid) -> Vec<Pid> {
        let parent = parent.as_raw_nonzero().get();
        match self {
            Self::Scanned(by_parent) => by_parent.remove(&parent).unwrap_or_default(),
            Self::Listed => {
                let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten();
                let lists = threads
                    .flatten()
                    .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
                lists.collect::<String>().split_whitespace().filter_map(parse_pid).collect()
            }
        }
    }

    /// Parents come before their children.
    pub fn descendants(&mut self, root: Pid) -> Vec<Pid> {
        let mut found = self.children(root);
        let mut next = 0;
        while let Some(&parent) = found.get(next) {
            found.extend(self.children(parent));
            next += 1;
        }
        found
    }
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}
