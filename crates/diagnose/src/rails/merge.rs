//! Merges the findings that several rails have in common.

use model::Finding;

/// Takes each rail's name with its findings. Equal findings become one, and each summary begins
/// with the rails that it is about. A merged finding takes one new line of evidence from each rail.
pub fn merge_alike(rails: Vec<(String, Vec<Finding>)>) -> Vec<Finding> {
    let count = rails.len();
    let mut merged: Vec<(Finding, Vec<String>)> = Vec::new();
    for (name, findings) in rails {
        for finding in findings {
            let is_alike = |(known, names): &&mut (Finding, Vec<String>)| {
                (&known.cause, known.severity, &known.summary)
                    == (&finding.cause, finding.severity, &finding.summary)
                    && !names.contains(&name)
            };
            match merged.iter_mut().find(is_alike) {
                Some((known, names)) => {
                    let is_new = |line: &String| !known.evidence.contains(line);
                    let line = finding.evidence.into_iter().find(is_new);
                    known.evidence.extend(line);
                    names.push(name.clone());
                }
                None => merged.push((finding, vec![name.clone()])),
            }
        }
    }
    let named = |(finding, names): (Finding, Vec<String>)| {
        let place = match &names[..] {
            [only] => format!("Rail {only}"),
            _ if names.len() == count => "Every rail".to_owned(),
            _ => format!("Rails {}", names.join(", ")),
        };
        Finding { summary: format!("{place}: {}", finding.summary), ..finding }
    };
    merged.into_iter().map(named).collect()
}
