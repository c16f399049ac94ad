//! What a node in a container needs: an id from its place in a StatefulSet, and the container's memory limit.

use std::path::Path;

use loglane_cli::ORDINALS;
use loglane_lanes::StartError;
use loglane_records::NodeId;

const LEAST_BUDGET: u64 = 64 << 20;

/// The id to try next for a node with `--ordinal`, which `error` has turned away under another.
pub fn next_id(error: &StartError) -> Option<NodeId> {
    match error {
        StartError::RetiredId(id) => id.0.checked_add(ORDINALS).map(NodeId),
        StartError::OtherNode { found, expected, .. } => {
            (found > expected && found.0 % ORDINALS == expected.0 % ORDINALS).then_some(*found)
        }
        _ => None,
    }
}

/// Half of what this process's control group may use, if that is less than `default`. The page cache counts
/// against the limit too, and gets the other half.
pub fn memory_budget(default: usize) -> Option<u64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let half = memory_limit(&groups, Path::new("/sys/fs/cgroup"))? / 2;
    (half < default as u64).then_some(half.max(LEAST_BUDGET))
}

/// The lowest limit of the process's group and of those above it, in either version of cgroups. A container may
/// have its own group mounted as the root, and still be told the path on the host.
fn memory_limit(groups: &str, root: &Path) -> Option<u64> {
    let lowest = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group| std::fs::read_to_string(mount.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(limit).min()
    };
    groups.lines().filter_map(lowest).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(groups: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let file = root.path().join(name);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, text).unwrap();
        }
        memory_limit(groups, root.path())
    }

    #[test]
    fn the_lowest_limit_on_the_way_up_counts() {
        let files = [("a/memory.max", "500\n"), ("a/b/memory.max", "max\n"), ("a/b/c/memory.max", "700\n")];
        assert_eq!(limit("0::/a/b/c\n", &files), Some(500));
        assert_eq!(limit("0::/\n", &files), None);
        assert_eq!(limit("0::/\n", &[("memory.max", "300\n")]), Some(300));
    }

    #[test]
    fn a_container_finds_its_limit_although_it_is_told_the_hosts_path() {
        let groups = "5:cpu,cpuacct:/pods/x\n4:memory:/pods/x\n0::/\n";
        assert_eq!(limit(groups, &[("memory/memory.limit_in_bytes", "900\n")]), Some(900));
    }
}
