//! Which Slurm job or Kubernetes pod a process belongs to.

use std::path::Path;

use model::monitor::top::JobKind;

use crate::files::{names_in, read, read_bytes};

/// `root` holds `proc` and `var`. Anyone may read a process's control groups, but only its owner
/// and root its environment, so that is the second choice.
pub fn job_of(root: &Path, pid: u32) -> Option<(JobKind, String)> {
    let folder = root.join(format!("proc/{pid}"));
    let groups = read(folder.join("cgroup")).unwrap_or_default();
    let from_environment = || {
        let environment = read_bytes(&folder.join("environ"))?;
        let mut variables = environment.split(|&byte| byte == 0);
        let id = variables.find_map(|it| it.strip_prefix(b"SLURM_JOB_ID="))?;
        str::from_utf8(id).ok()?.parse().ok()
    };
    let slurm = slurm_job(&groups).or_else(from_environment);
    slurm.map(|id| (JobKind::Slurm, id.to_string())).or_else(|| {
        let id = pod_id(&groups)?;
        // The kubelet keeps a folder named NAMESPACE_NAME_ID for each pod's logs.
        let name = |folder: &String| {
            Some(folder.strip_suffix(&id)?.strip_suffix('_')?.replacen('_', "/", 1))
        };
        Some((
            JobKind::Pod,
            names_in(root.join("var/log/pods")).iter().find_map(name).unwrap_or(id),
        ))
    })
}

/// As in `/slurm/uid_1000/job_42/step_0`, or `/system.slice/slurmstepd.scope/job_42/step_0`.
fn slurm_job(groups: &str) -> Option<u32> {
    let paths = groups.lines().filter(|line| line.contains("slurm"));
    paths.flat_map(|line| line.split('/')).find_map(|part| part.strip_prefix("job_")?.parse().ok())
}

/// As in `/kubepods/burstable/podID`, or under systemd `kubepods-burstable-podID.slice`, where the
/// id's dashes are underscores.
fn pod_id(groups: &str) -> Option<String> {
    let is_id = |it: &&str| {
        (32..=36).contains(&it.len())
            && it.chars().all(|c| c.is_ascii_hexdigit() || "-_".contains(c))
    };
    let ids = groups.split(['/', '\n', '.', ':']).filter_map(|part| part.rsplit_once("pod"));
    ids.map(|(_, id)| id).find(is_id).map(|id| id.replace('_', "-"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::test_tree::write;

    const ID: &str = "0f4c2a9e-7b31-4d55-a6c8-93e1d2b7f0aa";

    fn job(groups: &str, environment: &str) -> Option<(JobKind, String)> {
        let root = tempfile::tempdir().unwrap();
        write(root.path(), "proc/7/cgroup", groups);
        write(root.path(), "proc/7/environ", environment);
        write(root.path(), &format!("var/log/pods/team_train-0_{ID}/main"), "");
        job_of(root.path(), 7)
    }

    #[test]
    fn slurm_jobs_in_both_versions_of_control_groups_and_in_none() {
        let expected = Some((JobKind::Slurm, "42".to_owned()));
        assert_eq!(
            job("7:pids:/system.slice\n4:freezer:/slurm/uid_9/job_42/step_0\n", ""),
            expected
        );
        assert_eq!(
            job("0::/system.slice/slurmstepd.scope/job_42/step_0/user/task_1", ""),
            expected
        );
        assert_eq!(job("0::/", "OLD_SLURM_JOB_ID=1\0SLURM_JOB_ID=42\0"), expected);
        assert_eq!(job("0::/user.slice/job_42", "SLURM_JOB_ID=\x1b[2J\0"), None);
    }

    #[test]
    fn a_pod_has_its_name_if_the_kubelets_logs_give_it_and_else_its_id() {
        let named = Some((JobKind::Pod, "team/train-0".to_owned()));
        assert_eq!(job(&format!("3:cpu:/kubepods/burstable/pod{ID}/1a2b"), ""), named);
        let slice = format!("kubepods-besteffort-pod{}.slice", ID.replace('-', "_"));
        assert_eq!(job(&format!("0::/kubepods.slice/{slice}/cri-containerd-1a.scope"), ""), named);
        let other = ID.replace('a', "b");
        assert_eq!(job(&format!("0::/../../pod{other}/1a2b"), ""), Some((JobKind::Pod, other)));
        assert_eq!(job(&format!("0::/machine.slice/libpod-{}.scope", "a".repeat(64)), ""), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_job_is_found_among_any_other_groups(id: u32, before in "[^j]{0,40}", after in ".{0,40}") {
            let groups = format!("{before}\n0::/slurm/job_{id}/{after}");
            prop_assert_eq!(slurm_job(&groups), Some(id));
            prop_assert!(pod_id(&groups).is_none_or(|it| it.len() >= 32));
        }
    }
}
