//! The C compiler checks each size, alignment and offset of the bindings against the headers.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

macro_rules! layouts {
    ($($name:ident: $($field:ident)+;)+) => {{
        let mut c = String::new();
        $(
            let name = concat!("struct ", stringify!($name));
            assert_in_c(&mut c, &format!("sizeof({name})"), size_of::<$name>());
            assert_in_c(&mut c, &format!("_Alignof({name})"), align_of::<$name>());
            $(
                let offset = format!("offsetof({name}, {})", stringify!($field));
                assert_in_c(&mut c, &offset, std::mem::offset_of!($name, $field));
            )+
        )+
        c
    }};
}

fn assert_in_c(c: &mut String, expression: &str, in_rust: usize) {
    writeln!(c, "_Static_assert({expression} == {in_rust}, \"{expression}\");").unwrap();
}

fn compile(headers: &[&str], assertions: &str) {
    assert!(assertions.lines().count() > 100, "the list of fields is incomplete");
    if let Some(missing) = headers.iter().find(|h| !Path::new("/usr/include").join(h).exists()) {
        return lab::skip("the C layout test", &format!("{missing} is not installed"));
    }
    let includes: String = headers.iter().map(|h| format!("#include <{h}>\n")).collect();
    let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&source, format!("#include <stddef.h>\n{includes}{assertions}")).unwrap();
    let mut cc = Command::new("cc");
    let output =
        cc.args(["-fsyntax-only", "-DDAT_EXTENSIONS"]).arg(source.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn rdma_core() {
    use rdmalens_abi::rdma::*;
    compile(
        &[
            "infiniband/verbs.h",
            "infiniband/mlx5dv.h",
            "infiniband/efadv.h",
            "infiniband/umad.h",
            "rdma/rdma_cma.h",
        ],
        &include!("../src/generated/rdma_fields.rs"),
    );
}

#[test]
fn udapl() {
    use rdmalens_abi::dat::*;
    let headers = ["netinet/in.h", "dat2/udat.h", "dat2/dat_ib_extensions.h"];
    compile(&headers, &include!("../src/generated/dat_fields.rs"));
}
