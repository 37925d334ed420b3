//! ibstatus, from rdma-core's `infiniband-diags/scripts/ibstatus`. It prints the files of sysfs as
//! they are, so this reads `grep` on those files too.

use model::machine::PortName;
use model::pasted::PastedTool::Ibstatus;

use crate::pasted::facts::{PortFacts, lanes, link_layer, physical_state, state};
use crate::pasted::line::{Line, billions, name, number};
use crate::pasted::listing::Writer;

pub(super) fn read(line: &Line<'_>, out: &mut Writer<'_>) -> Option<()> {
    if let Some(rest) = line.text.strip_prefix("Infiniband device '") {
        let (device, rest) = rest.split_once("' port ")?;
        let port = number(rest.strip_suffix(" status:")?).filter(|&port| port > 0)?;
        out.new_port(Ibstatus, PortName { device: name(device)?, port });
        return Some(());
    }
    if let Some((name, file, value)) = sysfs_file(line.text) {
        let mut facts = PortFacts::default();
        read_file(file, value, &mut facts)?;
        let has_state = |port: &PortFacts| facts.state.and(port.state).is_some();
        out.end_if_repeated(Ibstatus, |all| all.ports.get(&name).is_some_and(has_state));
        out.port(Ibstatus, name).update(facts);
        return Some(());
    }
    read_file(line.key, line.value, out.present_port(Ibstatus)?)
}

fn read_file(file: &str, value: &str, port: &mut PortFacts) -> Option<()> {
    // The states have the form `4: ACTIVE`.
    let word = || Some(value.split_once(": ")?.1);
    match file {
        "state" if port.state.is_none() => port.state = Some(state(word()?)?),
        "phys state" | "phys_state" => port.physical_state = Some(physical_state(word()?)?),
        "base lid" | "lid" => port.lid = Some(number(value)?),
        "link_layer" => port.kind = Some(link_layer(value)?),
        "rate" => {
            let (gigabits, rest) = value.split_once(" Gb/sec")?;
            port.bits_per_second = billions(gigabits);
            // Older kernels leave out the name of the slowest speed: `10 Gb/sec (4X)`.
            if let Some(width) = rest.strip_prefix(" (").and_then(|it| it.strip_suffix(')')) {
                let (count, speed) = width.split_once(' ').unwrap_or((width, "SDR"));
                (port.lanes, port.lane_speed) = (lanes(count), speed.parse().ok());
            }
        }
        _ => return None,
    }
    Some(())
}

/// Splits `/sys/class/infiniband/mlx5_0/ports/1/FILE:VALUE`.
pub(super) fn sysfs_file(text: &str) -> Option<(PortName, &str, &str)> {
    let (device, rest) = text.strip_prefix("/sys/class/infiniband/")?.split_once("/ports/")?;
    let (port, rest) = rest.split_once('/')?;
    let (file, value) = rest.split_once([':', ' ', '='])?;
    let name = PortName { device: name(device)?, port: number(port).filter(|&port| port > 0)? };
    Some((name, file, value.trim_start_matches([':', ' ', '='])))
}
