//! Grouping that keeps the order of its input, so that output follows the order of the ports.

/// The values of each key. Keys and values stay in the order in which they first appear.
///
/// It compares each key with all earlier ones, so it suits a few groups and not thousands.
pub fn group_in_order<K: PartialEq, V>(
    pairs: impl IntoIterator<Item = (K, V)>,
) -> Vec<(K, Vec<V>)> {
    let mut groups: Vec<(K, Vec<V>)> = Vec::new();
    for (key, value) in pairs {
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, values)) => values.push(value),
            None => groups.push((key, vec![value])),
        }
    }
    groups
}
