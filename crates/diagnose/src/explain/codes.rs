//! Explains a code that comes on its own, with no log around it.

use model::call::FailedCall;
use model::codes::{cm, dat, events, network_direct, status, vendor};
use model::symptom::{Completion, Symptom};
use model::{Cause, Finding};

use crate::rules::{self, EndFacts, FailureContext};

/// A number from the RDMA stack that the user gave without a log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    /// A work completion's status.
    Status(u32),
    /// A work completion's vendor error.
    VendorError(u32),
    /// The reason with which a connection was rejected.
    RejectReason(u32),
    /// A return code, an event or a transfer status of uDAPL.
    Dat(u32),
    /// A status of NetworkDirect.
    NetworkDirect(u32),
    /// A number whose kind the user did not say.
    Unknown(u32),
}

impl Code {
    /// Reads a decimal number, or hex after `0x`. A NetworkDirect status is also read as a negative
    /// number or as eight hex digits, because Windows prints it so.
    pub fn number(text: &str) -> Option<u32> {
        if let Some(hex) = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
            return u32::from_str_radix(hex, 16).ok();
        }
        let signed = text.parse().ok().map(i32::cast_unsigned);
        let hex = u32::from_str_radix(text, 16).ok().filter(|_| text.len() == 8);
        signed.into_iter().chain(hex).find(|&it| is_windows_failure(it)).or(text.parse().ok())
    }

    /// Reads codes as people write them: `12`, `0x81`, `status 12`, `error 12, vendor err 129`,
    /// `IBV_WC_RETRY_EXC_ERR`, `DAT_ABORT`.
    /// Gives `None` if `text` holds anything else.
    pub fn parse(text: &str) -> Option<Vec<Self>> {
        let text = text.to_ascii_uppercase();
        let mut codes = Vec::new();
        let mut kind: Option<fn(u32) -> Self> = None;
        let words = text.split([' ', '\t', '\r', '\n', ',', '=', ':', '\u{feff}']);
        for word in words.filter(|word| !word.is_empty()) {
            match (word, Self::number(word)) {
                (_, Some(number)) => codes.push(kind.take().unwrap_or(Self::Unknown)(number)),
                ("VENDOR" | "VENDOR_ERR" | "VEND_ERR" | "SYNDROM", _) => {
                    kind = Some(Self::VendorError)
                }
                ("REJECT" | "REJECTED" | "REASON", _) => kind = Some(Self::RejectReason),
                ("ND" | "NTSTATUS" | "HRESULT" | "HR", _) => kind = Some(Self::NetworkDirect),
                ("DAT", _) => kind = Some(Self::Dat),
                ("STATUS" | "ERROR" | "ERR" | "WC" | "COMPLETION" | "WITH" | "CODE", _) => {
                    kind = kind.or(Some(Self::Status));
                }
                (name, None) => codes.push(Self::named(name)?),
            }
        }
        (!codes.is_empty()).then_some(codes)
    }

    fn named(name: &str) -> Option<Self> {
        let short = name.trim_start_matches("IBV_WC_").trim_start_matches("IB_WC_");
        let of_status =
            status::ALL.iter().position(|row| row.name == short).map(|at| Self::Status(at as u32));
        let of_type = match name.strip_prefix("DAT_") {
            Some("SUCCESS") => Some(0),
            short => short.and_then(|it| it.parse().ok()).map(dat::ErrorType::code),
        };
        let of_event = name.parse::<dat::Event>().ok().map(|event| event as u32);
        let of_windows = network_direct::of_name(name).map(|it| Self::NetworkDirect(it.code));
        of_status.or(of_windows).or(of_type.or(of_event).map(Self::Dat))
    }
}

/// Whether the number is a NetworkDirect status with its top bit set, which no other code has.
fn is_windows_failure(code: u32) -> bool {
    code >> 31 == 1 && network_direct::of_code(code).is_some()
}

