//! Naming several ports in one sentence.

use itertools::Itertools;
use model::machine::Port;

/// One port is `mlx5_0 port 1`. Several are `mlx5_0, mlx5_1 and mlx4_0 port 2`.
pub(super) fn names(ports: &[&Port]) -> String {
    let short = |port: &&Port| match port.name.port {
        1 => port.name.device.clone(),
        _ => port.name.to_string(),
    };
    match ports {
        [] => String::new(),
        [only] => only.name.to_string(),
        [rest @ .., last] => format!("{} and {}", rest.iter().map(short).join(", "), short(last)),
    }
}

/// The names, followed by the form of a verb that suits their number.
pub(super) fn subject(ports: &[&Port], [singular, plural]: [&str; 2]) -> String {
    format!("{} {}", names(ports), if ports.len() == 1 { singular } else { plural })
}
