use lab::{GuestOutput, Lab, Process};
use serde_json::Value;

/// A prefix that runs a command as an ordinary user. Root may lock any amount of memory, so limits
/// do not affect it.
pub const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// Runs `test` on the shared guests, with rdmalens on their PATH.
pub fn two_guests(test: impl Fn(&Lab)) {
    lab::on_shared_guests(&[env!("CARGO_BIN_EXE_rdmalens").as_ref()], test);
}

pub fn serve(lab: &Lab) -> Process {
    serve_as(lab, "rdmalens serve")
}

pub fn serve_as(lab: &Lab, command: &str) -> Process {
    let server = lab.node(2).spawn(command);
    server.wait_for("rdmalens check");
    server
}

/// Runs rdmalens on node 1, asserts that it succeeds, and returns its report.
#[track_caller]
pub fn report(lab: &Lab, arguments: &str) -> Value {
    lab.node(1).run(&format!("rdmalens {arguments} --json")).success().json()
}

/// Asserts that the run failed and named `cause` first, and returns its report.
#[track_caller]
pub fn failure(output: GuestOutput, cause: &str) -> Value {
    assert_eq!(output.status, 1, "{output}");
    let report = output.json();
    assert_eq!(report["findings"][0]["cause"], cause, "{:#}", report["findings"]);
    report
}

pub fn causes(report: &Value) -> Vec<&str> {
    report["findings"].as_array().unwrap().iter().map(|f| f["cause"].as_str().unwrap()).collect()
}

/// Returns once `node` has more than `count` queue pairs ready to send.
pub fn wait_for_queue_pairs(lab: &Lab, node: usize, count: usize) {
    let ready = "$(rdma resource show qp | grep -c 'state RTS.*rdmalens')";
    lab.node(node).run(&format!("until [ {ready} -gt {count} ]; do sleep 0.2; done")).success();
}

/// Returns once the server has freed all that its tests held.
pub fn wait_until_clean(lab: &Lab) {
    lab.node(2).run(&lab::until_all_is_freed()).success();
}