/// A status and a vendor error given together are read as one completion.
pub(crate) fn findings(codes: &[Code]) -> Vec<Finding> {
    use Code::*;
    if let [Status(status) | Unknown(status), VendorError(code)]
    | [VendorError(code), Status(status)]
    | [Status(status), Unknown(code)] = *codes
    {
        return vec![completion(status, Some(code))];
    }
    let one = |code: &Code| match *code {
        Status(status) => completion(status, None),
        VendorError(code) => vendor_error(code),
        RejectReason(reason) => reject_reason(reason),
        Dat(code) => dat_value(code),
        NetworkDirect(code) => nd_status(code),
        Unknown(number) => unlabelled(number),
    };
    codes.iter().map(one).collect()
}

/// A finding that only says what a code stands for.
fn meaning(summary: String) -> Finding {
    Finding::info("code.meaning", Cause::CODE_MEANING, summary)
}

/// Judges a symptom when nothing else is known.
pub(crate) fn judge_alone(symptom: Symptom) -> Finding {
    let end = |name: &str| EndFacts { name: name.into(), ..EndFacts::default() };
    let (here, there) = (end("this end"), end("the other end"));
    let context = FailureContext { here, there, ..FailureContext::default() };
    let mut finding = rules::judge(&symptom, &context);
    finding.evidence.insert(0, symptom.title());
    finding
}

fn completion(status: u32, vendor_err: Option<u32>) -> Finding {
    let completion = Completion { status, vendor_err, ..Completion::default() };
    let last = status::ALL.len() - 1;
    match status as usize {
        0 => meaning("Status 0 is IBV_WC_SUCCESS: no failure".into()),
        known if known <= last => judge_alone(Symptom::Completion(completion)),
        _ if is_windows_failure(status) => windows_status(status),
        _ => meaning(format!("{status} is no completion status: they end at {last}")),
    }
}

fn vendor_error(code: u32) -> Finding {
    let title = crate::capital(&vendor::title(code));
    let give_log = "Give the log, whose status and device say more";
    let finding = match vendor::pairing(code) {
        Some(known) => meaning(format!("{title} on Mellanox adapters {}", known.note))
            .evidence(format!("it comes with {}", status::title(known.status)))
            .next_command(
                "The status says more",
                format!("rdmalens explain --status {} --vendor-err {code:#x}", known.status),
            ),
        None => meaning(format!("{title} has no public meaning on Mellanox adapters"))
            .next_command(give_log, "rdmalens explain FILE"),
    };
    // NCCL prints the code in decimal and the kernel in hex, and neither uses a prefix.
    let as_hex = u32::from_str_radix(&code.to_string(), 16).ok().filter(|&hex| hex != code);
    finding.evidence_lines(as_hex.and_then(vendor::pairing).map(|other| {
        let (title, status) = (vendor::title(other.code), status::name(other.status));
        format!("if {code} was printed in hex, it is {title}, which comes with {status}")
    }))
}

fn reject_reason(reason: u32) -> Finding {
    match i32::try_from(reason).ok().filter(|&reason| cm::reject_reason(reason).is_some()) {
        Some(status) => judge_alone(Symptom::Cm { event: cm::Event::Rejected, status }),
        None => meaning(format!("{reason} is no reject reason that InfiniBand defines")),
    }
}

fn dat_value(code: u32) -> Finding {
    let transfer = dat::TRANSFER_STATUSES.get(code as usize);
    match (dat::Event::from_repr(code), dat::ErrorType::of_code(code), transfer) {
        (Some(event), ..) if event.is_failure() => judge_alone(Symptom::DatEvent(event)),
        (Some(event), ..) => meaning(format!("{code:#x} is {event}: no failure")),
        (_, error @ Some(_), _) => {
            let call = FailedCall::named("a uDAPL call");
            judge_alone(Symptom::DatCall { call, error }).evidence_lines(dat::subtype(code))
        }
        (.., Some((name, Some(status)))) => completion(*status, None)
            .evidence(format!("DAT's transfer status {code} is \"{name}\", which stands for it")),
        (.., Some((name, None))) => meaning(format!("DAT's transfer status {code} is \"{name}\"")),
        _ => meaning(format!("{code:#x} is no return code, event or transfer status of DAT 2.0")),
    }
}

