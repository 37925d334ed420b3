//! The stack from top to bottom, then each busy layer, then the calls.

mod calls;
mod layers;

use model::profile::{Part, Phase, ProfileResult};
use model::text::counted;
use model::units;

use crate::Detail;
use crate::page::{LayerStack, Page, Picture};

/// Shows the two ends of one of our own tests separately, and the ranks of a job together.
pub(crate) fn write(page: &mut dyn Page, result: &ProfileResult, detail: Detail) {
    let is_test = result.parts.iter().all(|part| part.role.is_some());
    match detail {
        Detail::Brief => brief(page, &result.parts),
        Detail::Full if is_test => result.parts.chunks(1).for_each(|part| job(page, part)),
        Detail::Full => job(page, &result.parts),
    }
}

fn brief(page: &mut dyn Page, parts: &[Part]) {
    page.heading("Where the time went, for bandwidth");
    for part in parts {
        let label = part.role.map_or("", |role| role.name());
        match part.layers.is_empty() {
            true => page.fact(
                label,
                7,
                part.missing.first().map_or("nothing was recorded", String::as_str),
            ),
            false => page.fact(label, 7, &layers::in_a_line(&part.main_phase())),
        }
    }
    let sampled = parts.iter().filter(|part| !part.layers.is_empty());
    sampled.flat_map(|part| &part.missing).take(1).for_each(|line| page.fact("note", 7, line));
}

fn job(page: &mut dyn Page, parts: &[Part]) {
    let Some(first) = parts.first() else { return };
    let who = match parts {
        [part] if part.host.is_empty() => String::new(),
        [part] => format!(", {}", part.title()),
        _ if parts.iter().any(|part| part.subject != first.subject) => {
            format!(" and other commands, {} together", counted(parts.len() as u64, "recording"))
        }
        _ => format!(", {} together", counted(parts.len() as u64, "recording")),
    };
    let subject: String = first.subject.chars().take(120).collect();
    page.heading(&format!("Where the time went: {subject}{who}"));
    let main = Phase::merged(&parts.iter().map(Part::main_phase).collect::<Vec<_>>());
    let wall_ns: u64 =
        parts.iter().fold(0, |sum, part| sum.saturating_add(part.main_phase().wall_ns));
    if main.wall_ns > 0 {
        let what = if first.steady.is_some() {
            "The steady run, from the first post"
        } else if first.role.is_some() {
            "The timed part"
        } else {
            "The whole run"
        };
        page.note(&format!("{what}: {}", units::time(main.wall_ns)));
    }
    if !main.layers.is_empty() {
        page.layers(&LayerStack { phase: &main, wall_ns, has_outside: first.has_outside });
    }
    precision(page, parts);
    let mut missing: Vec<&String> = parts.iter().flat_map(|part| &part.missing).collect();
    missing.sort();
    missing.dedup();
    missing.into_iter().for_each(|line| page.note(line));
    page.picture(Picture::Flames(parts));
    layers::details(page, &main);
    let startup =
        Phase::merged(&parts.iter().filter_map(|part| part.startup.clone()).collect::<Vec<_>>());
    if startup.wall_ns > 0 {
        page.heading(&format!("Start-up, until the first post: {}", units::time(startup.wall_ns)));
        if !startup.layers.is_empty() {
            page.note(&layers::in_a_line(&startup));
        }
    }
    calls::write(page, parts);
}

/// Says how many samples there were, and how exact that makes the shares.
fn precision(page: &mut dyn Page, parts: &[Part]) {
    let sum =
        |of: fn(&Part) -> u64| parts.iter().fold(0, |sum: u64, part| sum.saturating_add(of(part)));
    let (samples, lost, idle) =
        (sum(|it| it.samples), sum(|it| it.lost_samples), sum(|it| it.idle_threads));
    let main = Phase::merged(&parts.iter().map(Part::main_phase).collect::<Vec<_>>());
    let sample_ns = parts[0].sample_ns as f64;
    if samples == 0 || sample_ns == 0.0 {
        return;
    }
    // The 95% confidence interval in the worst case, which is a layer with half of the samples.
    let taken = (main.total(model::profile::Time::Cpu) as f64 / sample_ns).max(1.0);
    let error = 100.0 * 0.98 * taken.sqrt() * sample_ns / (main.program_ns() as f64).max(sample_ns);
    let mut line = format!("{}, {} lost", counted(samples, "sample"), units::grouped(lost));
    if !parts.iter().any(Part::has_lost_many) {
        line += &format!("; a share on the CPU is good to ±{error:.1} points");
    }
    if idle > 0 {
        line += &format!(". Left out: {} that only slept", counted(idle, "thread"));
    }
    page.note(&line);
}
