//! The layers of a profile as figures and bars. In a narrow terminal the bars shrink or go.

use anstyle::Style;

use super::{DIM, Terminal, padding};
use crate::page::{LayerRow, LayerStack, Page, percent};

/// The columns that a layer's name and its two shares take.
const FIGURES: usize = 41;
/// The length of a bar for 100%, where there is room.
const BAR: usize = 30;
const OUTSIDE_FIGURE: usize = 8;
const OUTSIDE_BAR: usize = 10;

pub(super) fn write(page: &mut Terminal, stack: &LayerStack<'_>) {
    let outside = if stack.has_outside { OUTSIDE_FIGURE } else { 0 };
    let room = page.room_after(FIGURES + 1 + outside);
    let is_wide = room > BAR + if stack.has_outside { OUTSIDE_BAR + 1 } else { 0 };
    let (length, outside_length) = (room.min(BAR), if is_wide { OUTSIDE_BAR } else { 0 });
    let line = |name: &str, [cpu, wait]: [&str; 2], bar: &str, outside: &str| {
        let name = format!("{name}{}", padding(name, 18));
        format!("  {name} {cpu:>8} {wait:>9}  {bar:0$}{outside:>OUTSIDE_FIGURE$}", length + 1)
    };
    let figures = |row: &LayerRow<'_>, bar: &str| {
        line(row.name, [&percent(row.cpu), &percent(row.wait)], bar, &row.outside.0)
    };
    let cells = |share: f64, length: usize| (share.min(1.0) * length as f64).round() as usize;

    page.gap();
    let title = if stack.has_outside && !is_wide { "outside" } else { stack.outside_title() };
    page.verbatim(DIM, &line("", ["█ on CPU", "░ blocked"], "", &format!(" {title}")));
    for row in stack.rows() {
        let (cpu, all) = (cells(row.cpu, length), cells(row.cpu + row.wait, length));
        let bar = "█".repeat(cpu) + &"░".repeat(all - cpu);
        let outside = "▒".repeat(cells(row.outside.1, outside_length));
        page.verbatim(Style::new(), &format!("{} {outside}", figures(&row, &bar)));
    }
    let whole = stack.whole();
    page.verbatim(DIM, &figures(&stack.total(), if is_wide { &whole } else { "" }));
    if !is_wide {
        let more = if title == stack.outside_title() { "" } else { "; outside, 100% is one CPU" };
        page.styled(DIM, "  ", &format!("{whole}{more}"));
    }
    page.gap();
}
