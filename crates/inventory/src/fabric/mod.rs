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

use builder::FabricBuilder;
#[cfg(target_os = "linux")]
pub use live::{LiveOptions, read_live};
use model::fabric::{FabricResult, FabricSource};
use model::text::counted;
pub use name_map::NodeNameMap;
pub use slurm::{is_slurm_topology, read_slurm_topology};

/// Reads the output of ibnetdiscover, `ibnetdiscover -p` or iblinkinfo. Prompts, warnings and
/// other lines around it are passed over. The error says why the text is of no use.
pub fn read_text(text: &str) -> Result<FabricResult, String> {
    type Reader = fn(&[&str], &mut FabricBuilder);
    let forms: [(FabricSource, fn(&str) -> bool, Reader); 3] = [
        (FabricSource::Ibnetdiscover, ibnetdiscover::is_node_line, ibnetdiscover::read),
        (FabricSource::IbnetdiscoverPorts, port_list::is_port_line, port_list::read),
        (FabricSource::Iblinkinfo, iblinkinfo::is_port_line, iblinkinfo::read),
    ];
    // Mail puts `>` before each line, and a web page turns blanks into no-break spaces.
    let text = text.replace('\u{a0}', " ");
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
    builder.check_size()?;
    let fabric = builder.finish();
    if fabric.links.is_empty() && fabric.unanswered.is_empty() {
        return Err("it holds no link".into());
    }
    Ok(FabricResult { source: *source, gaps, ..fabric })
}
