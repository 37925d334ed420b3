//! Lines on two labelled axes.

use maud::{Markup, html};
use model::text::printable;

const WIDTH: f64 = 860.0;
const HEIGHT: f64 = 290.0;
const LEFT: f64 = 104.0;
const RIGHT: f64 = WIDTH - 36.0;
const TOP: f64 = 14.0;
const BOTTOM: f64 = HEIGHT - 50.0;
/// The number of colours in the style sheet. Further lines repeat them, dashed.
const COLOURS: usize = 6;
/// A line with more points than this is drawn without dots.
const MOST_DOTS: usize = 40;

pub(super) struct Axis {
    title: &'static str,
    is_log: bool,
    /// The first and the last are the ends of the axis.
    ticks: Vec<(f64, String)>,
    pub show: fn(f64) -> String,
}

pub(super) struct PlotLine {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

/// Drops the zeros that end a tick's number: `5 us`, not `5.00 us`.
fn round(label: String) -> String {
    let (number, unit) = label.split_at(label.find([' ', '/']).unwrap_or(label.len()));
    match number {
        "0" | "0.00" => "0".to_owned(),
        _ if number.contains('.') => {
            format!("{}{unit}", number.trim_end_matches('0').trim_end_matches('.'))
        }
        _ => label,
    }
}

impl Axis {
    /// An axis that starts at zero, so that small differences look small.
    pub fn linear(title: &'static str, most: f64, show: fn(f64) -> String) -> Self {
        let most = most.clamp(1.0, 1e30);
        let decade = 10f64.powf((most / 5.0).log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|it| it * decade);
        let step = steps.into_iter().find(|step| most / step <= 6.0).unwrap_or(10.0 * decade);
        let ticks = (0..=(most / step).ceil() as u32).map(|index| f64::from(index) * step);
        Self { title, is_log: false, ticks: ticks.map(|at| (at, round(show(at)))).collect(), show }
    }

    /// A logarithmic axis that covers `range`. `base` is 10 for times and 2 for sizes.
    pub fn log(title: &'static str, base: f64, range: (f64, f64), show: fn(f64) -> String) -> Self {
        let power = |value: f64| value.clamp(1.0, 1e18).log(base);
        let first = (power(range.0) + 1e-9).floor() as i32;
        let span = ((power(range.1) - 1e-9).ceil() as i32 - first).max(1);
        let step = (span + 10) / 11;
        let ticks = (0..=(span + step - 1) / step).map(|index| base.powi(first + index * step));
        Self { title, is_log: true, ticks: ticks.map(|at| (at, round(show(at)))).collect(), show }
    }

    /// An axis whose values 0, 1, 2 and so on are labelled with `names`.
    pub fn named(title: &'static str, names: &[&str]) -> Self {
        let ticks = names.iter().enumerate().map(|(at, name)| (at as f64, name.to_string()));
        Self { title, is_log: false, ticks: ticks.collect(), show: |_| String::new() }
    }

    /// Where `value` lies along the axis, from 0 to 1.
    pub fn place(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.is_log { value.max(1.0).ln() } else { value };
        let [first, last] = [0, self.ticks.len() - 1].map(|at| scaled(self.ticks[at].0));
        ((scaled(value) - first) / (last - first)).clamp(0.0, 1.0)
    }

    /// Draws the axis along the bottom of the box that has these edges.
    pub fn horizontal(&self, [left, right]: [f64; 2], [top, bottom]: [f64; 2]) -> Markup {
        html! {
            @for (at, label) in &self.ticks {
                @let x = (left + self.place(*at) * (right - left)).round();
                line.grid x1=(x) x2=(x) y1=(top) y2=(bottom) {}
                text x=(x) y=(bottom + 18.0) text-anchor="middle" { (label) }
            }
            text.axis x=((left + right) / 2.0) y=(bottom + 42.0) text-anchor="middle" { (self.title) }
        }
    }
}

pub(super) fn draw(title: &str, x: &Axis, y: &Axis, lines: &[PlotLine]) -> Markup {
    let tenths = |value: f64| (value * 10.0).round() / 10.0;
    let across = |value| tenths(LEFT + x.place(value) * (RIGHT - LEFT));
    let up = |value| tenths(BOTTOM - y.place(value) * (BOTTOM - TOP));
    let class = |index: usize| {
        format!("s{}{}", index % COLOURS, if index / COLOURS % 2 == 1 { " dashed" } else { "" })
    };
    html! {
        figure {
            figcaption { (title) }
            svg.chart viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(title) {
                (x.horizontal([LEFT, RIGHT], [TOP, BOTTOM]))
                @for (at, label) in &y.ticks {
                    line.grid x1=(LEFT) x2=(RIGHT) y1=(up(*at)) y2=(up(*at)) {}
                    text x=(LEFT - 8.0) y=(up(*at) + 4.0) text-anchor="end" { (label) }
                }
                text.axis transform={ "translate(14 " ((TOP + BOTTOM) / 2.0) ") rotate(-90)" } text-anchor="middle" { (y.title) }
                @for (index, line) in lines.iter().enumerate() {
                    g class=(class(index)) {
                        polyline points={ @for (at, value) in &line.points { (across(*at)) "," (up(*value)) " " } } {}
                        @for (at, value) in line.points.iter().filter(|_| line.points.len() <= MOST_DOTS) {
                            circle cx=(across(*at)) cy=(up(*value)) r="3.5" { title { ((y.show)(*value)) } }
                        }
                    }
                }
            }
            p.legend { @for (index, line) in lines.iter().enumerate() {
                span class=(class(index)) { i.stroke {} (printable(&line.name)) }
            } }
        }
    }
}
