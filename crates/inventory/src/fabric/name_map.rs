//! The node-name map of infiniband-diags, which names the switches that cannot name themselves.
//!
//! ```text
//! # rack 12
//! 0x0c42a10300a9b026 "leaf12"
//! ```

use std::collections::HashMap;

use model::fabric::{FabricResult, Guid, LinkEnd};

use super::builder::named;

/// The names to use in place of node descriptions, by GUID.
#[derive(Debug, Default)]
pub struct NodeNameMap(HashMap<Guid, String>);

impl NodeNameMap {
    /// The error names the first line that is neither a comment nor a GUID with a name.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut names = HashMap::new();
        for (index, line) in text.lines().map(str::trim).enumerate() {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let (guid, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            let Ok(guid) = guid.parse() else {
                return Err(format!("line {} does not begin with a GUID", index + 1));
            };
            let name = match rest.trim_start().strip_prefix(['"', '“']) {
                Some(quoted) => quoted.split(['"', '”']).next(),
                None => rest.split('#').next(),
            };
            // As in the stock tools, the first line for a GUID counts.
            if let Some(name) = name.filter(|it| !it.trim().is_empty()) {
                names.entry(guid).or_insert(named(None, name).name);
            }
        }
        Ok(Self(names))
    }

    /// Renames the nodes that the map lists, by their node GUIDs or by those of their ports.
    pub fn apply(&self, fabric: &mut FabricResult) {
        let ends = fabric.links.iter().flat_map(|it| it.ends());
        let by_port: HashMap<Guid, &String> =
            ends.filter_map(|it| Some((it.guid?, self.0.get(&it.port_guid?)?))).collect();
        let name_of = |guid: Option<Guid>| self.0.get(&guid?).or(by_port.get(&guid?).copied());
        let FabricResult {
            switches, adapters, routers, links, unanswered, subnet_managers, ..
        } = fabric;
        for node in switches.iter_mut().chain(adapters).chain(routers) {
            if let Some(name) = name_of(node.guid).filter(|&it| *it != node.name) {
                let former = std::mem::replace(&mut node.name, name.clone());
                node.description.get_or_insert(former);
            }
        }
        let rename = |end: &mut LinkEnd| {
            name_of(end.guid).into_iter().for_each(|name| end.name.clone_from(name));
        };
        links.iter_mut().flat_map(|it| [&mut it.from, &mut it.to]).for_each(rename);
        unanswered
            .iter_mut()
            .flat_map(|it| it.peer.iter_mut().chain([&mut it.at]))
            .for_each(rename);
        subnet_managers.iter_mut().flatten().map(|it| &mut it.at).for_each(rename);
    }
}
