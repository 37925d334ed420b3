//! The markup of findings, tables, the layer stack and hex dumps.

use maud::{Markup, html};
use model::Finding;
use model::explain::Dump;
use model::profile::Layer;
use model::text::printable;

use crate::page::{self, LayerStack, Table, percent};

/// The CSS class that gives a layer its colour.
pub(super) fn colour(name: &str) -> String {
    format!("l{}", Layer::order(name))
}

pub(super) fn finding(finding: &Finding) -> Markup {
    html! {
        section class={ "finding " (finding.severity) } {
            h3 {
                span.lead { (page::lead(finding.severity)) } " " (printable(&finding.summary)) " "
                code { (printable(&page::tag(finding))) }
            }
            dl {
                @if !finding.evidence.is_empty() {
                    dt { "Seen" }
                    dd { ul { @for line in &finding.evidence { li { (printable(line)) } } } }
                }
                @if !finding.next_steps.is_empty() {
                    dt { "Next" }
                    dd { ul { @for step in &finding.next_steps { li {
                        (printable(&step.text))
                        @if let Some(command) = &step.command { ": " code { (printable(command)) } }
                    } } } }
                }
            }
        }
    }
}

pub(super) fn table(table: &Table) -> Markup {
    let whole = html! { (cells(table)) @if let Some(text) = table.footnote { p.note { (text) } } };
    match table.folded {
        Some(title) => html! { details { summary { (title) } (whole) } },
        None => whole,
    }
}

fn cells(table: &Table) -> Markup {
    html! {
        div.scroll { table {
            thead {
                @if !table.groups.is_empty() {
                    tr { th {} @for (title, span) in &table.groups { th.group colspan=(span) { (title) } } }
                }
                tr { @for title in &table.header { th { (printable(title)) } } }
            }
            tbody { @for row in &table.rows { tr { @for cell in row { td { (printable(cell)) } } } } }
        } }
    }
}

pub(super) fn layers(stack: &LayerStack<'_>) -> Markup {
    let width = |share: f64| format!("width:{:.1}%", share.min(1.0) * 100.0);
    let total = stack.total();
    html! {
        div.scroll { table.layers {
            thead { tr {
                th { "layer" } th { "on CPU" } th { "blocked" } th.bar { "solid on CPU, hatched blocked" }
                @if stack.has_outside { th.bar colspan="2" { (stack.outside_title()) } }
            } }
            tbody { @for row in stack.rows() {
                tr class=(colour(row.name)) {
                    td { i.key {} (printable(row.name)) }
                    td { (percent(row.cpu)) }
                    td { (percent(row.wait)) }
                    td.bar { i style=(width(row.cpu)) {} i.wait style=(width(row.wait)) {} }
                    @if stack.has_outside {
                        td { (row.outside.0) }
                        td.bar.outside { i style=(width(row.outside.1)) {} }
                    }
                }
            } }
            tfoot { tr {
                td { (total.name) } td { (percent(total.cpu)) } td { (percent(total.wait)) }
                td.bar { (stack.whole()) }
                @if stack.has_outside { td { (total.outside.0) } td {} }
            } }
        } }
    }
}

pub(super) fn dump(dump: &Dump) -> Markup {
    html! {
        div.scroll { table.words {
            thead { tr { th { "offset" } th { "word" } th { "meaning" } } }
            tbody { @for word in &dump.words {
                tr.reserved[word.meaning.is_none()] {
                    td { code { (format!("{:#04x}", word.offset)) } }
                    td { code.hex { (format!("{:08x}", word.value)) } }
                    td { (printable(word.meaning.as_deref().unwrap_or("reserved"))) }
                }
            } }
        } }
    }
}
