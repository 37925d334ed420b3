//! Saying one thing once of several ports.

use model::machine::Port;

/// The values of each key, with the keys in the order in which they first come.
pub(super) fn grouped<K: PartialEq, V>(pairs: impl Iterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut groups: Vec<(K, Vec<V>)> = Vec::new();
    for (key, value) in pairs {
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, values)) => values.push(value),
            None => groups.push((key, vec![value])),
        }
    }
    groups
}

/// `mlx5_0 port 1`, or for several, `mlx5_0, mlx5_1 and mlx4_0 port 2`.
pub(super) fn names(ports: &[&Port]) -> String {
    let short = |port: &&Port| match port.name.port {
        1 => port.name.device.clone(),
        _ => port.name.to_string(),
    };
    match ports {
        [] => String::new(),
        [only] => only.name.to_string(),
        [others @ .., last] => {
            format!(
                "{} and {}",
                others.iter().map(short).collect::<Vec<_>>().join(", "),
                short(last)
            )
        }
    }
}

/// The names with the form of a verb that suits their number.
pub(super) fn subject(ports: &[&Port], [singular, plural]: [&str; 2]) -> String {
    format!("{} {}", names(ports), if ports.len() == 1 { singular } else { plural })
}
