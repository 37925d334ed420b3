//! From one sign of failure to a finding. Failed runs and logs go through the same rules.

pub(crate) mod calls;
mod completions;
pub(crate) mod control;
mod events;
mod scene;
mod silence;
mod ssh;

use model::Finding;
use model::symptom::Symptom;
pub(crate) use scene::{Clue, Clues, End, FailureContext, Program};
pub(crate) use silence::change_of_fabric;

use model::codes;

pub(crate) fn judge(sign: &Symptom, scene: &FailureContext<'_>) -> Finding {
    match sign {
        Symptom::Completion(completion) => completions::judge(completion, scene),
        Symptom::Call { call, errno } => calls::system(call, *errno, scene),
        Symptom::DatCall { call, code } => calls::dat(call, code, scene),
        Symptom::Cm { event, status } => events::cm(event, *status, scene),
        Symptom::Async(event) => events::asynchronous(*event, scene),
        Symptom::DatEvent(event) => events::dat(event, scene),
        Symptom::NetworkDirect(code) => network_direct(*code),
        Symptom::Complaint(complaint) => events::complaint(*complaint, scene),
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

pub(crate) fn no_answer(doing: &str, scene: &FailureContext<'_>) -> Finding {
    silence::unreachable(format!("{} got no answer while {doing}", scene.here.subject()), scene)
        .confidence(model::Confidence::Likely)
        .next("If the network only loses packets, give it longer: --timeout 60s")
}
