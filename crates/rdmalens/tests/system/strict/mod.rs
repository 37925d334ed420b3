//! Tests of every engine on the strict device of `programs/strict`. It is a synthetic pair of
//! adapters that enforces the rules of real hardware. The device exists inside one process, so both
//! ends run there.

mod drop_in;
mod dtestcm;
mod engines;
mod pingpong;
mod rules;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::harness::{Finished, run};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/strict");

/// The folder with the device's two libraries, and the program that breaks its rules.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("strict");
    std::fs::create_dir_all(&folder).unwrap();
    let script = r#"set -e; flags="-Wall -Wextra -Werror -Wno-missing-field-initializers -I$0"
        cc $flags -shared -fPIC "$0"/verbs/*.c -Wl,-soname,libibverbs.so.1 -o libibverbs.so.1
        cc $flags -shared -fPIC "$0"/cm/*.c libibverbs.so.1 -Wl,-soname,librdmacm.so.1 -o librdmacm.so.1
        cc $flags -shared -fPIC "$0"/../rdma_core_22.c -o rdma_core_22.so
        cc $flags "$0"/wrong.c librdmacm.so.1 libibverbs.so.1 -o wrong"#;
    let built = Command::new("sh").args(["-c", script, SOURCE]).current_dir(&folder).output();
    let built = built.unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    folder
});

/// Runs `command` on the device. `device` is `infiniband` or `iwarp`, and any other settings that
/// `verbs/rules.c` reads.
/// A last word of `rdma-core-22` hides the calls that librdmacm gained after that version.
fn on(device: &str, mut command: Command) -> Finished {
    let sysfs = tempfile::tempdir().unwrap();
    let shim = if device.ends_with(" rdma-core-22") { " rdma_core_22.so" } else { "" };
    command.env("LD_LIBRARY_PATH", &*BUILT).env("LD_PRELOAD", format!("libibverbs.so.1{shim}"));

    command.env("STRICT_DEVICE", device).env("STRICT_SYSFS", sysfs.path());
    run(command)
}
