//! The host's memory and disk, as this process may use them. Only Linux tells its memory.

use serde::Serialize;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Memory {
    pub free_bytes: u64,
    /// The tightest limit.
    pub limited_by: &'static str,
}

/// The number after `label` in a file of labelled lines, or the file's only number.
fn number(path: &Path, label: &str) -> Option<u64> {
    let text = std::fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

pub fn memory() -> Option<Memory> {
    memory_under(Path::new("/"))
}

/// This process's largest resident size so far.
pub fn peak_bytes() -> Option<u64> {
    Some(1024 * number(Path::new("/proc/self/status"), "VmHWM:")?)
}

pub fn processor() -> Option<String> {
    let text = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    Some(text.lines().find_map(|line| line.strip_prefix("model name"))?.split_once(':')?.1.trim().into())
}

fn memory_under(root: &Path) -> Option<Memory> {
    let kibibytes = |file, label| Some(1024 * number(&root.join(file), label)?);
    let left_of = |limit, used| {
        Some(number(&root.join("proc/self/limits"), limit)?.saturating_sub(kibibytes("proc/self/status", used)?))
    };
    let limits = [
        (kibibytes("proc/meminfo", "MemAvailable:"), "the machine"),
        (cgroup_room(root), "the container or job (cgroup)"),
        (left_of("Max address space", "VmSize:"), "ulimit -v"),
        (left_of("Max data size", "VmData:"), "ulimit -d"),
    ];
    limits
        .into_iter()
        .filter_map(|(free, limited_by)| Some(Memory { free_bytes: free?, limited_by }))
        .min_by_key(|memory| memory.free_bytes)
}

/// A limit can stand on this process's group or on any above it. The file cache doesn't count: it gives way.
fn cgroup_room(root: &Path) -> Option<u64> {
    let groups = std::fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let room = |line: &str| {
        let (controller, path) = line.split_once(':')?.1.split_once(':')?;
        let (limit, used) = match controller {
            "" => ("memory.max", "anon "),
            "memory" => ("memory.limit_in_bytes", "total_rss "),
            _ => return None,
        };
        let groups = Path::new(path.trim_start_matches('/'))
            .ancestors()
            .map(|group| root.join("sys/fs/cgroup").join(controller).join(group));
        groups
            .filter_map(|group| {
                Some(
                    number(&group.join(limit), "")?
                        .saturating_sub(number(&group.join("memory.stat"), used).unwrap_or(0)),
                )
            })
            .min()
    };
    groups.lines().filter_map(room).min()
}

/// The free bytes where `path` is, or would be.
#[cfg(unix)]
pub fn disk(path: &Path) -> Option<u64> {
    let stats = std::path::absolute(path).ok()?.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok())?;
    Some(stats.f_bavail * stats.f_frsize)
}

#[cfg(not(unix))]
pub fn disk(_: &Path) -> Option<u64> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_of_any_enclosing_cgroup_counts() {
        let root = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| surefoot_core::files::write(&root.path().join(name), text).unwrap();
        let free = || memory_under(root.path()).unwrap().free_bytes;
        write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:   8000 kB\n");
        write("proc/self/cgroup", "0::/slurm/job\n");
        write("sys/fs/cgroup/slurm/job/memory.max", "max\n");
        assert_eq!(free(), 8_192_000);
        write("sys/fs/cgroup/slurm/memory.max", "5000\n");
        write("sys/fs/cgroup/slurm/memory.stat", "anon 1000\nfile 3900\n");
        assert_eq!(free(), 4000);
        write("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/unseen\n");
        write("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n");
        assert_eq!(free(), 700);
    }
}
