//! The steps of one connection, laid end to end.

use maud::{Markup, html};
use model::Role;
use model::connect::{Alone, Step, StepStage};

use super::charts::time;
use super::plot::Axis;
use crate::sections::connect::find;

const WIDTH: f64 = 860.0;
const EDGES: [f64; 2] = [190.0, WIDTH - 70.0];
const ROW: f64 = 21.0;
const TITLE: &str = "One connection alone: each end's steps by their medians, laid end to end";

struct Bar {
    role: Role,
    step: Step,
    start_ns: f64,
    ns: f64,
}

/// The device is opened and closed only once for all connections, so those steps get no bar.
fn bars(alone: &Alone) -> Vec<Bar> {
    let mut bars = Vec::new();
    for &role in Role::ALL {
        let mut start_ns = 0.0;
        let mut steps = Step::ALL.to_vec();
        steps.retain(|it| matches!(it.stage(), StepStage::SetUp | StepStage::UseAndTearDown));
        // The server makes its queue pair ready before it answers.
        let is_ahead = |step| role == Role::Server && matches!(step, Step::QpToRtr | Step::QpToRts);
        steps.sort_by_key(|&step| if is_ahead(step) { Step::ResolveRoute } else { step });
        for step in steps {
            let Some(found) = find(&alone.steps, role, step.name()) else { continue };
            let ns = found.ns.p50 as f64;
            bars.push(Bar { role, step, start_ns, ns });
            start_ns += ns;
        }
    }
    bars
}

pub(super) fn draw(alone: &Alone) -> Markup {
    let bars = bars(alone);
    let Some(most) = bars.iter().map(|bar| bar.start_ns + bar.ns).reduce(f64::max) else {
        return html! {};
    };
    let axis = Axis::linear("time", most, time);
    let across = |ns| (EDGES[0] + axis.place(ns) * (EDGES[1] - EDGES[0])).round();
    let bottom = (bars.len() as f64 + 1.0) * ROW;
    html! {
        figure {
            figcaption { (TITLE) }
            svg.chart.waterfall viewBox={ "0 0 " (WIDTH) " " (bottom + 50.0) } role="img" aria-label=(TITLE) {
                (axis.horizontal(EDGES, [0.0, bottom]))
                @for (index, bar) in bars.iter().enumerate() {
                    @let y = (index as f64 + 0.8 * bar.role as usize as f64) * ROW + 3.0;
                    @let (left, right) = (across(bar.start_ns), across(bar.start_ns + bar.ns));
                    g class={ "s" (bar.role as usize) } {
                        @if index == 0 || bars[index - 1].role != bar.role { text.axis x="0" y=(y + 12.0) { (bar.role) } }
                        text x=(EDGES[0] - 8.0) y=(y + 12.0) text-anchor="end" { (bar.step) }
                        rect.after[bar.step.stage() != StepStage::SetUp] x=(left) y=(y) width=((right - left).max(1.0)) height=(ROW - 6.0) {}
                        text x=(right + 6.0) y=(y + 12.0) { (time(bar.ns)) }
                    }
                }
            }
            p.legend {
                "Pale bars come after the connection is up. Each end has its own clock, and one \
                 end's handshake is its wait for the other's steps."
            }
        }
    }
}
