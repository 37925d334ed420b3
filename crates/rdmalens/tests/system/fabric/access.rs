//! Why a fabric cannot be read: the real libibumad, over a synthetic sysfs in a mount namespace.

use super::*;

/// `$1` is the port's link layer, and `$2` a command that changes the machine.
const MACHINE: &str = r#"set -e
    mount -t tmpfs none /sys/class; mount -t tmpfs none /dev
    put() { mkdir -p "$(dirname "$1")"; echo "$2" >"$1"; }
    cd /sys/class
    put infiniband_mad/abi_version 5; put infiniband_mad/umad0/ibdev mlx5_0; put infiniband_mad/umad0/port 1
    for pair in node_type=1 node_guid=0:0:0:1 sys_image_guid=0:0:0:1 fw_ver=1 hw_rev=1 hca_type=1; do
        put "infiniband/mlx5_0/${pair%=*}" "${pair#*=}"
    done
    for pair in lid_mask_count=0 sm_lid=1 sm_sl=0 lid=2 state=4 phys_state=5 rate=200 cap_mask=0 link_layer="$1" \
        gids/0=fe80:0:0:0:0:0:0:1 pkeys/0=0xffff; do
        put "infiniband/mlx5_0/ports/1/${pair%=*}" "${pair#*=}"
    done
    put /dev/infiniband/umad0 ''
    eval "$2"
    # Without its capabilities, root is held to the file's mode as any user is.
    exec setpriv --bounding-set=-all --inh-caps=-all "$0" fabric --json"#;

#[test]
fn each_reason_has_its_own_message() {
    let cases = [
        ("InfiniBand", "chmod 0 /dev/infiniband/umad0", "device-access", "sudo rdmalens fabric"),
        ("InfiniBand", "rm /dev/infiniband/umad0", "device-access", "In a container"),
        ("InfiniBand", "rm -r infiniband_mad", "device-access", "modprobe ib_umad"),
        ("InfiniBand", "put infiniband/mlx5_0/ports/1/phys_state 2", "link-down", "mlx5_0 port 1"),
        (
            "InfiniBand",
            "put infiniband/mlx5_0/ports/1/cap_mask 0x400",
            "unsupported",
            "virtual function",
        ),
        ("Ethernet", "", "unsupported", "not InfiniBand: mlx5_0 port 1"),
    ];
    let in_namespace = || {
        let mut command = Command::new("unshare");
        command
            .args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"))
            .arg("--mount");
        command
    };
    if !Path::new("/usr/sbin/ibnetdiscover").exists()
        || !in_namespace().arg("true").status().unwrap().success()
    {
        return lab::skip("the refusals of fabric", "they need libibumad and a mount namespace");
    }
    for (link_layer, change, cause, piece) in cases {
        let mut command = in_namespace();
        command.args(["sh", "-c", MACHINE, BINARY, link_layer, change]);
        let finding = &run(command).failure(cause)["findings"][0];
        assert!(finding.to_string().contains(piece), "{change}: {finding:#}");
    }
}
