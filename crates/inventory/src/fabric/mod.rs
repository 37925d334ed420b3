//! Reads a switched network: live through management datagrams, or from other tools' files.
//!
//! Both ways end in a `FabricBuilder`, which lists each node and each link once.

mod builder;
mod iblinkinfo;
mod ibnetdiscover;
#[cfg(target_os = "linux")]
mod live;
mod name_map;
mod port_list;
mod slurm;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use builder::FabricBuilder;
#[cfg(target_os = "linux")]
pub use live::{LiveOptions, read_live};
use model::fabric::{FabricResult, FabricSource};
use model::text::counted;
pub use name_map::NodeNameMap;
pub use slurm::{is_slurm_topology, read_slurm_topology};

/// A port's number is one byte. More links than that on one node would only make the rules slow.
const MOST_LINKS_OF_A_NODE: usize = 512;

/// Refuses what no real fabric could be.
pub fn check_size(fabric: &FabricResult) -> Result<(), String> {
    let mut counts = HashMap::<_, usize>::new();
    for end in fabric
        .links
        .iter()
        .flat_map(|it| it.ends())
        .chain(fabric.unanswered.iter().map(|it| &it.at))
    {
        let count = counts.entry((end.guid, &end.name)).or_default();
        *count += 1;
        if *count > MOST_LINKS_OF_A_NODE {
            let name: String = end.name.chars().take(64).collect();
            return Err(format!("{name} has over {MOST_LINKS_OF_A_NODE} links"));
        }
    }
    Ok(())
}

/// Reads the output of ibnetdiscover, `ibnetdiscover -p` or iblinkinfo. Prompts, warnings and
/// other lines around it are passed over. The error says why the text is of no use.
pub fn read_text(text: &str) -> Result<FabricResult, String> {
    /// A form of file, a test for a line that only it has, and its reader.
    type Form = (FabricSource, fn(&str) -> bool, fn(&[&str], &mut FabricBuilder));
    let forms: [Form; 3] = [
        (FabricSource::Ibnetdiscover, ibnetdiscover::is_node_line, ibnetdiscover::read),
        (FabricSource::IbnetdiscoverPorts, port_list::is_port_line, port_list::read),
        (FabricSource::Iblinkinfo, iblinkinfo::is_port_line, iblinkinfo::read),
    ];
    // Mail puts `>` before each line, and a web page gives no-break spaces and curly quotes.
    let mut text = text.replace('\u{a0}', " ").replace(['‘', '’'], "'").replace(['“', '”'], "\"");
    // A file that ends in this without a line end may have been cut inside FDR10.
    if text.ends_with("xFDR") && text.contains("xFDR10") {
        text += "?";
    }
    let lines: Vec<&str> =
        text.lines().map(|it| it.trim_start_matches(['>', ' ']).trim()).collect();
    let found = forms.iter().find(|(_, is_own, _)| lines.iter().any(|it| is_own(it)));
    let (source, _, read) = found.ok_or(match text.trim() {
        "" => "it is empty",
        _ => "it is not the output of ibnetdiscover, ibnetdiscover -p or iblinkinfo",
    })?;
    let mut builder = FabricBuilder::default();
    read(&lines, &mut builder);
    let mut gaps = Vec::new();
    if let [first, ..] = builder.unread_lines[..] {
        let count = counted(builder.unread_lines.len() as u64, "line");
        gaps.push(format!("{count} could not be read, from line {} on", first + 1));
    }
    if let count @ 1.. = builder.links_seen_from_one_end() {
        gaps.push(format!("the other end is not listed for {}", counted(count as u64, "link")));
    }
    if builder.has_ambiguous_links {
        gaps.push("some links are left out, since several nodes have one name and LID".into());
    }
    let fabric = builder.finish();
    if fabric.links.is_empty() && fabric.unanswered.is_empty() {
        return Err("it holds no link that is up".into());
    }
    check_size(&fabric)?;
    Ok(FabricResult { source: *source, gaps, ..fabric })
}
