//! Results that were saved by this release, or by an older or newer one.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use model::Report;
use model::report::SCHEMA;
use serde_json::Value;

use crate::file::{ReadError, read_limited};
use crate::text::text;

/// The size limit of a saved result. A merged profile of a thousand ranks is a tenth of this.
pub const LARGEST_BYTES: u64 = 1 << 30;
/// An error quotes the bad value, which may be huge, so its message is cut to this many characters.
const LONGEST_ERROR: usize = 200;

/// What could be read of a saved result.
pub struct SavedResult {
    /// The result, without the parts that this release does not understand.
    pub report: Report,
    /// `None` if the result is whole. Otherwise a newer release saved it, and this lists the fields
    /// and rows that were left out. The list may be empty if the schema is newer, since a field
    /// that we can read may then have changed its meaning.
    pub left_out: Option<Vec<String>>,
}

/// Reads the result that `--save` or `--json` wrote to `path`.
pub fn read(path: &Path) -> Result<SavedResult, ReadError> {
    let (name, mut start) = (path.to_string_lossy(), Vec::new());
    log::debug!("reading the saved result {name}");
    let failed = |error| ReadError::new(&name, LARGEST_BYTES, error);
    let mut file = File::open(path).map_err(failed)?;
    // The start is checked first, since the path may name a huge log or a device by mistake.
    file.by_ref().take(64).read_to_end(&mut start).map_err(failed)?;
    if !text(&start).trim_start().starts_with('{') {
        let why = if start.is_empty() { "it is empty" } else { "it does not begin with {" };
        return Err(not_a_result(&name, why));
    }
    parse(&name, &read_limited(start.chain(file), LARGEST_BYTES).map_err(failed)?)
}

/// Parses the bytes of a saved result. Errors call the file `name`.
pub fn parse(name: &str, bytes: &[u8]) -> Result<SavedResult, ReadError> {
    let text = text(bytes);
    // Parsed straight into its types, a large result takes a fraction of the memory of a `Value`.
    let whole = serde_json::from_str::<Report>(&text).ok();
    if let Some(report) = whole.filter(|it| !is_newer(it.schema.into(), &it.version)) {
        return Ok(SavedResult { report, left_out: None });
    }
    let document: Value = serde_json::from_str(&text).map_err(|error| {
        let state = if error.is_eof() { "cut short" } else { "damaged" };
        ReadError::Refused(format!("{name} is {state}: {error}"))
    })?;
    let (Some(schema), Some(version)) = (document["schema"].as_u64(), document["version"].as_str())
    else {
        return Err(not_a_result(name, "it lacks a schema number or a version"));
    };
    if is_newer(schema, version) {
        if document.get("ok").or(document.get("findings")).is_none() {
            return Err(not_a_result(name, "it has no verdict"));
        }
        log::debug!("{name} is from the newer release {version}, so it is read field by field");
        return Ok(readable_part(document));
    }
    let report = serde_path_to_error::deserialize(&document).map_err(|error| {
        let message: String = error.inner().to_string().chars().take(LONGEST_ERROR).collect();
        ReadError::Refused(format!("{name} is damaged at {}: {message}", error.path()))
    })?;
    Ok(SavedResult { report, left_out: None })
}

/// Whether `text` is one whole result of any release, and not another program's JSON.
pub fn is_result(text: &str) -> bool {
    // Many programs' files have a schema and a version, so a verdict is required too.
    let has_our_fields = |it: Value| {
        let has_verdict = it["ok"].is_boolean() && it["findings"].is_array();
        it["schema"].is_u64() && it["version"].is_string() && has_verdict
    };
    serde_json::from_str::<Report>(text).is_ok()
        || serde_json::from_str(text).is_ok_and(has_our_fields)
}

fn not_a_result(name: &str, why: &str) -> ReadError {
    ReadError::Refused(format!("{name} is not a result that rdmalens saved: {why}"))
}

fn is_newer(schema: u64, version: &str) -> bool {
    let release = |version: &str| -> Vec<u64> {
        version.split(['.', '-', '+']).map_while(|number| number.parse().ok()).collect()
    };
    schema > SCHEMA.into() || release(version) > release(model::VERSION)
}

/// Tries each field and each row of a newer release's result alone, and keeps those that we can read.
fn readable_part(document: Value) -> SavedResult {
    let is_new_schema = document["schema"] != SCHEMA;
    let blank = serde_json::to_value(Report::default()).expect("a report is plain data");
    let fields = if let Value::Object(fields) = document { fields } else { Default::default() };
    let (mut left_out, mut readable) = (Vec::new(), blank.clone());
    for (field, mut value) in fields {
        let parse_alone = |value: &Value| {
            let mut alone = blank.clone();
            alone[&field] = value.clone();
            serde_json::from_value::<Report>(alone).ok()
        };
        if let Value::Array(rows) = &mut value {
            let count = rows.len();
            rows.retain(|row| parse_alone(&Value::Array(vec![row.clone()])).is_some());
            if rows.len() < count {
                left_out.push(format!("{field}: {} of {count}", count - rows.len()));
            }
        }
        // serde ignores a field that it does not know, so such a field is gone once saved again.
        let is_empty = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        let is_known = |report: Report| {
            is_empty || serde_json::to_value(report).is_ok_and(|it| it.get(&field).is_some())
        };
        match parse_alone(&value).is_some_and(is_known) {
            true => readable[&field] = value,
            false => left_out.push(field),
        }
    }
    SavedResult {
        report: serde_json::from_value(readable).expect("each field was read alone"),
        left_out: (is_new_schema || !left_out.is_empty()).then_some(left_out),
    }
}
