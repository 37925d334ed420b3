//! Builds `docs/causes.md` by running the rules on every code, so that the page cannot disagree
//! with them. The test checks that the page is current, and `cargo xtask docs` has it rewritten.

use model::codes::{cm, events, network_direct, status, vendor};
use model::symptom::Symptom;
use model::{Cause, Finding};

use crate::explain::codes::{Code, findings as explain_codes, judge_alone};

fn row(first: String, finding: &Finding) -> String {
    format!("| {first} | `{}` | {} |\n", finding.cause, finding.summary)
}

fn code_row(first: String, code: Code) -> String {
    row(first, &explain_codes(&[code])[0])
}

fn page() -> String {
    let mut page = String::from(
        "# Causes\n\n<!-- Made by `cargo xtask docs`. Change the rules, not this page. -->\n\n\
         Every finding has one of these names, which scripts may rely on. Later releases may add more.\n\n\
         | Cause | Meaning |\n|---|---|\n",
    );
    let mut causes: Vec<_> = Cause::ALL.iter().collect();
    causes.sort_by_key(|(cause, _)| cause.name());
    page.extend(causes.iter().map(|(cause, meaning)| format!("| `{cause}` | {meaning} |\n")));

    let heading = |title: &str, what: &str| {
        format!("\n## {title}\n\n| {what} | Cause | What rdmalens says |\n|---|---|---|\n")
    };
    page += "\nThe tables below show what rdmalens says about a code when it knows nothing else.\nWith the whole log, or in a run of its own, it may find a more exact cause.\n";
    page += &heading("Completion statuses", "Status");
    let statuses = (0..).zip(status::ALL.iter()).skip(1);
    page.extend(statuses.map(|(n, it)| code_row(format!("{n} `{}`", it.name), Code::Status(n))));
    page += &heading("Reject reasons", "Reason");
    page.extend([cm::INVALID_SERVICE_ID, cm::CONSUMER_DEFINED].map(|reason| {
        let title = format!("{reason} {}", cm::reject_reason(reason).unwrap());
        code_row(title, Code::RejectReason(reason as u32))
    }));
    page += "| any other | `rejected-by-peer` | The reason, by name |\n";
    page += &heading("Asynchronous events", "Event");
    let failures = (0..events::ALL.len() as u32).filter(|&event| !events::is_routine(event));
    page.extend(failures.map(|event| {
        row(format!("{event} `{}`", events::name(event)), &judge_alone(Symptom::Async(event)))
    }));
    page += &heading("NetworkDirect statuses", "Status");
    let failures = network_direct::ALL.iter().filter(|status| status.cause.is_some());
    page.extend(failures.map(|it| {
        code_row(format!("{:#010x} `ND_{}`", it.code, it.name), Code::NetworkDirect(it.code))
    }));
    page += "\n## Mellanox vendor errors\n\nThe maker publishes no table of these codes. For most of them, all that is known is the failure that they came with.\n\n\
             | Code | With status | What is known |\n|---|---|---|\n";
    for it in vendor::MELLANOX.iter() {
        page += &format!("| {0:#04x} ({0}) | {1} | {2} |\n", it.code, it.status, it.note);
    }
    page
}

#[test]
fn the_page_of_causes_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/causes.md");
    if std::env::var_os("WRITE_DOCS").is_some() {
        std::fs::write(path, page()).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page(), "run: cargo xtask docs");
}
