//! Helpers that read the rails in a result, and that inject faults in a node's rails.

use serde_json::Value;

/// The text at `pointer` in each item of a list.
#[track_caller]
pub fn each<'a>(list: &'a Value, pointer: &str) -> Vec<&'a str> {
    let text = |item: &'a Value| item.pointer(pointer).and_then(Value::as_str).unwrap_or("-");
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}")).iter().map(text).collect()
}

/// Returns `client to server` for each row that was measured over RDMA.
pub fn measured(rows: &Value) -> Vec<String> {
    let pairs = each(rows, "/device").into_iter().zip(each(rows, "/peer_device"));
    let name = |port: &str| port.trim_end_matches(":1").to_owned();
    pairs
        .filter(|(ours, _)| *ours != "-")
        .map(|(a, b)| format!("{} to {}", name(a), name(b)))
        .collect()
}

/// A command that writes one of a port's files in sysfs.
fn set(node: u32, device: &str, file: &str, value: &str) -> String {
    format!(
        "echo '{value}' > $FAKE_CONNECTX/../node{node}/sys/class/infiniband/{device}/ports/1/{file}"
    )
}

pub fn take_down(node: u32, device: &str) -> String {
    set(node, device, "state", "1: DOWN")
}

/// Returns a command after which the link is still up, but reaches no other port.
pub fn miscable(node: u32, device: &str) -> String {
    set(node, device, "network", "9")
}

pub fn remove_address(node: u32, interface: &str) -> String {
    format!("sed -i '/^{interface} /d' $FAKE_CONNECTX/../node{node}/addresses")
}

/// Returns a command that removes the device from both libibverbs's list and the kernel's.
pub fn remove_device(node: u32, index: u32) -> String {
    let class = format!("$FAKE_CONNECTX/../node{node}/sys/class");
    format!("rm -r {class}/infiniband_verbs/uverbs{index} {class}/infiniband/mlx5_{index}")
}

/// Returns a command that removes the device and its GPU, as when their PCIe switch fails.
pub fn remove_switch(node: u32, index: u32) -> String {
    let adapter = format!("$FAKE_CONNECTX/../node{node}/sys/class/infiniband/mlx5_{index}/device");
    format!(
        "switch=$(realpath {adapter}/../..); {}; rm -r $switch
        find $FAKE_CONNECTX/../node{node}/sys/bus -xtype l -delete",
        remove_device(node, index)
    )
}

/// Returns a command that removes only the device file, as in a container that was not given the
/// device.
pub fn withhold(node: u32, index: u32) -> String {
    format!("rm $FAKE_CONNECTX/../node{node}/dev/infiniband/uverbs{index}")
}

pub fn change_model(node: u32, index: u32) -> String {
    format!(
        "echo 0xa2dc > $FAKE_CONNECTX/../node{node}/sys/class/infiniband/mlx5_{index}/device/device"
    )
}
