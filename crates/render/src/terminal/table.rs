//! Tables as aligned columns.
//!
//! No cell is ever cut. A table that is too wide for the terminal is written in parts, and each
//! part repeats the rows' names. If the names are long, each row takes several lines instead: its
//! name, and then its figures.

use std::ops::Range;

use anstyle::Style;

use super::{DIM, Terminal, padding, width_of};
use crate::page::{Page, Table};

/// Only a damaged result has a wider cell. Padding every row to it would take too much memory.
const MOST_PADDING: usize = 1000;

pub(super) fn write(page: &mut Terminal, table: &Table) {
    let lines = || std::iter::once(&table.header).chain(&table.rows);
    let widest =
        |column| lines().filter_map(|row| row.get(column)).map(|it: &String| width_of(it)).max();
    let mut widths: Vec<usize> =
        (0..table.header.len()).filter_map(widest).map(|it| it.min(MOST_PADDING)).collect();

    // A span is the columns under one group's title, or else a single column. It is never split.
    let names = 1 + usize::from(table.has_two_name_columns);
    let (mut spans, mut first) = (Vec::new(), names);
    for (title, count) in &table.groups {
        let columns = first..first + count;
        widths[first] += (2 + width_of(title)).saturating_sub(total(&widths[columns.clone()]));
        spans.push((title.as_str(), columns));
        first += count;
    }
    spans.extend((first..widths.len()).map(|column| ("", column..column + 1)));

    let room = page.room_after(0);
    let has_long_names = total(&widths) > room && widths[0] > room / 3 && table.groups.is_empty();
    if has_long_names {
        widths[0] = 0;
    }
    let parts: Vec<_> = parts(&spans, &widths, page.room_after(total(&widths[..names]))).collect();
    for (index, block) in parts.chunks(if has_long_names { usize::MAX } else { 1 }).enumerate() {
        if index > 0 {
            page.gap();
        }
        if !table.groups.is_empty() {
            let titles =
                block[0].iter().map(|(title, it)| on_right(title, total(&widths[it.clone()]) - 2));
            page.verbatim(DIM, &(on_right("", widths[0]) + &titles.collect::<String>()));
        }
        for (index, row) in lines().enumerate() {
            let style = if index == 0 { DIM } else { Style::new() };
            let name = if has_long_names { "" } else { &row[0] };
            if name != row[0] {
                page.styled(style, "  ", &row[0]);
            }
            for part in block {
                let columns = (1..names).chain(part.iter().flat_map(|(_, it)| it.clone()));
                let cells: String = columns.map(|it| on_right(&row[it], widths[it])).collect();
                if !(name.is_empty() && cells.trim().is_empty()) {
                    page.verbatim(style, &format!("  {name}{}{cells}", padding(name, widths[0])));
                }
            }
        }
    }
}

/// A title, and the columns under it.
type ColumnSpan<'a> = (&'a str, Range<usize>);

/// Splits `spans` into runs that each fit in `room`. A span that is wider than that stands alone.
fn parts<'a>(
    spans: &'a [ColumnSpan<'a>],
    widths: &'a [usize],
    room: usize,
) -> impl Iterator<Item = &'a [ColumnSpan<'a>]> {
    let mut start = spans.first().map_or(0, |(_, columns)| columns.start);
    spans.chunk_by(move |_, (_, next)| {
        let fits = total(&widths[start..next.end]) <= room;
        start = if fits { start } else { next.start };
        fits
    })
}

/// The width of some columns, with the two spaces before each.
fn total(widths: &[usize]) -> usize {
    widths.iter().map(|width| width + 2).sum()
}

fn on_right(cell: &str, width: usize) -> String {
    format!("  {}{cell}", padding(cell, width))
}
