//! Reading the rails of a result, and breaking those of a node.

use serde_json::Value;

/// The text at `pointer` in each item of a list.
#[track_caller]
pub fn each<'a>(list: &'a Value, pointer: &str) -> Vec<&'a str> {
    let text = |item: &'a Value| item.pointer(pointer).and_then(Value::as_str).unwrap_or("-");
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}")).iter().map(text).collect()
}

/// `client to server` for each row that was measured over RDMA.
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

/// The link stays up, and reaches nobody.
pub fn miscable(node: u32, device: &str) -> String {
    set(node, device, "network", "9")
}

pub fn remove_address(node: u32, interface: &str) -> String {
    format!("sed -i '/^{interface} /d' $FAKE_CONNECTX/../node{node}/addresses")
}

/// Neither libibverbs nor the kernel lists the device any more.
pub fn remove_device(node: u32, index: u32) -> String {
    let class = format!("$FAKE_CONNECTX/../node{node}/sys/class");
    format!("rm -r {class}/infiniband_verbs/uverbs{index} {class}/infiniband/mlx5_{index}")
}

/// The GPU goes with it, as when their PCIe switch fails.
pub fn remove_switch(node: u32, index: u32) -> String {
    let adapter = format!("$FAKE_CONNECTX/../node{node}/sys/class/infiniband/mlx5_{index}/device");
    format!(
        "switch=$(realpath {adapter}/../..); {}; rm -r $switch
        find $FAKE_CONNECTX/../node{node}/sys/bus -xtype l -delete",
        remove_device(node, index)
    )
}

/// The kernel lists the device, and it has no file, as in a container that was not given it.
pub fn withhold(node: u32, index: u32) -> String {
    format!("rm $FAKE_CONNECTX/../node{node}/dev/infiniband/uverbs{index}")
}

pub fn change_model(node: u32, index: u32) -> String {
    format!(
        "echo 0xa2dc > $FAKE_CONNECTX/../node{node}/sys/class/infiniband/mlx5_{index}/device/device"
    )
}
