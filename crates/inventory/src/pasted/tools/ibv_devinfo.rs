//! ibv_devinfo, with or without `-v`, from rdma-core's `libibverbs/examples/devinfo.c`.

use model::machine::Gid;
use model::pasted::PastedTool::IbvDevinfo;

use model::fabric::LaneSpeed;

use crate::pasted::facts::{lanes, link_layer, physical_state, state};
use crate::pasted::line::{Line, billions, first_word, guid, name, number};
use crate::pasted::listing::Writer;

pub(super) fn read(line: &Line<'_>, out: &mut Writer<'_>) -> Option<()> {
    let Line { key, value, .. } = *line;
    match key {
        "hca_id" => {
            let device = name(value)?;
            out.end_gid_table();
            out.new_device(IbvDevinfo, device);
        }
        // No other program prints a state in this form, so it needs no heading.
        "state" if value.starts_with("PORT_") && value.ends_with(')') => {
            let state = state(first_word(value))?;
            if out.port_for_state(IbvDevinfo).is_none() {
                let name = out.unnamed_port();
                out.new_port(IbvDevinfo, name);
            }
            out.present_port(IbvDevinfo)?.state = Some(state);
        }
        _ if !out.is_in(IbvDevinfo) => return None,
        "transport" => out.present_device(IbvDevinfo)?.is_iwarp = value.starts_with("iWARP"),
        "fw_ver" => out.present_device(IbvDevinfo)?.firmware = name(value),
        "node_guid" => out.present_device(IbvDevinfo)?.guid = guid(value),
        "sys_image_guid" => out.present_device(IbvDevinfo)?.card_guid = guid(value),
        "vendor_id" => out.present_device(IbvDevinfo)?.vendor = vendor(value),
        "vendor_part_id" => out.present_device(IbvDevinfo)?.part = number(value),
        "port" => {
            let port = number(value)?;
            out.end_gid_table();
            out.new_port_of_device(IbvDevinfo, port)?;
        }
        _ => read_port(key, value, out)?,
    }
    Some(())
}

/// mlx4 and mlx5 give their maker's IEEE number here, and the other drivers the PCI vendor id.
fn vendor(value: &str) -> Option<u16> {
    number(value).map(|id| if id == 0x02c9 { crate::pasted::products::MELLANOX } else { id })
}

fn read_port(key: &str, value: &str, out: &mut Writer<'_>) -> Option<()> {
    let port = out.present_port(IbvDevinfo)?;
    // The code in brackets after a value shows that the line was not cut.
    let word = || value.ends_with(')').then(|| first_word(value));
    match key {
        "active_mtu" => port.mtu_bytes = number(word()?).filter(|mtu| (256..=4096).contains(mtu)),
        "port_lid" => port.lid = number(value),
        "link_layer" => port.kind = link_layer(value),
        "phys_state" => port.physical_state = physical_state(word()?),
        "active_width" => port.lanes = lanes(word()?),
        "active_speed" => {
            let rate = billions(word()?)?;
            port.lane_speed =
                LaneSpeed::ALL.iter().copied().find(|it| it.bits_per_second() == rate);
        }
        _ => {
            let index = number(key.strip_prefix("GID[")?.strip_suffix(']')?.trim())?;
            let (address, version) = value.split_once(", ").unwrap_or((value, ""));
            let roce_version = version.strip_prefix("RoCE v").and_then(number);
            let gid = Gid { index, value: address.parse().ok()?, roce_version, interface: None };
            port.gids.push(gid);
        }
    }
    Some(())
}
