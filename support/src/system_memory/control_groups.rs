//! The memory limit of the process's control groups on Linux, which containers, Slurm jobs and
//! systemd units set. The files are those of `cgroups(7)` and `proc(5)`, in versions 1 and 2.
//!
//! A group's limit binds all groups below it, and is often set above the process's own: on a Slurm
//! job and not its task, or on a slice and not its service.

use std::fs;
use std::path::{Component, Path};

/// The least limit of the process's own groups and their ancestors, in the file system at `root`.
pub(super) fn limit(root: &Path) -> Option<u64> {
    let groups = text(&root.join("proc/self/cgroup"))?;
    let mounts = text(&root.join("proc/self/mountinfo"))?;
    mounts.lines().filter_map(|mount| limit_in_mount(root, mount, &groups)).min()
}

/// A line of `mountinfo` reads `id parent device top place options… - type source options`.
fn limit_in_mount(root: &Path, mount: &str, groups: &str) -> Option<u64> {
    let (places, kind) = mount.split_once(" - ")?;
    let has_memory = |list: &str| list.split(',').any(|name| name == "memory");
    let is_unified = match kind.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => true,
        ["cgroup", _, options] if has_memory(options) => false,
        _ => return None,
    };
    let own = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        (if is_unified { controllers.is_empty() } else { has_memory(controllers) }).then_some(path)
    })?;

    // A container's mount shows only the groups under `top`, which may not include the process's.
    let mut places = places.split(' ').skip(3).map(unescaped);
    let (top, place) = (places.next()?, places.next()?);
    let own = Path::new(own).strip_prefix(top).ok()?;
    if own.components().any(|part| part == Component::ParentDir) {
        return None;
    }
    let place = root.join(place.trim_start_matches('/'));
    let limits = own.ancestors().filter_map(|group| match is_unified {
        // A group without a limit has the word `max`.
        true => number(&place.join(group).join("memory.max")),
        false => limit_in_version_1(&place.join(group), group == own),
    });
    limits.min()
}

fn limit_in_version_1(folder: &Path, is_own: bool) -> Option<u64> {
    if !is_own && number(&folder.join("memory.use_hierarchy")) == Some(0) {
        return None;
    }
    // This also covers the ancestors that a container cannot see.
    let statistics = text(&folder.join("memory.stat")).unwrap_or_default();
    let inherited = statistics
        .lines()
        .find_map(|line| line.strip_prefix("hierarchical_memory_limit ")?.parse().ok());
    number(&folder.join("memory.limit_in_bytes")).into_iter().chain(inherited).min()
}

/// `mountinfo` writes these four characters in octal.
fn unescaped(path: &str) -> String {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    escapes.iter().fold(path.into(), |path, (escape, plain)| path.replace(escape, plain))
}

fn text(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

fn number(path: &Path) -> Option<u64> {
    text(path)?.trim().parse().ok()
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    const UNIFIED: &str = "30 23 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
    const SEPARATE: &str = "33 25 0:28 / /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
        34 25 0:29 / /cg/memory rw shared:15 - cgroup cgroup rw,memory\n\
        35 25 0:30 / /cg/unified rw - cgroup2 cgroup2 rw\n";
    /// What version 1 shows for no limit.
    const UNLIMITED: &str = "9223372036854771712";

    fn limit_of(groups: &str, mounts: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        let own = [("proc/self/cgroup", groups), ("proc/self/mountinfo", mounts)];
        for (name, contents) in own.iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{}\n", contents.trim_end())).unwrap();
        }
        limit(root.path())
    }

    #[test]
    fn the_least_limit_on_the_way_to_the_root_counts() {
        let files = [
            ("cg/slurm/memory.max", "9000"),
            ("cg/slurm/job:7/memory.max", "4000"),
            ("cg/slurm/job:7/task/memory.max", "max"),
            ("cg/slurm/job:7/small/memory.max", "2000"),
            ("cg/slurm/job:8/memory.max", "1000"),
        ];
        assert_eq!(limit_of("0::/slurm/job:7/task", UNIFIED, &files), Some(4000));
        assert_eq!(limit_of("0::/slurm/job:7/small", UNIFIED, &files), Some(2000));
        assert_eq!(limit_of("0::/user", UNIFIED, &files), None);
    }

    #[test]
    fn version_1_has_a_tree_for_each_controller() {
        let groups = "5:cpu,cpuacct:/other\n4:memory:/job/step\n0::/";
        let mut files = vec![
            ("cg/memory/memory.limit_in_bytes", UNLIMITED),
            ("cg/memory/other/memory.limit_in_bytes", "1000"),
            ("cg/memory/job/memory.limit_in_bytes", "4000"),
            ("cg/memory/job/step/memory.limit_in_bytes", "8000"),
        ];
        assert_eq!(limit_of(groups, SEPARATE, &files), Some(4000));
        files.push(("cg/memory/job/memory.use_hierarchy", "0"));
        assert_eq!(limit_of(groups, SEPARATE, &files), Some(8000));
    }

    #[test]
    fn a_container_sees_only_its_own_part() {
        let files = [("cg/memory.max", "3000")];
        assert_eq!(limit_of("0::/", UNIFIED, &files), Some(3000));
        assert_eq!(limit_of("0::/../other", UNIFIED, &files), None);

        let mount = r"9 8 0:29 /pod\134x2d1 /my\040cg ro - cgroup cgroup rw,memory";
        let files = [
            ("my cg/memory.limit_in_bytes", UNLIMITED),
            ("my cg/memory.stat", "rss 10\nhierarchical_memory_limit 5000\ntotal_rss 10"),
        ];
        assert_eq!(limit_of(r"4:memory:/pod\x2d1/app", mount, &files), Some(5000));
        assert_eq!(limit_of("4:memory:/elsewhere", mount, &files), None);
    }

    #[test]
    fn a_system_without_control_groups_has_no_limit() {
        assert_eq!(limit(tempfile::tempdir().unwrap().path()), None);
        assert_eq!(limit_of("nonsense", "more - nonsense\n - cgroup2", &[]), None);
    }
}
