//! Connection set-up: the two headline figures, then every step.

use itertools::Itertools;
use model::check::Subject;
use model::connect::{Alone, ConnectResult, Step, StepTime};
use model::text::counted;
use model::units::{grouped, rate, time};
use model::{Report, Role};

use crate::Detail;
use crate::page::{Page, Picture, Table, on};

const LABEL: usize = 21;

pub(crate) fn write(page: &mut dyn Page, report: &Report, result: &ConnectResult, detail: Detail) {
    let plan = &result.plan;
    let kind = match report.via {
        Some(via) if via.is_rdma() => format!("{} via {}", plan.qp_type.title(), via.title()),
        _ => "TCP".to_owned(),
    };
    let partial = super::partial(report, Subject::Connect);
    let made = match result.established {
        all if all == u64::from(plan.count) => counted(all, "connection"),
        some => format!("{} of {}", grouped(some), counted(plan.count.into(), "connection")),
    };
    let rail = on(result.device.as_ref().filter(|_| !report.rails.is_empty()));
    page.heading(&format!("Connection set-up{rail}{partial}: {kind}, {made} made"));

    if let Some(alone) = &result.alone {
        let [median, p99, full] = [alone.ns.p50, alone.ns.p99, alone.full_ns.p50].map(time);
        let (count, made) = (grouped(alone.ns.count), prepared(report));
        let text = format!("{median} median, {p99} p99 of {count}; {full} with making its {made}");
        page.fact("One connection alone", LABEL, &text);
    }
    let in_flight = plan.burst.min(plan.count);
    if let Some(per_second) = result.per_second {
        let mut text = format!("{} connections/s", rate(per_second));
        if let Some(full) = result.full_per_second {
            text += &format!("; {}/s with making each {}", rate(full), prepared(report));
        }
        page.fact(&format!("With {} in flight", grouped(in_flight.into())), LABEL, &text);
    }
    if let Some(text) = result.alone.as_ref().and_then(costliest) {
        page.fact("Costliest step", LABEL, &text);
    }
    if result.failed > 0 {
        let mut causes =
            result.failures.iter().map(|f| format!("{} {}", grouped(f.count), f.cause));
        page.fact("Failed", LABEL, &causes.join(", "));
    }
    if let Some(provider) = &plan.provider {
        page.fact("dat.conf entry", LABEL, provider);
    }
    if let Some(retries) = result.cm_retries {
        page.fact("CM retries", LABEL, &grouped(retries));
    }
    if detail == Detail::Full {
        result.alone.iter().for_each(|alone| page.picture(Picture::Waterfall(alone)));
        steps(page, result, in_flight);
    }
}

/// The thing that an end creates before it starts to connect.
fn prepared(report: &Report) -> &'static str {
    if report.via.is_some_and(model::Via::is_rdma) { "queue pair" } else { "socket" }
}

fn costliest(alone: &Alone) -> Option<String> {
    let step = alone.costliest_step.as_ref()?;
    let mut text = format!("{} on the {}: {} median", step.name, step.role, time(step.ns.p50));
    let of_server = |step: Step| Some(find(&alone.steps, Role::Server, step.name())?.ns.p50);
    // Only UD creates an address handle. Its queue pairs change state outside the handshake.
    let is_connected = find(&alone.steps, Role::Client, Step::CreateAh.name()).is_none();
    let changes = of_server(Step::QpToRtr).zip(of_server(Step::QpToRts));
    if let Some((rtr, rts)) =
        changes.filter(|_| is_connected && step.name == Step::Handshake.name())
    {
        let both = time(rtr.saturating_add(rts));
        text += &format!("; the server's state changes take {both} of it");
    }
    Some(text)
}

pub(crate) fn find<'a>(steps: &'a [StepTime], role: Role, name: &str) -> Option<&'a StepTime> {
    steps.iter().find(|step| step.role == role && step.name == name)
}

fn steps(page: &mut dyn Page, result: &ConnectResult, in_flight: u32) {
    let alone = result.alone.as_ref().map_or(&[][..], |alone| &alone.steps);
    let rounds = [("alone".to_owned(), alone), (format!("burst {in_flight}"), &result.steps[..])];
    let rounds: Vec<_> = rounds.into_iter().filter(|(_, steps)| !steps.is_empty()).collect();

    let mut names = rounds.iter().flat_map(|it| it.1).map(|it| &*it.name).unique().collect_vec();
    // A step that only a later release knows goes last.
    names.sort_by_key(|name| name.parse::<Step>().map_or(usize::MAX, |step| step as usize));
    if names.is_empty() {
        return;
    }

    let mut table = Table::new(&["step"]);
    table.folded = Some("Every step, alone and in a burst");
    table.rows = names.iter().map(|name| vec![name.to_string()]).collect();
    for (title, steps) in &rounds {
        for &role in Role::ALL {
            table.groups.push((format!("{role}, {title}"), 2));
            table.header.extend(["median".into(), "p99".into()]);
            for (row, name) in table.rows.iter_mut().zip(&names) {
                let ns = find(steps, role, name).map(|step| [step.ns.p50, step.ns.p99].map(time));
                row.extend(ns.unwrap_or_else(|| ["-".into(), "-".into()]));
            }
        }
    }
    page.gap();
    table.footnote = (!result.steps.is_empty() && in_flight > 1)
        .then_some("In a burst, a step that waits for an answer also waits its turn.");
    page.table(&table);
}
