//! From one symptom of failure to a finding. Failed runs and logs go through the same rules.

pub(crate) mod calls;
mod completions;
mod context;
mod events;
mod silence;

pub(crate) use context::{EndFacts, FailureContext, LogFacts, Program, RelatedLine};
use model::Finding;
use model::symptom::Symptom;
pub(crate) use silence::change_of_fabric;

use model::codes;

pub(crate) fn judge(symptom: &Symptom, context: &FailureContext<'_>) -> Finding {
    match symptom {
        Symptom::Completion(completion) => completions::judge(completion, context),
        Symptom::Call { call, errno } => calls::system(call, *errno, context),
        Symptom::DatCall { call, code } => calls::dat(call, code, context),
        Symptom::Cm { event, status } => events::cm(event, *status, context),
        Symptom::Async(event) => events::asynchronous(*event, context),
        Symptom::DatEvent(event) => events::dat(event, context),
        Symptom::NetworkDirect(code) => network_direct(*code),
        Symptom::Complaint(complaint) => events::complaint(*complaint, context),
    }
}

/// One status serves many calls, so no reading of it is certain.
fn network_direct(code: u32) -> Finding {
    let known = codes::network_direct::of_code(code).and_then(|it| Some((it.cause.clone()?, it)));
    let Some((cause, status)) = known else {
        return Finding::new(
            "TODO",
            model::Cause::CALL_FAILED,
            format!("NetworkDirect failed with {code:#010x}"),
        );
    };
    Finding::new("TODO", cause, status.summary)
        .confidence(model::Confidence::Likely)
        .next(status.next)
}

pub(crate) fn no_answer(doing: &str, context: &FailureContext<'_>) -> Finding {
    silence::unreachable(format!("{} got no answer while {doing}", context.here.subject()), context)
        .confidence(model::Confidence::Likely)
        .next("If the network only loses packets, give it longer: --timeout 60s")
}
