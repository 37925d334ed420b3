//! Slurm's topology.conf, which says which nodes are on which switch.
//!
//! ```text
//! SwitchName=leaf1 Nodes=gpu[01-16]
//! SwitchName=spine1 Switches=leaf[1-4] LinkSpeed=400
//! ```

use std::collections::HashSet;

use model::fabric::SlurmSwitch;
use model::hostlist;

/// The most names in all of a file's lists together. Each leaf of a rail may list its nodes again.
const MOST_NAMES: usize = 2_000_000;

/// Whether the text has a line of topology.conf, for the tree plugin or for the block plugin.
pub fn is_slurm_topology(text: &str) -> bool {
    let key = |line: &str| line.split_once('=').map(|it| it.0.trim().to_ascii_lowercase());
    text.lines().filter_map(key).any(|it| it == "switchname" || it == "blockname")
}

/// The switches of a topology.conf. The error says what is wrong with it, and where.
pub fn read_slurm_topology(text: &str) -> Result<Vec<SlurmSwitch>, String> {
    let (mut switches, mut names, mut entry) = (Vec::<SlurmSwitch>::new(), 0, String::new());
    for (index, line) in text.lines().chain([""]).enumerate() {
        let line = line.split('#').next().unwrap_or_default().trim_end();
        entry += line.trim_end_matches('\\');
        if line.ends_with('\\') {
            continue;
        }
        let switch = read_entry(&std::mem::take(&mut entry));
        for switch in switch.map_err(|why| format!("line {}: {why}", index + 1))?.into_iter() {
            names += switch.nodes.len() + switch.switches.len();
            switches.push(switch);
        }
        if names > MOST_NAMES {
            return Err("its lists have over 2,000,000 names".into());
        }
    }
    let defined: HashSet<&String> = switches.iter().map(|it| &it.name).collect();
    if let Some(unknown) =
        switches.iter().flat_map(|it| &it.switches).find(|it| !defined.contains(it))
    {
        return Err(format!("Switches= names {unknown}, which has no SwitchName= line"));
    }
    if switches.iter().all(|it| it.nodes.is_empty()) {
        return Err("it has no SwitchName= line with Nodes=. Blocks are not switches".into());
    }
    Ok(switches)
}

/// `None` for a line that defines no switch.
fn read_entry(entry: &str) -> Result<Option<SlurmSwitch>, String> {
    // Slurm allows blanks around `=`.
    let entry = entry.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut switch = SlurmSwitch::default();
    for word in entry.split_whitespace() {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        let value = value.trim_matches('"');
        match &*key.to_ascii_lowercase() {
            "include" if switch.name.is_empty() => {
                return Err(
                    "Include is not followed. Give the output of `scontrol show topology`".into()
                );
            }
            "switchname" => switch.name = value.chars().take(256).collect(),
            _ if switch.name.is_empty() => return Ok(None),
            _ if !word.contains('=') => return Err("each word must be KEY=VALUE".into()),
            _ if ["", "(null)"].contains(&value) => {}
            "nodes" => switch.nodes = hostlist::expand(value)?,
            "switches" => switch.switches = hostlist::expand(value)?,
            _ => {}
        }
    }
    // `scontrol show topology` also lists the nodes beneath each upper switch.
    if !switch.switches.is_empty() {
        switch.nodes.clear();
    }
    Ok(Some(switch).filter(|it| !it.name.is_empty()))
}
