//! Findings are made in `diagnose`, each by a rule with an id of its own.

use std::collections::BTreeMap;

use regex::Regex;

use crate::sources;

#[test]
fn only_diagnose_makes_findings() {
    let making =
        Regex::new(r"(?-u)\bFinding::(?:new|warning|info)\(|(?:[=(,{;|]|=>)\s*Finding \{").unwrap();
    let elsewhere: Vec<_> = sources()
        .into_iter()
        .filter(|it| !it.path.starts_with("diagnose/") && it.path != "model/src/finding.rs")
        .filter_map(|it| making.is_match(&it.code).then_some(it.path))
        .collect();
    assert!(elsewhere.is_empty(), "{elsewhere:#?}");
}

#[test]
fn a_rule_id_is_well_formed_and_stands_in_one_place() {
    let id =
        Regex::new(r#"(?-u)\b(?:Finding|Rule)::(?:new|warning|info)\(\s*"([ -~]*?)""#).unwrap();
    let form = Regex::new(r"^[a-z0-9-]+\.[a-z0-9-]+$").unwrap();
    let mut places = BTreeMap::<String, Vec<String>>::new();
    for source in sources() {
        for found in id.captures_iter(&source.code) {
            places.entry(found[1].to_owned()).or_default().push(source.path.clone());
        }
    }
    assert!(places.len() > 100, "the rules were not found");
    places.retain(|id, places| places.len() > 1 || !form.is_match(id));
    assert!(places.is_empty(), "{places:#?}");
}
