//! Checks that all output is safe to show or save, whatever input it was made from.

use model::{Finding, Report};
use render::Detail;

/// A tag that our pages never use. If a page has it, the input was not escaped.
pub const FOREIGN_TAG: &str = "<foreign>";
const OUR_STYLES: [&str; 6] = ["0m", "1m", "2m", "31m", "32m", "33m"];

/// Asserts that nothing in `text` can move a terminal's cursor.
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

/// Checks the report in every output format.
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
