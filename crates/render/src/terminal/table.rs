//! Tables as aligned columns.
//!
//! No cell is ever cut. If a table is too wide for the terminal, long names move to lines of their
//! own. If it is still too wide, it is written in parts, and each part repeats the rows' names.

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
    let names_stand_alone = total(&widths) > room && widths[0] > room / 3;
    if names_stand_alone {
        widths[0] = 0;
    }
    for (index, part) in
        parts(&spans, &widths, page.room_after(total(&widths[..names]))).enumerate()
    {
        if index > 0 {
            page.gap();
        }
        if !table.groups.is_empty() {
            let titles =
                part.iter().map(|(title, it)| on_right(title, total(&widths[it.clone()]) - 2));
            page.verbatim(DIM, &(on_right("", widths[0]) + &titles.collect::<String>()));
        }
        for (index, row) in lines().enumerate() {
            let style = if index == 0 { DIM } else { Style::new() };
            let name = if names_stand_alone { "" } else { &row[0] };
            if name != row[0] {
                page.styled(style, "  ", &row[0]);
            }
            let columns = (1..names).chain(part.iter().flat_map(|(_, columns)| columns.clone()));
            let cells: String = columns.map(|it| on_right(&row[it], widths[it])).collect();
            page.verbatim(style, &format!("  {name}{}{cells}", padding(name, widths[0])));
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
