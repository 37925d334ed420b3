//! Calls are counted in real programs, under the real libibverbs.

use crate::harness::on;

/// Returns how many times the command called each of these functions.
fn counts<const N: usize>(command: &str, names: [&str; N]) -> [u64; N] {
    let script =
        format!("cd $(mktemp -d); rdmalens profile --save a -- {command} >&2; cat a; rm -r $PWD");
    let run = on("healthy", &script);
    let calls = run.report()["profile"]["parts"][0]["calls"]["calls"].clone();
    let calls = calls.as_array().unwrap_or_else(|| panic!("no call was counted: {run}"));
    names.map(|name| {
        calls.iter().find(|it| it["name"] == name).map_or(0, |it| it["count"].as_u64().unwrap())
    })
}

#[test]
fn a_program_that_links_the_library_is_counted() {
    assert_eq!(counts("ibv_devinfo -d mlx5_0", ["ibv_get_device_list", "ibv_open_device"]), [1, 1]);
}

#[test]
fn python_finds_the_library_only_once_it_has_opened_it() {
    let program = "import ctypes; everything = ctypes.CDLL(None)
assert not hasattr(everything, 'ibv_get_device_list')
ctypes.CDLL('libibverbs.so.1', ctypes.RTLD_GLOBAL).ibv_get_device_list(None)
everything.ibv_get_device_list(None)
assert not hasattr(everything, 'rdma_connect')";
    assert_eq!(counts(&format!("python3 -c \"{program}\""), ["ibv_get_device_list"]), [2]);
}

#[test]
fn libmlx5s_own_calls_are_counted() {
    let (source, program) = (
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/mlx5_direct.c"),
        concat!(env!("CARGO_TARGET_TMPDIR"), "/mlx5_direct"),
    );
    let mut cc = std::process::Command::new("cc");
    assert!(cc.args([source, "-o", program, "-lmlx5", "-libverbs"]).status().unwrap().success());
    let names =
        ["mlx5dv_open_device", "mlx5dv_create_cq", "mlx5dv_create_qp", "ibv_start_poll (empty)"];
    assert_eq!(counts(program, names), [1; 4]);
}
