//! The stack from top to bottom, the call sites, ranks and phases, each busy layer, and the calls.

mod calls;
mod layers;
mod phases;
mod ranks;
mod sites;

use itertools::Itertools;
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
        Detail::Full if is_test => {
            result.parts.iter().for_each(|part| job(page, &ProfileResult::new(vec![part.clone()])));
        }
        Detail::Full => job(page, result),
    }
}

fn brief(page: &mut dyn Page, parts: &[Part]) {
    page.heading("Where the time went, for bandwidth");
    for part in parts {
        let label = part.role.map_or("", |role| role.name());
        let text = match part.layers.is_empty() {
            true => part.missing.first().map_or("nothing was recorded", String::as_str),
            false => &layers::in_a_line(&part.main_phase()),
        };
        page.fact(label, 7, text);
    }
    let sampled = parts.iter().filter(|part| !part.layers.is_empty());
    sampled.flat_map(|part| &part.missing).take(1).for_each(|line| page.fact("note", 7, line));
}

fn job(page: &mut dyn Page, result: &ProfileResult) {
    let parts = &result.parts[..];
    let Some(first) = parts.first() else { return };
    let all = counted(
        parts.len() as u64,
        if result.ranks.len() == parts.len() { "rank" } else { "recording" },
    );
    let who = match parts {
        [part] if part.host.is_empty() => String::new(),
        [part] => format!(", {}", part.title()),
        _ if parts.iter().any(|part| part.subject != first.subject) => {
            format!(" and other commands, {all} together")
        }
        _ => format!(", {all} together"),
    };
    let subject: String = first.subject.chars().take(120).collect();
    page.heading(&format!("Where the time went: {subject}{who}"));
    let main = Phase::of_parts(parts, |part| Some(part.main_phase()));
    let with_outside = || parts.iter().filter(|part| part.has_outside);
    let wall_ns = with_outside().map(Part::main_wall_ns).fold(0, u64::saturating_add);
    if main.wall_ns > 0 {
        let what = match (&first.steady, first.role) {
            (Some(_), _) => "The steady run, after start-up",
            (None, Some(_)) => "The timed part",
            (None, None) => "The whole run",
        };
        page.note(&format!("{what}: {}", units::time(main.wall_ns)));
    }
    if !main.layers.is_empty() {
        page.layers(&LayerStack {
            phase: &main,
            wall_ns,
            has_outside: with_outside().next().is_some(),
        });
    }
    precision(page, parts, &main);
    parts.iter().flat_map(|part| &part.missing).sorted().dedup().for_each(|line| page.note(line));
    let (seen, job_size) =
        (result.ranks.len() as u64, parts.iter().filter_map(|it| it.job_size).max());
    if let Some(size) = job_size.filter(|&size| u64::from(size) > seen) {
        page.note(&format!("This is {seen} of {size} ranks. For the whole job's verdict, merge all their files with `rdmalens report`"));
    }
    sites::write(page, result, main.program_ns());
    ranks::write(page, &result.ranks);
    phases::write(page, result);
    page.picture(Picture::Flames(&result.all_stacks()));
    layers::details(page, &main);
    let startup = Phase::of_parts(parts, |part| part.startup.clone());
    if startup.wall_ns > 0 {
        page.heading(&format!(
            "Start-up, until MPI_Init returned or the first post: {}",
            units::time(startup.wall_ns)
        ));
        if !startup.layers.is_empty() {
            page.note(&layers::in_a_line(&startup));
        }
    }
    calls::write(page, parts);
}

fn percent_of(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// Says how many samples there were, and how exact that makes the shares of `main`.
fn precision(page: &mut dyn Page, parts: &[Part], main: &Phase) {
    let sum = |of: fn(&Part) -> u64| parts.iter().map(of).fold(0, u64::saturating_add);
    let (samples, lost, idle) =
        (sum(|it| it.samples), sum(|it| it.lost_samples), sum(|it| it.idle_threads));
    let sample_ns = parts[0].sample_ns as f64;
    if samples == 0 || sample_ns == 0.0 {
        return;
    }
    // The 95% confidence interval in the worst case, which is a layer with half of the samples.
    let taken = (main.total(model::profile::Time::Cpu) as f64 / sample_ns).max(1.0);
    let error = 100.0 * 0.98 * taken.sqrt() * sample_ns / (main.program_ns() as f64).max(sample_ns);
    let mut line = format!("{}, {} lost", counted(samples, "sample"), units::grouped(lost));
    if !parts.iter().any(Part::has_lost_many) {
        line += &format!("; a share on the CPU is good to ±{:.1} points", error.max(0.1));
    }
    if idle > 0 {
        line += &format!(". Left out: {} that the work did not wait on", counted(idle, "thread"));
        let idle_cpu_ns = sum(|it| it.idle_cpu_ns);
        if idle_cpu_ns > main.program_ns() / 100 {
            line += &format!(", with {} on a CPU", units::time(idle_cpu_ns));
        }
    }
    page.note(&line);
}
