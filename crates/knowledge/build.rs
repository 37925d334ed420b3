//! Lists the files in `data/` for `lib.rs` to embed, so that a new file needs no change in Rust.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=data");
    let mut names = Vec::new();
    for entry in fs::read_dir("data")? {
        names.extend(entry?.file_name().into_string().ok().filter(|name| name.ends_with(".toml")));
    }
    // The order decides between messages that match equally well, so it must not vary.
    names.sort();
    let row = |name: &String| {
        format!(
            r#"({name:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/data/", {name:?}))),"#
        )
    };
    let rows: String = names.iter().map(row).collect();
    let folder = env::var_os("OUT_DIR").expect("cargo sets it");
    fs::write(Path::new(&folder).join("files.rs"), format!("&[{rows}]"))
}