fn nd_status(code: u32) -> Finding {
    match network_direct::of_code(code) {
        Some(status) if status.cause.is_none() => {
            meaning(format!("{}: {}", network_direct::title(code), status.summary))
        }
        Some(_) => judge_alone(Symptom::NetworkDirect(code)),
        None => meaning(format!("{code:#010x} is no status of NetworkDirect's")),
    }
}

/// Explains a NetworkDirect status that the user did not say was one.
fn windows_status(code: u32) -> Finding {
    nd_status(code).confidence(model::Confidence::Possible).evidence(
        "the rest of Windows uses the same number, so this holds only if NetworkDirect gave it",
    )
}

/// Explains a number of unknown kind by its most likely meaning, and lists the others.
fn unlabelled(number: u32) -> Finding {
    let is_status = (number as usize) < status::ALL.len();
    let reason = i32::try_from(number).ok().and_then(cm::reject_reason);
    let mut finding = match number {
        _ if is_status => completion(number, None),
        _ if reason.is_some() => reject_reason(number),
        ..=0xff => vendor_error(number),
        _ if network_direct::of_code(number).is_some() => windows_status(number),
        _ => dat_value(number),
    };
    let reason = reason.filter(|_| is_status);
    let transfer = dat::TRANSFER_STATUSES.get(number as usize);
    let event = Some(events::name(number)).filter(|name| !name.is_empty());
    let status = u8::try_from(number).ok().and_then(status::of_syndrome).filter(|&it| it != number);
    let others = [
        reason.map(|name| format!("the reject reason \"{name}\" (--reject {number})")),
        transfer.map(|(name, _)| format!("DAT's transfer status \"{name}\" (--dat {number})")),
        event.map(|name| format!("the event IBV_EVENT_{name}")),
        status.map(|status| format!("the adapter's syndrome for {}", status::name(status))),
    ];
    let others: Vec<String> = others.into_iter().flatten().collect();
    if !others.is_empty() {
        finding.confidence = finding.confidence.max(model::Confidence::Possible);
        finding.evidence.push(format!("a bare {number} may also be {}", others.join(", or ")));
    }
    finding
}

#[cfg(test)]
mod tests {
    use super::*;

    fn causes(text: &str) -> Vec<String> {
        findings(&Code::parse(text).unwrap()).iter().map(|it| it.cause.to_string()).collect()
    }

    #[test]
    fn codes_are_read_in_the_words_that_people_use() {
        for text in [
            "12",
            "0xc",
            "status=12",
            "ibv_wc_retry_exc_err",
            "completion with error 12, vendor err 129",
            "dat 0x4008",
        ] {
            assert_eq!(causes(text), ["peer-unreachable"], "{text}");
        }
        assert_eq!(causes("reject reason 8"), ["no-listener"]);
        assert_eq!(causes("0x800a0063"), ["dat-conf"]);
        assert_eq!(causes("status 0 status 99"), ["code-meaning"; 2]);
        assert_eq!(["job.log", "error", "12.log"].map(Code::parse), [None, None, None]);
    }

    #[test]
    fn network_direct_by_name_and_number() {
        for text in [
            "ND_IO_TIMEOUT",
            "0xC00000B5",
            "c00000b5",
            "-1073741643",
            "status 0xc00000b5",
            "nd 3221225653",
        ] {
            assert_eq!(causes(text), ["peer-unreachable"], "{text}");
        }
        assert_eq!(
            causes("ND_CANCELLED 80000005 nd_pending"),
            ["flushed-only", "receive-too-small", "code-meaning"]
        );
        assert_eq!(Code::parse("deadbeef"), None);
    }

    #[test]
    fn decimal_81_is_not_0x81() {
        let finding = &findings(&[Code::VendorError(81)])[0];
        let start = "Vendor error 0x51 (81) on Mellanox adapters was seen with GPU";
        assert!(finding.summary.starts_with(start));
        assert!(finding.evidence[1].contains("0x81 (129)"));
    }
}
