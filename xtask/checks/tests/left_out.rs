//! Ends a plain `cargo test` by saying which tests it did not run.

fn main() {
    // `cargo xtask test` sets this, and gives its own account. A filter means that few were wanted.
    let is_plain_run = std::env::args().skip(1).all(|argument| argument.starts_with('-'))
        && !std::env::args().any(|argument| argument == "--list");
    if std::env::var_os("RDMALENS_SKIP_LOG").is_some() || !is_plain_run {
        return;
    }
    let manifest = include_str!("../../../crates/rdmalens/Cargo.toml");
    let manifest: toml::Table = manifest.parse().unwrap();
    println!("`cargo test` left out the tests that are slow or need Debian packages:");
    for (name, what) in manifest["package"]["metadata"]["slow-tests"].as_table().unwrap() {
        println!("  {name:12} {}", what.as_str().unwrap());
    }
    println!("It also left out the fault campaign, and the tests of the tools in xtask/.");
    println!(
        "`cargo xtask test` runs everything. `cargo test --test NAME` runs one of those above."
    );
}
