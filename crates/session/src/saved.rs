//! Results that were saved, by this release or any other.

use model::report::SCHEMA;
use model::{Cause, Finding, Report, Severity};
use serde_json::Value;

/// Whether a file with these first bytes is worth reading on.
pub fn check_start(name: &str, bytes: &[u8]) -> Result<(), String> {
    let why = match model::decode::text(bytes).trim_start().chars().next() {
        Some('{') => return Ok(()),
        _ if bytes.is_empty() => "it is empty",
        _ => "it does not begin with {",
    };
    Err(format!("{name} is not a result that rdmalens saved: {why}"))
}

/// Whether `text` is one whole result of any release, and no other program's JSON.
pub fn is_result(text: &str) -> bool {
    // Straight into its types, a large result takes a fraction of the memory.
    serde_json::from_str::<Report>(text).is_ok()
        || serde_json::from_str(text).is_ok_and(|document: Value| {
            document["schema"].is_u64() && document["version"].is_string() && has_verdict(&document)
        })
}

/// Many programs' files have a schema and a version.
fn has_verdict(document: &Value) -> bool {
    document["ok"].is_boolean() && document["findings"].is_array()
}

/// `name` is the file's, for errors.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Report, String> {
    let text = model::decode::text(bytes);
    // Straight into its types, a large result takes a fraction of the memory.
    let whole = serde_json::from_str::<Report>(&text).ok();
    if let Some(report) = whole.filter(|it| !is_newer(it.schema.into(), &it.version)) {
        return Ok(report);
    }
    let document: Value = serde_json::from_str(&text).map_err(|error| match error.is_eof() {
        true => format!("{name} is cut short: {error}"),
        false => format!("{name} is damaged: {error}"),
    })?;
    let (Some(schema), Some(version)) = (document["schema"].as_u64(), document["version"].as_str())
    else {
        return Err(format!(
            "{name} is not a result that rdmalens saved: it lacks a schema number or a version"
        ));
    };
    if is_newer(schema, version) {
        if document.get("ok").or(document.get("findings")).is_none() {
            return Err(format!("{name} is not a result that rdmalens saved: it has no verdict"));
        }
        return Ok(of_newer_release(name, document));
    }
    serde_path_to_error::deserialize(&document).map_err(|error| {
        format!("{name} is damaged at {}: {}", error.path(), shortened(error.inner()))
    })
}

/// An error quotes the value, which may be huge.
fn shortened(error: &serde_json::Error) -> String {
    error.to_string().chars().take(200).collect()
}

fn is_newer(schema: u64, version: &str) -> bool {
    let release = |version: &str| -> Vec<u64> {
        version.split(['.', '-', '+']).map_while(|number| number.parse().ok()).collect()
    };
    schema > SCHEMA.into() || release(version) > release(model::VERSION)
}

/// Leaves out whatever cannot be read, and says so.
fn of_newer_release(name: &str, mut document: Value) -> Report {
    let version = document["version"].as_str().unwrap_or_default().to_owned();
    let is_new_schema = document["schema"] != SCHEMA;
    let blank = serde_json::to_value(Report::default()).expect("a report is plain data");
    let Value::Object(fields) = document.take() else { return Report::default() };
    let (mut left_out, mut readable) = (Vec::new(), blank.clone());
    for (field, mut value) in fields {
        let fits = |value: &Value| {
            let mut alone = blank.clone();
            alone[&field] = value.clone();
            serde_json::from_value::<Report>(alone).ok()
        };
        // One row that is not understood does not take the others with it.
        if let Value::Array(rows) = &mut value {
            let count = rows.len();
            rows.retain(|row| fits(&Value::Array(vec![row.clone()])).is_some());
            left_out.extend(
                (rows.len() < count).then(|| format!("{field}: {} of {count}", count - rows.len())),
            );
        }
        let is_empty = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        let is_known = |report: Report| {
            is_empty || serde_json::to_value(report).is_ok_and(|it| it.get(&field).is_some())
        };
        match fits(&value).is_some_and(is_known) {
            true => readable[&field] = value,
            false => left_out.push(field),
        }
    }
    let mut report: Report = serde_json::from_value(readable).expect("each field was read alone");
    if is_new_schema || !left_out.is_empty() {
        let summary = format!(
            "{name} was saved by rdmalens {version}, and {} may not show all of it",
            model::VERSION
        );
        let evidence = left_out.iter().take(20).map(|what| format!("Left out: {what}")).collect();
        let warning = Finding { evidence, ..Finding::new("TODO", Cause::NEWER_RESULT, summary) }
            .severity(Severity::Warning)
            .next("Open it with that release, or a later one.");
        report.findings.insert(report.of_severity(Severity::Error).count(), warning);
    }
    report
}
