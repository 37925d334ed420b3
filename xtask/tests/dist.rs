//! The packages of `cargo xtask dist`, unpacked and used as an ordinary user would.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::LazyLock;

use lab::{bounded, quote, text_of};
use serde_json::Value;
use tempfile::TempDir;

const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

struct Packages {
    tarball: String,
    deb: String,
}

/// The packages, built once. No test checks their glibc symbols, because the build itself does.
static PACKAGES: LazyLock<Packages> = LazyLock::new(|| {
    let printed = text_of(bounded(env!("CARGO_BIN_EXE_xtask")).args(["dist", "--unoptimised"]));
    let printed = printed.unwrap();
    let path = |end| printed.lines().find(|line| line.ends_with(end)).unwrap().to_owned();
    Packages { tarball: path(".tar.gz"), deb: path(".deb") }
});

#[track_caller]
fn shell(folder: &TempDir, script: &str) -> String {
    text_of(bounded("bash").args(["-eo", "pipefail", "-c", script]).current_dir(folder)).unwrap()
}

/// Returns a folder outside the checkout, with the two packages unpacked in `deb` and `tar`.
fn unpacked() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    shell(&folder, &format!("dpkg-deb --raw-extract {} deb", quote(&PACKAGES.deb)));
    let tarball = quote(&PACKAGES.tarball);
    shell(&folder, &format!("mkdir -m 755 tar; tar -xf {tarball} -C tar --strip-components=1"));
    folder
}

#[test]
#[ignore = "cargo xtask test --long runs it"]
fn both_hold_the_same_files_and_none_is_named_like_a_stock_tool() {
    let folder = unpacked();
    let differences = shell(&folder, "diff --recursive --exclude=zsh deb/usr tar");
    assert_eq!(differences, "");
    let files = shell(&folder, "cd tar; find . ! -type d");
    for wanted in [
        "bin/rdmalens",
        "lib/systemd/system/rdmalens.service",
        "lib/systemd/system/rdmalens-watch.service",
        "share/rdmalens/slurm/prolog",
        "share/bash-completion/completions/rdmalens",
        "share/doc/rdmalens/LICENSE-MIT",
        "share/fish/vendor_completions.d/rdmalens.fish",
        "share/man/man1/rdmalens-dtestcm.1.gz",
        "share/zsh/site-functions/_rdmalens",
    ] {
        assert!(files.lines().any(|file| &file[2..] == wanted), "{wanted} is not in\n{files}");
    }
    assert_eq!(files.lines().find(|file| !file.contains("rdmalens")), None);
    // The package has no script and no link, so it cannot enable the systemd unit.
    assert_eq!(shell(&folder, "ls deb/DEBIAN; find deb -type l"), "control\n");
}

#[test]
#[ignore = "cargo xtask test --long runs it"]
fn each_command_has_a_page_and_a_completion() {
    let folder = unpacked();
    let complete = "source tar/share/bash-completion/completions/rdmalens
        COMP_WORDS=(rdmalens ''); COMP_CWORD=1; _rdmalens rdmalens '' rdmalens
        printf '%s\\n' \"${COMPREPLY[@]}\" | grep -v '^-'";
    let commands = shell(&folder, complete);
    assert!(commands.contains("check\n") && !commands.contains("manuals"), "{commands}");
    for command in commands.lines() {
        let page = shell(&folder, &format!("man -M tar/share/man rdmalens-{command}"));
        assert!(page.contains("--help"), "{page}");
    }
    let page = shell(&folder, "man -M tar/share/man rdmalens");
    assert!(page.contains("EXAMPLES") && page.contains("rdmalens-check(1)"), "{page}");
}

#[test]
#[ignore = "cargo xtask test --long runs it"]
fn check_runs_here_as_an_ordinary_user() {
    let folder = unpacked();
    let as_user = if shell(&folder, "id -u") == "0\n" { AS_NOBODY } else { "" };
    let check = format!("{as_user} env --ignore-environment deb/usr/bin/rdmalens check --json");
    let report: Value = serde_json::from_str(&shell(&folder, &check)).unwrap();
    assert_eq!(report["connect"]["established"], 200);
}

#[test]
#[ignore = "cargo xtask test --long runs it"]
fn the_deb_measures_rdma_and_its_library_counts_calls() {
    let deb = Path::new(&PACKAGES.deb);
    lab::on_shared_guests(&[], |lab| {
        fs::copy(deb, lab.shared_folder().join("rdmalens.deb")).unwrap();
        for node in lab.nodes() {
            node.run("dpkg-deb --extract $SHARED/rdmalens.deb /tmp/deb").success();
        }
        let rdmalens = format!("cd /; {AS_NOBODY} /tmp/deb/usr/bin/rdmalens");
        let server = lab.node(2).spawn(&format!("{rdmalens} serve"));
        server.wait_for("rdmalens check");
        let report = lab.node(1).run(&format!("{rdmalens} check node2 --json")).success().json();
        assert_eq!(
            (&report["via"], &report["connect"]["established"]),
            (&"cm".into(), &200.into())
        );

        let pingpong = "ibv_rc_pingpong -d rxe0 -g 1 -n 30";
        let _other = lab.node(2).spawn(pingpong);
        lab.node(2).wait_for_tcp_listener(18515);
        let profile =
            format!("/tmp/deb/usr/bin/rdmalens profile --save /tmp/p -- {pingpong} node2");
        let report = lab.node(1).run(&format!("{profile} >&2 && cat /tmp/p")).success().json();
        assert_eq!(report["profile"]["parts"][0]["calls"]["traffic"]["requests"], 30);
    });
}
