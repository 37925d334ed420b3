//! Fuzzes the reader of dat.conf, and the choice of an entry from it.

use std::net::Ipv4Addr;

use model::machine::PortName;
use model::{Fault, QpType};
use rdma::dat::conf::{DatConf, DatEntry, entry_for};

use crate::shown;

/// Reads the input as a dat.conf and chooses an entry. Returns whether it had any.
pub fn dat_conf(bytes: &[u8]) -> bool {
    let conf = DatConf::parse("dat.conf", bytes);
    conf.flaws().for_each(check_fault);
    for entry in conf.entries() {
        shown::line(&entry.to_string());
        assert_eq!(conf.named(&entry.name, |_| Ok(())).map(|it| &it.name), Ok(&entry.name));
        check_reads_back(entry);
    }
    let port = PortName { device: "mlx5_0".into(), port: 1 };
    // For UD, only the entries that name a device are tried. So fuzzing never looks up a host name.
    let chosen =
        entry_for(Some(&conf), None, (&port, Ipv4Addr::LOCALHOST.into()), QpType::Ud, |_| Ok(()));
    chosen.err().iter().chain(&conf.named("ofa-v2-ib0", |_| Ok(())).err()).for_each(check_fault);
    conf.entries().next().is_some()
}

fn check_fault(fault: &Fault) {
    let Fault::DatConf { problem, fix } = fault else { panic!("{fault:?} names no line") };
    assert!(problem.starts_with("dat.conf") && !fix.is_empty(), "{fault:?}");
    shown::line(problem);
    shown::line(fix);
}

fn check_reads_back(entry: &DatEntry) {
    let fields = |it: &DatEntry| [&it.name, &it.library, &it.parameters].map(String::clone);
    let escaped = |field: String| field.chars().flat_map(|c| ['\\', c]).collect::<String>();
    let [name, library, parameters] = fields(entry).map(escaped);
    let line =
        format!(r#""{name}" u2.0 nonthreadsafe default "{library}" dapl.2.0 "{parameters}" """#);
    let again = DatConf::parse("dat.conf", line.as_bytes());
    assert_eq!(again.entries().map(fields).collect::<Vec<_>>(), [fields(entry)]);
}
