//! What must hold of all that is shown or saved, whatever it was made from.

use model::{Finding, Report};
use render::Detail;

/// Markup that is in no page of ours.
pub const FOREIGN_TAG: &str = "<foreign>";
const OUR_STYLES: [&str; 6] = ["0m", "1m", "2m", "31m", "32m", "33m"];

/// Nothing in it can move a terminal's cursor.
pub fn line(text: &str) {
    assert!(!text.contains(char::is_control), "a control character in {text:?}");
}

fn lines(text: &str) {
    text.split('\n').for_each(line);
}

fn terminal(text: &str) {
    for (index, piece) in text.split("\x1b[").enumerate() {
        let is_ours = index == 0 || OUR_STYLES.iter().any(|style| piece.starts_with(style));
        assert!(is_ours, "a foreign escape sequence ahead of {piece:?}");
        lines(piece);
    }
}

pub fn findings(findings: &[Finding]) {
    terminal(&render::findings(findings, None));
}

/// In every form that it can take.
pub fn report(report: &Report) {
    terminal(&render::text(report, Detail::Full, None));
    terminal(&render::text(report, Detail::Brief, Some(40)));
    lines(&render::csv(report));
    let page = render::html(report);
    lines(&page);
    assert!(!page.contains(FOREIGN_TAG), "text became markup");
    let saved = serde_json::to_vec(report).unwrap();
    assert!(serde_json::from_slice::<Report>(&saved).unwrap() == *report, "saving changed it");
}
