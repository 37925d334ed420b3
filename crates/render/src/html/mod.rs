//! A report as one web page. Text reaches it only through `maud`, which escapes it.

mod blocks;
mod charts;
mod fabric;
mod flame;
mod heat;
mod plot;
mod setup;
mod timeline;
mod waterfall;

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use model::explain::Dump;
use model::text::printable;
use model::{Finding, Report};
use sha2::{Digest, Sha256};

use crate::page::{Headline, LayerStack, Page, Picture, Table};
use crate::{Detail, sections};

const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("zoom.js");

/// The report as a page with charts. It needs no other file and no network, so it can be mailed.
pub fn html(report: &Report) -> String {
    let headline = sections::headline::of(report);
    let mut page = Html { frames_per_graph: flame::frames_per_graph(report), ..Html::default() };
    page.headline(&headline);
    // A fabric may have hundreds of findings, and its drawing shows them all at a glance.
    let (before, after) =
        report.findings.split_at(if report.fabric.is_some() { 0 } else { report.findings.len() });
    before.iter().for_each(|finding| page.finding(finding));
    sections::figures(&mut page, report, Detail::Full);
    if !after.is_empty() {
        page.heading("Findings");
    }
    after.iter().for_each(|finding| page.finding(finding));
    setup::write(&mut page, report);
    page.gap();

    // A second defence: even if some text became markup, it could not run or fetch anything.
    let policy = format!(
        "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{}'",
        BASE64_STANDARD.encode(Sha256::digest(SCRIPT))
    );
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy);
                meta name="viewport" content="width=device-width, initial-scale=1";
                // Without one, a browser asks the server for its icon.
                link rel="icon" href="data:,";
                title { "rdmalens: " (printable(&headline.text)) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    b { "rdmalens" } " " (printable(&report.version))
                    @if let Some(started) = &report.started { " · " (printable(started)) }
                }
                main { @for block in &page.blocks { (block) "\n" } }
                @if report.profile.is_some() { script { (PreEscaped(SCRIPT)) } }
            }
        }
    };
    document.into_string() + "\n"
}

#[derive(Default)]
struct Html {
    blocks: Vec<Markup>,
    /// The entries of the list that is still open. The next block closes it.
    facts: Vec<Markup>,
    /// The most frames that one flame graph may draw.
    frames_per_graph: usize,
}

impl Html {
    fn add(&mut self, block: Markup) {
        self.gap();
        self.blocks.push(block);
    }
}

impl Page for Html {
    fn gap(&mut self) {
        if !self.facts.is_empty() {
            self.blocks.push(html! { dl { @for fact in self.facts.drain(..) { (fact) } } });
        }
    }

    fn headline(&mut self, headline: &Headline) {
        self.add(html! { h1 class=(headline.severity) { (printable(&headline.text)) } });
    }

    fn heading(&mut self, text: &str) {
        self.add(html! { h2 { (printable(text)) } });
    }

    fn paragraph(&mut self, text: &str) {
        self.add(html! { p { (printable(text)) } });
    }

    fn note(&mut self, text: &str) {
        self.add(html! { p.note { (printable(text)) } });
    }

    fn command(&mut self, text: &str) {
        self.add(html! { pre { (printable(text)) } });
    }

    fn fact(&mut self, label: &str, _: usize, text: &str) {
        self.facts.push(html! { dt { (printable(label)) } dd { (printable(text)) } });
    }

    fn table(&mut self, table: &Table) {
        self.add(blocks::table(table));
    }

    fn finding(&mut self, finding: &Finding) {
        self.add(blocks::finding(finding));
    }

    fn layers(&mut self, stack: &LayerStack<'_>) {
        self.add(blocks::layers(stack));
    }

    fn dump(&mut self, dump: &Dump) {
        self.add(blocks::dump(dump));
    }

    fn picture(&mut self, picture: Picture<'_>) {
        self.add(match picture {
            Picture::Waterfall(alone) => waterfall::draw(alone),
            Picture::HeatMaps(result) => heat::draw(result),
            Picture::Fabric(graph) => fabric::draw(graph),
            Picture::Latency(report) => charts::latency(report),
            Picture::Bandwidth(report) => charts::bandwidth(report),
            Picture::Flames(stacks) => flame::draw(stacks, self.frames_per_graph),
            Picture::Timeline(result) => timeline::draw(result),
        });
    }
}
