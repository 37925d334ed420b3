//! No two modules of a crate import each other, directly or through others.
//!
//! Modules are compared with their siblings, at every depth: `a::x` using `b::y` is `a` using `b`.
//! A module may use what its parent defines.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use crate::{Source, sources};

/// The crate's name, then each module's, and perhaps an item's.
type ItemPath = Vec<String>;

fn module_of(source: &Source) -> ItemPath {
    let names = source.path.trim_end_matches(".rs").split('/');
    names.filter(|name| !["src", "mod", "lib", "main"].contains(name)).map(Into::into).collect()
}

/// Every path in `code`, with `a::{b, c}` spelt out as `a::b` and `a::c`.
fn paths(code: &str) -> Vec<ItemPath> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)\w+|::\{?|[!-~]").unwrap());
    let (mut found, mut prefixes) = (Vec::new(), vec![ItemPath::new()]);
    let (mut path, mut is_open) = (ItemPath::new(), false);
    for token in TOKEN.find_iter(code).map(|token| token.as_str()) {
        if !is_open && !token.starts_with("::") {
            found.extend((path.len() > 1).then_some(path));
            path = prefixes.last().unwrap().clone();
        }
        is_open = token.starts_with("::");
        match token {
            "::{" => prefixes.push(path.clone()),
            "}" if prefixes.len() > 1 => drop(prefixes.pop()),
            _ if token.starts_with(char::is_alphabetic) => path.push(token.into()),
            _ => {}
        }
    }
    found
}

/// `path` from the crate's root, as `module` means it.
fn absolute(module: &ItemPath, path: &ItemPath) -> ItemPath {
    path.iter().fold(module.clone(), |mut whole, name| {
        match name.as_str() {
            "crate" => whole.truncate(1),
            "super" => drop(whole.pop()),
            "self" => {}
            _ => whole.push(name.clone()),
        }
        whole
    })
}

/// For each module, the siblings that it uses, and one file that does so.
fn imports(sources: &[Source]) -> BTreeMap<ItemPath, BTreeMap<ItemPath, &str>> {
    let modules: BTreeSet<_> = sources.iter().map(module_of).collect();
    let use_item = Regex::new(r"(?-u)\buse [\s!-:<-~]+;").unwrap();
    // What `use child::Item` in a parent makes `parent::Item` stand for.
    let mut aliases = BTreeMap::new();
    for (source, module) in sources.iter().map(|it| (it, module_of(it))) {
        for path in use_item.find_iter(&source.code).flat_map(|item| paths(item.as_str())) {
            let name = path.last().unwrap().clone();
            aliases.insert([module.clone(), vec![name]].concat(), absolute(&module, &path));
        }
    }
    let mut imports = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (source, user) in sources.iter().map(|it| (it, module_of(it))) {
        for path in paths(&source.code).iter().filter(|it| it[0] == "crate" || it[0] == "super") {
            let mut used = absolute(&user, path);
            let alias = (1..=used.len()).find(|&end| !modules.contains(&used[..end]));
            used = alias.and_then(|end| aliases.get(&used[..end]).cloned()).unwrap_or(used);
            let Some(split) = user.iter().zip(&used).position(|(a, b)| a != b) else { continue };
            if modules.contains(&used[..=split]) {
                let siblings = imports.entry(user[..=split].to_vec()).or_default();
                siblings.insert(used[..=split].to_vec(), source.path.as_str());
            }
        }
    }
    imports
}

/// Each import that is part of a circle.
fn circles(sources: &[Source]) -> Vec<String> {
    let imports = imports(sources);
    let leads_to = |start: &ItemPath, goal: &ItemPath| {
        let (mut seen, mut waiting) = (BTreeSet::new(), vec![start]);
        while let Some(module) = waiting.pop() {
            let next = imports.get(module).into_iter().flat_map(BTreeMap::keys);
            waiting.extend(next.filter(|it| seen.insert(*it)));
        }
        seen.contains(goal)
    };
    let all = imports.iter().flat_map(|(user, used)| used.iter().map(move |used| (user, used)));
    all.filter(|(user, (used, _))| leads_to(used, user))
        .map(|(_, (used, file))| format!("{file} uses {}", used.join("::")))
        .collect()
}

#[test]
fn no_modules_import_each_other() {
    let circles = circles(&sources());
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn a_circle_through_a_re_export_and_a_folder_is_found() {
    let files = [
        ("c/src/lib.rs", "pub use a::{Other, Thing};"),
        ("c/src/a.rs", "use crate::{b::{self, inner::X}, leaf};"),
        ("c/src/b/mod.rs", "mod inner;"),
        ("c/src/b/inner.rs", "fn f() { crate::Thing::new(); }"),
        ("c/src/leaf.rs", "use crate::defined_in_the_root;"),
    ];
    let sources = files.map(|(path, code)| Source { path: path.into(), code: code.into() });
    assert_eq!(circles(&sources), ["c/src/a.rs uses c::b", "c/src/b/inner.rs uses c::a"]);
}
