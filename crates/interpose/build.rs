//! Builds this crate a second time, as the shared library that it embeds. `cargo install` ships only
//! programs, and stable cargo cannot make one crate's library another's input.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rustc-check-cfg=cfg(preloaded)");
    for input in ["src", "versions.map", "../abi/src/generated/rdma.rs"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let [object, library] =
        ["o", "so"].map(|end| format!("{}/preloaded.{end}", variable("OUT_DIR")));

    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["src/lib.rs", "--edition=2024", "--crate-type=cdylib", "--crate-name=interpose"]);
    rustc.args(["--cfg=preloaded", "--target", &variable("TARGET")]);
    // Stacks must unwind through it, for the profiler and for a thread that is cancelled.
    for option in ["opt-level=3", "panic=abort", "lto", "codegen-units=1", "force-unwind-tables"] {
        rustc.args(["-C", option]);
    }
    run(rustc.args(["--emit=obj", "-o", &object]));

    // rustc would give the linker a version script of its own, and GNU ld cannot add ours to that.
    let mut linker = Command::new(env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".into()));
    linker.args(["-shared", &object, "-o", &library, "-ldl", "-Wl,--version-script=versions.map"]);
    run(linker.args(["-Wl,--gc-sections", "-Wl,--strip-debug", "-Wl,-z,now", "-Wl,-z,defs"]));
}

fn run(command: &mut Command) {
    let succeeded = command.status().is_ok_and(|status| status.success());
    assert!(succeeded, "the preloaded library does not build: {command:?}");
}
