//! The pages of `--html` in a real browser, and the size of a very large one.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::browser::Browser;
use crate::results::*;

fn page_of(folder: &Folder, result: &Value) -> std::path::PathBuf {
    folder.write("result.json", &result.to_string());
    let finished = folder.run("report result.json --html page.html");
    assert_eq!(finished.status, Some(0), "{finished:#?}");
    folder.path("page.html")
}

#[track_caller]
fn assert_quiet(browser: &Browser, page: &std::path::Path) {
    assert_eq!(browser.console(), [""; 0]);
    assert_eq!(browser.requests(), [format!("file://{}", page.display())]);
}

#[test]
fn every_kind_of_page_opens_alone_and_hostile_text_stays_text() {
    let Some(browser) = Browser::start("pages in a browser") else { return };
    let folder = Folder::with(&[]);
    let mut seen = String::new();
    for path in sample_paths() {
        let page = page_of(&folder, &read(&path));
        browser.open(&page);
        assert_quiet(&browser, &page);
        assert_eq!(browser.value("document.querySelector('main').firstChild.tagName"), "H1");
        assert_eq!(browser.value("document.documentElement.scrollWidth <= innerWidth"), true);
        seen += browser.value("document.querySelector('main').textContent").as_str().unwrap();

        let page = page_of(&folder, &with_text(read(&path), HOSTILE));
        browser.open(&page);
        assert_quiet(&browser, &page);
        assert_eq!(browser.value("document.querySelectorAll('img, main script').length"), 0);
        let text = browser.value("document.body.innerText");
        assert!(text.as_str().unwrap().contains("<script>document.title='ran'</script>"), "{text}");
    }
    for part in [
        "laid end to end",
        "Round trip by percentile",
        "Round trip against size",
        "Bandwidth against size",
        "Bandwidth over time",
        "Flame graph",
        "The hex at",
        "GID index",
        "past limit",
        "Each pair's bandwidth",
        "The switches in their tiers",
    ] {
        assert!(seen.contains(part), "no page has: {part}");
    }

    let paper = |media, scheme| {
        browser.emulate(media, scheme);
        browser.value("getComputedStyle(document.body).backgroundColor")
    };
    assert_eq!(paper("screen", "light"), "rgb(255, 255, 255)");
    assert_ne!(paper("screen", "dark"), "rgb(255, 255, 255)");
    assert_eq!(paper("print", "dark"), "rgb(255, 255, 255)");
}

#[test]
fn a_click_zooms_the_flame_graph_and_one_on_the_root_undoes_it() {
    let Some(browser) = Browser::start("zooming a flame graph") else { return };
    let folder = Folder::with(&[]);
    folder.write("stacks", "main;solve 750\nmain;post;ibv_post_send 240\nmain;post;tiny 10\n");
    assert_eq!(folder.run("profile --import stacks --html page.html").status, Some(0));
    browser.open(&folder.path("page.html"));
    let frame = |name: &str| {
        format!(
            "[...document.querySelectorAll('.flame svg')].find(it => it.textContent.startsWith('{name}\\n'))"
        )
    };
    // Returns a frame's drawn width, in percent of the graph's width.
    let width = |name: &str| {
        let drawn = |element: &str| format!("{element}.getBoundingClientRect().width");
        let rect = drawn(&format!("{}.querySelector('rect')", frame(name)));
        browser.value(&format!(
            "Math.round(100 * {rect} / {})",
            drawn("document.querySelector('.flame')")
        ))
    };
    let widths = || json!(["main", "solve", "post", "ibv_post_send", "tiny"].map(width));
    let label = || browser.value(&format!("{}.querySelector('text').textContent", frame("tiny")));
    assert_eq!((widths(), label()), (json!([100, 75, 25, 24, 1]), json!("")));
    browser.click(&format!("{}.querySelector('rect')", frame("post")));
    assert_eq!((widths(), label()), (json!([100, 0, 100, 96, 4]), json!("tiny")));
    browser.click(&format!("{}.querySelector('rect')", frame("all")));
    assert_eq!(widths(), json!([100, 75, 25, 24, 1]));
    let fill = |name| {
        browser.value(&format!("getComputedStyle({}.querySelector('rect')).fill", frame(name)))
    };
    assert_eq!(fill("solve"), fill("post"));
    assert_ne!(fill("solve"), fill("ibv_post_send"));
    assert_quiet(&browser, &folder.path("page.html"));
}

/// The profile is synthetic: ten minutes of one thread's samples, nearly all different, with long
/// C++ names.
#[test]
fn the_page_of_a_ten_minute_profile_can_be_mailed() {
    let (mut stacks, mut random) = (String::new(), fastrand::Rng::with_seed(1));
    for _ in 0..30_000 {
        for depth in 0..12 {
            let name = format!("f{depth}_{}{}", random.u8(..8), "<a<b>&>".repeat(18));
            write!(stacks, "{}{name}", if depth == 0 { "" } else { ";" }).unwrap();
        }
        stacks += " 5\n";
    }
    let folder = Folder::with(&[]);
    folder.write("stacks", &stacks);
    assert_eq!(folder.run("profile --import stacks --html page.html").status, Some(0));
    let page = std::fs::read_to_string(folder.path("page.html")).unwrap();
    assert!(page.contains("narrowest frames are left out"));
    assert!(page.len() < 5_000_000, "{} bytes", page.len());
}
