//! The statuses of NetworkDirect. They are NTSTATUS values, so any part of Windows can give the
//! same numbers.

use crate::Cause;

/// One status, and what it usually means.
pub struct NdStatus {
    /// The NTSTATUS value.
    pub code: u32,
    /// Its name, without `ND_`.
    pub name: &'static str,
    /// The usual cause, or `None` if the status is no failure.
    pub cause: Option<Cause>,
    /// What it means, in one sentence.
    pub summary: &'static str,
    /// What to do about it. It is empty if the status is no failure.
    pub next: &'static str,
    /// The command that ends that step, if it has one.
    pub command: Option<&'static str>,
}

impl NdStatus {
    const fn run(mut self, command: &'static str) -> Self {
        self.command = Some(command);
        self
    }
}

const fn failure(
    code: u32,
    name: &'static str,
    cause: Cause,
    summary: &'static str,
    next: &'static str,
) -> NdStatus {
    NdStatus { code, name, cause: Some(cause), summary, next, command: None }
}

const fn routine(code: u32, name: &'static str, summary: &'static str) -> NdStatus {
    NdStatus { code, name, cause: None, summary, next: "", command: None }
}

const fn misuse(code: u32, name: &'static str, summary: &'static str) -> NdStatus {
    failure(
        code,
        name,
        Cause::INVALID_REQUEST,
        summary,
        "Check the call against the adapter's limits, which IND2Adapter::Query gives.",
    )
}

const ADAPTER: &str = "Read what the adapter's driver wrote to the System event log.";
const PATH: &str = "Check that the other end runs, that RDMA is on at both, and that their addresses reach each other";
const STATE: &str = "Look for an earlier failure or disconnect on the same object.";

