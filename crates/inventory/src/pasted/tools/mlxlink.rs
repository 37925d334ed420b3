//! mlxlink and mstlink, as text or as JSON, from mstflint's `mlxlink/modules/mlxlink_commander.cpp`.
//!
//! JSON is read pair by pair like the text, because a paste that is cut is no longer valid JSON.

use model::machine::LinkKind;
use model::pasted::PastedTool::Mlxlink;
use model::snapshot::ModuleSensor;

use crate::pasted::facts::{PortFacts, lanes};
use crate::pasted::line::{Line, billions, number, quote};
use crate::pasted::listing::Writer;

const OPERATIONAL: &str = "Operational Info";
const SECTIONS: [&str; 5] = [
    OPERATIONAL,
    "Supported Info",
    "Troubleshooting Info",
    "Physical Counters and BER Info",
    "Module Info",
];
/// Keys that no other program prints, so they count even where their section's title was left out.
const OWN_KEYS: [&str; 5] = [
    "Status Opcode",
    "Raw Physical BER",
    "Effective Physical BER",
    "Symbol BER",
    "Rx Power Current [dBm]",
];
const SENSORS: [&str; 4] =
    ["Temperature [C]", "Voltage [mV]", "Rx Power Current [dBm]", "Tx Power Current [dBm]"];
const MOST_LANES: usize = 16;
/// A lane that is not in use shows -40 dBm, or a little more.
const DARK_DBM: f64 = -30.0;

pub(super) fn read(line: &Line<'_>, out: &mut Writer<'_>) -> Option<()> {
    if line.text.starts_with('"') || line.text.starts_with("{\"result\"") {
        return read_json(line.text, out);
    }
    read_pair(if line.key.is_empty() { line.text } else { line.key }, line.value, out)
}

/// Reads each `"key": "value"` of the line. A key whose value is no string has an empty one.
fn read_json(text: &str, out: &mut Writer<'_>) -> Option<()> {
    let parts: Vec<&str> = text.split('"').collect();
    let mut understood = None;
    for at in (1..parts.len()).step_by(2) {
        let Some(joint) = parts.get(at + 1).filter(|it| it.trim().starts_with(':')) else {
            continue;
        };
        // The closing quote mark shows that the value was not cut.
        let is_string = joint.trim() == ":" && at + 3 < parts.len();
        if read_pair(parts[at], if is_string { parts[at + 2] } else { "" }, out).is_some() {
            understood = Some(());
        }
    }
    understood
}

fn start_port(out: &mut Writer<'_>) {
    let name = out.unnamed_port();
    out.new_port(Mlxlink, name);
    out.cursor().sections.clear();
}

fn read_pair(key: &str, value: &str, out: &mut Writer<'_>) -> Option<()> {
    if let Some(&section) = SECTIONS.iter().find(|it| **it == key && value.is_empty()) {
        if !out.is_in(Mlxlink) || out.cursor().sections.contains(&section) {
            start_port(out);
        }
        out.cursor().sections.push(section);
        return Some(());
    }
    if OWN_KEYS.contains(&key) && out.present_port(Mlxlink).is_none_or(|port| has(port, key)) {
        start_port(out);
    }
    let is_operational = out.cursor().sections.last() == Some(&OPERATIONAL);
    let port = out.present_port(Mlxlink)?;
    let layer = &mut port.physical_layer;
    // The exponent of a rate that is cut short would make it look far worse.
    let ber = || value.parse().ok().filter(|it| (0.0..1e-2).contains(it) && !is_cut_zero(value));
    match key {
        "Status Opcode" => layer.status_opcode = number(value),
        "Recommendation" => layer.recommendation = Some(quote(value)),
        "Raw Physical BER" => layer.raw_ber = ber(),
        "Effective Physical BER" => layer.effective_ber = ber(),
        "Symbol BER" => layer.symbol_ber = ber(),
        "Link Down Counter" => {
            port.counts.insert("mlxlink/link_down_counter".into(), number(value)?);
        }
        _ if SENSORS.contains(&key) && !layer.sensors.iter().any(|it| it.name == key) => {
            layer.sensors.push(sensor(key, value)?);
        }
        _ if is_operational => read_link(key, value, port)?,
        _ => return None,
    }
    Some(())
}

/// A link without errors has the rate `15E-255`.
fn is_cut_zero(value: &str) -> bool {
    "15E-255".starts_with(value) && value != "15E-255"
}

fn has(port: &PortFacts, key: &str) -> bool {
    let layer = &port.physical_layer;
    match key {
        "Status Opcode" => layer.status_opcode.is_some(),
        "Raw Physical BER" => layer.raw_ber.is_some(),
        "Effective Physical BER" => layer.effective_ber.is_some(),
        "Symbol BER" => layer.symbol_ber.is_some(),
        _ => layer.sensors.iter().any(|sensor| sensor.name == key),
    }
}

fn read_link(key: &str, value: &str, port: &mut PortFacts) -> Option<()> {
    match (key, value) {
        ("State", "Active") => port.state = Some("active"),
        ("State", "Polling") => (port.state, port.physical_state) = (Some("down"), Some("Polling")),
        ("State", "Disable" | "Close port" | "Port PLL Down") => port.state = Some("down"),
        ("Physical state", _) if value.starts_with("ETH_") => port.kind = Some(LinkKind::Roce),
        ("Speed", _) => match value.strip_prefix("IB-") {
            Some(speed) => {
                (port.kind, port.lane_speed) = (Some(LinkKind::InfiniBand), speed.parse().ok());
            }
            None => {
                port.bits_per_second = Some(billions(value.split_once('G')?.0)?);
                port.kind = Some(LinkKind::Roce);
            }
        },
        ("Width", _) => port.lanes = lanes(value),
        _ => return None,
    }
    Some(())
}

/// Reads `3.5,3.2,3.2,2.6 [-9.9..6.9]`. A copper cable has no sensors, and shows no range.
fn sensor(name: &str, value: &str) -> Option<ModuleSensor> {
    let (values, range) = value.strip_suffix(']')?.split_once(" [")?;
    let (low, high) = range.split_once("..")?;
    let (low, high): (f64, f64) = (low.parse().ok()?, high.parse().ok()?);
    let values = values.split(',').take(MOST_LANES).filter_map(|it| it.trim().parse().ok());
    let values = values.filter(|&it: &f64| !name.ends_with("[dBm]") || it > DARK_DBM).collect();
    (low < high).then(|| ModuleSensor { name: name.to_owned(), values, allowed: low..=high })
}
