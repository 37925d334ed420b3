//! What a pod of an indexed Job or of a PyTorchJob can find out about its job.

use anyhow::{Context, ensure};
use model::profile::{pod_count, pod_index};

use super::variables::{Rank, text};

/// What the manifest must add if [`is_count_missing`].
pub const HOW_TO_GIVE_THE_COUNT: &str = "Kubernetes does not tell a pod how many pods its Job has: set RDMALENS_PODS to the Job's completions";

/// This pod's number in its job. `None` outside such a pod.
pub fn index() -> Option<u32> {
    pod_index(text)
}

pub fn is_count_missing() -> bool {
    pod_count(text).is_none()
}

/// The rank of the pod with this index.
pub fn rank(index: u32) -> anyhow::Result<Rank> {
    let (variable, count) = pod_count(text).context(HOW_TO_GIVE_THE_COUNT)?;
    let of = count.parse().ok().filter(|&pods| pods > index).with_context(|| {
        format!("this pod has index {index}, but {variable} is {count}: set RDMALENS_PODS to the number of pods")
    })?;
    ensure!(of > 1, "{variable} is 1, and a cluster needs two or more pods");
    log::debug!("pod {index} of {of}, according to {variable}");
    Ok(Rank { number: index, of })
}

/// The name of the pod with index 0, if the manifest gives it or it follows from this pod's own.
pub fn first_pod(index: u32) -> Option<String> {
    let (given, derived) = (given_first_pod(), derived_first_pod(index));
    // The first pod may call itself 127.0.0.1, and would then listen only there.
    if index == 0 { derived.or(given) } else { given.or(derived) }
}

fn given_first_pod() -> Option<String> {
    text("MASTER_ADDR").or_else(|| text("PET_MASTER_ADDR"))
}

fn derived_first_pod(index: u32) -> Option<String> {
    let hosts_file = std::fs::read_to_string("/etc/hosts").ok()?;
    first_pod_in_subdomain(&crate::os::host_name(), index, &hosts_file)
}

/// A pod's host name is `JOB-INDEX`. No variable has its subdomain, but the kubelet writes
/// `JOB-INDEX.SUBDOMAIN.NAMESPACE.svc.DOMAIN` into the pod's hosts file.
fn first_pod_in_subdomain(host_name: &str, index: u32, hosts_file: &str) -> Option<String> {
    // With `setHostnameAsFQDN`, the host name is the long one.
    let own = host_name.split('.').next()?;
    let job = own.strip_suffix(&format!("-{index}"))?;
    let names = hosts_file.split_whitespace().filter_map(|name| name.split_once('.'));
    let mut domains = names.filter(|(host, _)| *host == own).map(|(_, domain)| domain);
    let domain = domains.find(|it| it.split('.').nth(2) == Some("svc"))?;
    Some(format!("{job}-0.{domain}"))
}

/// A text that is the same for all pods of this job, and differs for a job with another first pod.
pub fn job(rank: Rank) -> String {
    let first_pod = derived_first_pod(rank.number).or_else(given_first_pod);
    format!("{} kubernetes {first_pod:?} {:?}", rank.of, ["RDMALENS_JOB", "MASTER_PORT"].map(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_pod_is_in_this_pods_subdomain() {
        let long = "run-7-12.pods.team.svc.cluster.local";
        let hosts_file = format!("127.0.0.1\tlocalhost\n10.1.2.3\t{long}\trun-7-12\n");
        for own in ["run-7-12", long] {
            let first = first_pod_in_subdomain(own, 12, &hosts_file);
            assert_eq!(first.as_deref(), Some("run-7-0.pods.team.svc.cluster.local"));
        }
    }

    #[test]
    fn nothing_is_guessed_without_a_subdomain_or_from_a_nodes_name() {
        assert_eq!(first_pod_in_subdomain("run-1", 1, "10.1.2.3\trun-1\n"), None);
        assert_eq!(first_pod_in_subdomain("gpu-1", 1, "10.0.0.1 gpu-1.example.com gpu-1\n"), None);
    }
}