/// Every status that NetworkDirect defines.
#[rustfmt::skip]
pub const ALL: &[NdStatus] = &[
    routine(0, "SUCCESS", "no failure"),
    routine(0x102, "TIMEOUT", "a wait ended before the request did, which is no failure"),
    routine(0x103, "PENDING", "the request goes on, and its result comes later"),
    failure(0x8000_001a, "NO_MORE_ENTRIES", Cause::QUEUE_OVERRUN, "A queue had no room for the request", "Take completions before posting more, or make the queue deeper."),
    failure(0x8000_0005, "BUFFER_OVERFLOW", Cause::RECEIVE_TOO_SMALL, "A message was longer than the receive posted for it, if this is a completion's status",
        "Post larger receives. From Notify it means that the completion queue overran; from a query, only that its buffer was too small."),
    failure(0x8000_0011, "DEVICE_BUSY", Cause::CALL_FAILED, "The object is still in use", "Release what depends on it first, such as a memory window that is bound."),
    failure(0xc000_0001, "UNSUCCESSFUL", Cause::CALL_FAILED, "The provider failed, and does not say why", ADAPTER),
    failure(0xc000_0005, "ACCESS_VIOLATION", Cause::LOCAL_PROTECTION, "A buffer is not valid, or not registered with the right that the request needs",
        "Check each buffer's address, length and token against its memory region."),
    misuse(0xc000_0008, "INVALID_HANDLE", "A handle is not valid"),
    misuse(0xc000_000d, "INVALID_PARAMETER", "An argument is not valid"),
    misuse(0xc000_0010, "INVALID_DEVICE_REQUEST", "A request is malformed, or not allowed on that object"),
    failure(0xc000_0017, "NO_MEMORY", Cause::CALL_FAILED, "The provider could not get memory", "Free some, or ask for shorter queues."),
    misuse(0xc000_0030, "INVALID_PARAMETER_MIX", "The arguments are valid alone, and not together"),
    failure(0xc000_003c, "DATA_OVERRUN", Cause::MESSAGE_TOO_LARGE, "A request has more data or more pieces than the adapter takes", "Compare it with MaxTransferLength and the queue pair's limit on pieces."),
    failure(0xc000_0043, "SHARING_VIOLATION", Cause::PORT_IN_USE, "The local address and port are in use", "See what holds them").run("netstat -xan"),
    failure(0xc000_009a, "INSUFFICIENT_RESOURCES", Cause::CALL_FAILED, "The adapter or its driver ran out of a resource", "Ask for fewer or shorter queues, or register less memory."),
    failure(0xc000_00a3, "DEVICE_NOT_READY", Cause::NO_RDMA_DEVICE, "The adapter is not ready", "See whether it is up, with RDMA on").run("Get-NetAdapterRdma"),
    failure(0xc000_00b5, "IO_TIMEOUT", Cause::PEER_UNREACHABLE, "A request or a connection got no answer from the other end", PATH).run("Get-NetAdapterRdma"),
    failure(0xc000_00bb, "NOT_SUPPORTED", Cause::UNSUPPORTED, "The provider cannot do what was asked", "See what the adapter offers, in the flags that IND2Adapter::Query gives."),
    failure(0xc000_00e5, "INTERNAL_ERROR", Cause::ADAPTER_FAILURE, "A queue failed inside the adapter", ADAPTER),
    misuse(0xc000_00ef, "INVALID_PARAMETER_1", "The first argument is not valid"),
    misuse(0xc000_00f0, "INVALID_PARAMETER_2", "The second argument is not valid"),
    misuse(0xc000_00f1, "INVALID_PARAMETER_3", "The third argument is not valid"),
    misuse(0xc000_00f2, "INVALID_PARAMETER_4", "The fourth argument is not valid"),
    misuse(0xc000_00f3, "INVALID_PARAMETER_5", "The fifth argument is not valid"),
    misuse(0xc000_00f4, "INVALID_PARAMETER_6", "The sixth argument is not valid"),
    misuse(0xc000_00f5, "INVALID_PARAMETER_7", "The seventh argument is not valid"),
    misuse(0xc000_00f6, "INVALID_PARAMETER_8", "The eighth argument is not valid"),
    misuse(0xc000_00f7, "INVALID_PARAMETER_9", "The ninth argument is not valid"),
    misuse(0xc000_00f8, "INVALID_PARAMETER_10", "The tenth argument is not valid"),
    failure(0xc000_0120, "CANCELED", Cause::FLUSHED_ONLY, "The request was cancelled, after an earlier one failed or the connection closed", "Look for the first error, at this end and at the other."),
    failure(0xc000_013d, "REMOTE_ERROR", Cause::REMOTE_OPERATION, "The request caused an error at the other end",
        "Read the other end's log. Usual causes are a bad remote token or range, and a receive that is missing or too short."),
    failure(0xc000_0141, "INVALID_ADDRESS", Cause::NO_RDMA_DEVICE, "The address is not that of an adapter with a NetworkDirect provider", "Use an RDMA adapter's address, and see that its provider is installed").run("Get-NetAdapterRdma"),
    failure(0xc000_0184, "INVALID_DEVICE_STATE", Cause::CALL_FAILED, "The object is not in a state that allows the call", STATE),
    misuse(0xc000_0206, "INVALID_BUFFER_SIZE", "A buffer, such as the private data, has a size that is not allowed"),
    failure(0xc000_0209, "TOO_MANY_ADDRESSES", Cause::PORT_IN_USE, "No local port is free", "See what holds them").run("netstat -xan"),
    failure(0xc000_020a, "ADDRESS_ALREADY_EXISTS", Cause::PORT_IN_USE, "A connection with the same two addresses and ports exists", "Bind to port 0, to be given a free one."),
    failure(0xc000_0236, "CONNECTION_REFUSED", Cause::REJECTED_BY_PEER, "The other end refused: nothing listens there, its backlog is full, or it said no", "See what listens there").run("netstat -xan"),
    failure(0xc000_023a, "CONNECTION_INVALID", Cause::CALL_FAILED, "There is no connection, or there no longer is", STATE),
    failure(0xc000_023b, "CONNECTION_ACTIVE", Cause::CALL_FAILED, "The queue pair or connector is already connected", "Make a new one for each connection."),
    failure(0xc000_023c, "NETWORK_UNREACHABLE", Cause::PEER_UNREACHABLE, "There is no route to the other end's network", PATH).run("Get-NetAdapterRdma"),
    failure(0xc000_023d, "HOST_UNREACHABLE", Cause::PEER_UNREACHABLE, "The other end could not be reached", PATH).run("Get-NetAdapterRdma"),
    failure(0xc000_0241, "CONNECTION_ABORTED", Cause::PEER_LOST, "The other end gave up the connection", "Read the other end's log."),
    failure(0xc000_02b6, "DEVICE_REMOVED", Cause::ADAPTER_FAILURE, "The adapter was removed or reset", ADAPTER),
];

/// Finds a status by its number.
pub fn of_code(code: u32) -> Option<&'static NdStatus> {
    ALL.iter().find(|status| status.code == code)
}

/// The other names that Microsoft's headers and pages use for three of the statuses.
pub const ALIASES: [(&str, u32); 3] = [
    ("CANCELLED", 0xc000_0120),
    ("LOCAL_LENGTH", 0xc000_003c),
    ("INVALIDATION_ERROR", 0xc000_0010),
];

/// Finds a status by a name that begins with `ND_`.
pub fn of_name(name: &str) -> Option<&'static NdStatus> {
    let name = name.strip_prefix("ND_")?;
    let alias = ALIASES.iter().find(|it| it.0 == name);
    alias.map_or_else(|| ALL.iter().find(|status| status.name == name), |it| of_code(it.1))
}

/// Describes a status, as in `ND_IO_TIMEOUT (0xc00000b5)`.
pub fn title(code: u32) -> String {
    format!("ND_{} ({code:#010x})", of_code(code).map_or("?", |status| status.name))
}
