//! The report that a run's record makes.

use diagnose::RunContext;
use model::path::DeviceRequest;
use model::profile::ProfileResult;
use model::rail_result::{RailResult, RailState};
use model::report::PathSummary;
use model::transfer::BandwidthRow;
use model::{Cause, Finding, Host, Path, Report, Role, Severity, Via, finding, units};

use super::rail::{Machines, Rail, Stage};
use super::record::Record;

impl Record<'_> {
    pub fn finish(mut self) -> Report {
        let mut rails = std::mem::take(&mut self.rails);
        let mut report =
            Report { partial: self.partial, tcp_fallback: self.tcp_fallback, ..Report::default() };
        let mut of_each = Vec::new();
        let to_leave_out = self.to_leave_out(&rails);
        let names = rail_names(&rails);
        for (rail, name) in rails.iter_mut().zip(names) {
            let hosts = rail.hosts(self.machines());
            let (mut findings, connect) =
                rail.conclude(self.machines(), &self.job.path, &self.context(&hosts));
            findings.extend(self.conditions(rail));
            let result = self.state_of(rail, name.clone(), &to_leave_out, &mut findings);
            match report.connect {
                None => report.connect = connect,
                Some(_) => report.other_connects.extend(connect),
            }
            report.hosts.extend(hosts.into_iter().filter(|_| rail.path.is_some()));
            if result.is_some() || !findings.is_empty() {
                of_each.push((name, findings));
            }
            report.rails.extend(result);
        }
        if report.hosts.is_empty() {
            report.hosts = rails[0].hosts(self.machines());
        }
        if report.rails.len() > 1
            || rails.iter().any(|it| it.stage == Stage::NoPath && it.ports != [None, None])
        {
            // A lost server or a signal ends the whole run, whichever rail it came on.
            let is_of_run =
                |it: &mut Finding| [Cause::INTERRUPTED, Cause::PEER_LOST].contains(&it.cause);
            let of_run = of_each.iter_mut().flat_map(|(_, own)| own.extract_if(.., is_of_run));
            report.findings = of_run.collect();
            report.findings.extend(diagnose::rails::merge_alike(of_each));
        } else {
            report.rails.clear();
            report.findings.extend(of_each.into_iter().flat_map(|(_, findings)| findings));
        }
        let paths: Vec<&Path> = rails.iter().filter_map(|rail| rail.path.as_ref()).collect();
        self.add_general_findings(&paths, &mut report.findings);
        if let Some(doctor) = &mut self.doctor {
            doctor.trials = rails.iter().flat_map(|rail| rail.trials.clone()).collect();
        }
        finding::rank(&mut report.findings);
        let mut report = Report {
            started: Some(std::mem::take(&mut self.started)),
            ok: report.findings.iter().all(|finding| finding.severity != Severity::Error),
            via: paths.first().map(|path| path.via).or(self.job.path.via),
            path: summary(&paths),
            doctor: self.doctor.take(),
            profile: Some(std::mem::take(&mut self.profile))
                .filter(|parts| !parts.is_empty())
                .map(ProfileResult::new),
            latency: std::mem::take(&mut self.latency),
            bandwidth: std::mem::take(&mut self.bandwidth),
            ..report
        };
        if self.job.is_check() {
            report.check = Some(self.parts.result(self.job, &report, &self.context(&report.hosts)));
        }
        report
    }

    fn machines(&self) -> Machines<'_> {
        [self.client.as_ref(), self.server.as_ref()]
    }

    fn context<'a>(&'a self, hosts: &'a [Host]) -> RunContext<'a> {
        let server = self.server_name.map(|name| (name, self.job.port));
        RunContext {
            hosts,
            server,
            over_ssh: self.job.ssh.is_some(),
            ssh_command: self.job.ssh_command.as_deref(),
            from: self.job.from.as_deref().filter(|_| self.server_name == self.job.host.as_deref()),
            serve_flags: self.serve_flags,
            audience: diagnose::Audience::OurCommand,
        }
    }

    fn bandwidth_on(&self, path: &Path) -> Option<&BandwidthRow> {
        let devices = (&path.device(Role::Client), &path.device(Role::Server));
        self.bandwidth.iter().find(|row| (&row.setting.device, &row.setting.peer_device) == devices)
    }

    /// What did not fail a rail's tests, and bears on their figures.
    fn conditions(&self, rail: &Rail) -> Vec<Finding> {
        let (Some(path), Some(ends)) = (&rail.path, rail.used_ports(self.machines())) else {
            return Vec::new();
        };
        let row = self.bandwidth_on(path);
        let lowest = ends.iter().min_by_key(|(_, port)| port.usable_bits_per_second());
        let ceiling = lowest.zip(row).and_then(|((machine, port), row)| {
            diagnose::rails::ceiling(machine, port, row.setting.queue_pairs)
        });
        let differences = self.doctor.iter().flat_map(|it| diagnose::compare_ends(it, path));
        let differences =
            differences.filter(|it| self.job.is_doctor() || it.severity != Severity::Info);
        ceiling.into_iter().chain(differences).collect()
    }

    /// What `--device` excludes already, and the rails that have no path.
    fn to_leave_out(&self, rails: &[Rail]) -> Vec<DeviceRequest> {
        let unmeasured = rails.iter().filter(|rail| rail.stage == Stage::NoPath);
        let names = unmeasured.filter_map(|rail| rail.ports.iter().flatten().next());
        self.job.excluded_ports.iter().cloned().chain(names.map(DeviceRequest::from)).collect()
    }

    /// Its row of `rails`, if it has one. Adds the finding of a rail that has no path.
    fn state_of(
        &self,
        rail: &Rail,
        name: String,
        to_leave_out: &[DeviceRequest],
        findings: &mut Vec<Finding>,
    ) -> Option<RailResult> {
        let [Some(client), Some(server)] = self.machines() else { return None };
        let ends = [(client, &rail.ports[0]), (server, &rail.ports[1])]
            .map(|(machine, name)| (machine, name.as_ref().and_then(|it| machine.port(it))));
        ends.iter().find_map(|(_, port)| *port)?;
        let error = findings.iter().find(|it| it.severity == Severity::Error);
        let (state, why) = match (rail.stage, error) {
            (Stage::NoPath, _) => {
                let (state, why, finding) = diagnose::rails::unmeasured(ends, to_leave_out)?;
                findings.push(finding);
                (state, Some(why))
            }
            (Stage::Unfinished, _) => (RailState::Skipped, None),
            (Stage::Failed, error) => (
                RailState::Failed,
                Some(error.map_or("failed".into(), |it| format!("failed [{}]", it.cause))),
            ),
            (Stage::Done, Some(error)) if error.cause == Cause::BELOW_LINE_RATE => {
                let row = rail.path.as_ref().and_then(|path| self.bandwidth_on(path));
                let rate = row.map(|row| format!(", at {}", units::bit_rate(row.bits_per_second)));
                (RailState::Slow, Some(format!("is slow{}", rate.unwrap_or_default())))
            }
            (Stage::Done, _) => {
                let why = ends
                    .iter()
                    .find_map(|&(machine, port)| diagnose::rails::degraded(machine, port?));
                (if why.is_some() { RailState::Degraded } else { RailState::Ok }, why)
            }
        };
        let [device, peer_device] =
            rail.ports.each_ref().map(|name| Some(DeviceRequest::from(name.as_ref()?).to_string()));
        Some(RailResult { name, device, peer_device, state, why })
    }

    fn add_general_findings(&self, paths: &[&Path], findings: &mut Vec<Finding>) {
        findings.extend(self.notes.iter().cloned());
        if let ([Some(client), Some(server)], true) = (self.machines(), self.is_off_the_rails) {
            findings.push(diagnose::rails::no_rail_in_common([client, server]));
        }
        for &role in Role::ALL {
            let ports: Vec<_> = paths.iter().filter_map(|path| path.device(role)).collect();
            let serves_twice = (1..ports.len()).any(|place| ports[..place].contains(&ports[place]));
            if let ([Some(client), Some(server)], true) = (self.machines(), serves_twice) {
                let fewer = diagnose::rails::with_fewer_rails([client, server]);
                findings.extend(fewer.map(|(machine, why)| {
                    why.note(&machine.name, "its ports served more than one")
                }));
            }
        }
        let has_address = |role: Role| {
            let machine = self.machines()[role as usize];
            let mut ends =
                paths.iter().filter(|path| path.via == Via::Verbs).map(|it| it.end(role));
            ends.any(|end| {
                let port = machine.zip(end.rdma.as_ref()).and_then(|(it, end)| it.port(&end.name));
                port.is_some_and(|port| !port.addresses.is_empty())
            })
        };
        if self.job.path.via.is_none() && has_address(Role::Client) && has_address(Role::Server) {
            findings.extend(
                self.machines().into_iter().flatten().find_map(diagnose::rails::without_cm),
            );
        }
        findings.extend(diagnose::shared_server(self.shared_with, self.waited_ns));
        findings.extend(diagnose::lost_messages(&self.latency, &self.bandwidth));
        if let Some(result) = &self.doctor {
            super::doctor::add_findings(self, result, findings);
        }
        findings.extend(
            self.profile.iter().filter(|_| self.job.profile).filter_map(diagnose::profile::of_test),
        );
    }
}

/// The client's port, or else the server's. Both, where the client's serves several rails.
fn rail_names(rails: &[Rail]) -> Vec<String> {
    let name = |rail: &Rail| {
        let is_shared = rails.iter().filter(|it| it.ports[0] == rail.ports[0]).count() > 1;
        let ports = rail.ports.iter().flatten().take(if is_shared { 2 } else { 1 });
        ports.map(|port| DeviceRequest::from(port).to_string()).collect::<Vec<_>>().join(" to ")
    };
    rails.iter().map(name).collect()
}

/// A port is unused only if no rail used it.
fn summary(paths: &[&Path]) -> Option<PathSummary> {
    let mut summary = PathSummary::from(*paths.first()?);
    summary.unused_ports.retain(|port| paths.iter().all(|path| path.unused.contains(port)));
    Some(summary)
}
