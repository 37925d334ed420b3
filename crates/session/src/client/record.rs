//! All that a run has learned so far.

use model::fault::observe;
use model::machine::Counters;
use model::path::Negotiated;
use model::placement::Placement;
use model::profile::Part;
use model::snapshot::DoctorResult;
use model::transfer::{BandwidthRow, LatencyRow};
use model::{Fault, Finding, Job, Machine, Observation, Path, Role};
use protocol::{Message, Outcome};

use super::parts::Parts;
use super::rail::Rail;

pub(super) struct Record<'a> {
    pub job: &'a Job,
    /// As the user named it.
    pub server_name: Option<&'a str>,
    pub client: Option<Machine>,
    pub server: Option<Machine>,
    pub serve_flags: Option<model::serve_flags::ServeFlags>,
    pub notes: Vec<Finding>,
    pub partial: bool,
    pub tcp_fallback: bool,
    /// The ports were left to us, and the two machines have no rail in common.
    pub is_off_the_rails: bool,
    pub latency: Vec<LatencyRow>,
    pub bandwidth: Vec<BandwidthRow>,
    pub doctor: Option<DoctorResult>,
    pub profile: Vec<Part>,
    pub parts: Parts,
    /// When a connect test had all its connections up.
    pub connected: Option<std::time::Instant>,
    pub started: String,
    /// Never empty: the first also holds what goes wrong before any path is chosen.
    pub rails: Vec<Rail>,
    /// The place among them of the one in use.
    pub current: usize,
    pub shared_with: u64,
    pub waited_ns: u64,
}

impl<'a> Record<'a> {
    pub fn new(job: &'a Job, server_name: Option<&'a str>) -> Self {
        Self {
            job,
            server_name,
            client: None,
            server: None,
            serve_flags: None,
            notes: Vec::new(),
            partial: false,
            tcp_fallback: false,
            is_off_the_rails: false,
            latency: Vec::new(),
            bandwidth: Vec::new(),
            doctor: None,
            profile: Vec::new(),
            parts: Parts::default(),
            connected: None,
            started: model::report::now(),
            rails: vec![Rail::default()],
            current: 0,
            shared_with: 0,
            waited_ns: 0,
        }
    }

    /// The one in use.
    pub fn rail(&mut self) -> &mut Rail {
        &mut self.rails[self.current]
    }

    /// Not the run over TCP that `check` sets beside the one over RDMA. Unless the user asked for
    /// profiles, one rail shows the layers of all.
    pub fn profiles(&self, test: &model::Test, path: &Path) -> bool {
        let is_main = self.rails[self.current].path.as_ref().is_some_and(|it| it.via == path.via);
        self.job.profiles(test) && is_main && (self.job.profile || self.profile.is_empty())
    }

    pub fn fault(&mut self, role: Role, fault: Fault) {
        self.partial |= fault == Fault::Interrupted;
        self.observe(Observation { role, fault, count: 1 });
    }

    pub fn observe(&mut self, seen: Observation) {
        self.parts.observe(&seen);
        observe(&mut self.rail().seen, seen.role, seen.fault, seen.count);
    }

    /// Records a refusal as the server's fault, and fails.
    pub fn unless_refused(&mut self, message: Message) -> Result<Message, Fault> {
        let Message::Refused { fault } = message else { return Ok(message) };
        self.fault(Role::Server, fault);
        Err(Fault::Stopped)
    }

    pub fn negotiated(&mut self, client: Option<Negotiated>, server: Option<Negotiated>) {
        for (end, negotiated) in self.rail().ends.iter_mut().zip([client, server]) {
            end.negotiated = negotiated.or(end.negotiated);
        }
    }

    /// Takes in where the two ends of a test ran, unless it is the TCP that is set beside RDMA.
    pub fn placed(&mut self, path: &Path, placements: [&Placement; 2]) {
        let rail = self.rail();
        if rail.path.as_ref().is_some_and(|main| main.via == path.via) {
            rail.ends.iter_mut().zip(placements).for_each(|(end, it)| end.placement.add(it));
        }
    }

    /// Takes in our counters' changes over a test, and all but the figures of the server's side.
    pub fn outcome(&mut self, counters: Counters, server: &Outcome) {
        for (end, counters) in self.rail().ends.iter_mut().zip([counters, server.counters.clone()])
        {
            for (name, rise) in counters {
                let total = end.counters.entry(name).or_default();
                *total = total.saturating_add(rise);
            }
        }
        // uDAPL is loaded only once a test needs it.
        self.client.iter_mut().for_each(|machine| machine.libraries = inventory::libraries());
        self.server
            .iter_mut()
            .for_each(|machine| machine.libraries.extend(server.libraries.clone()));
        for seen in &server.faults {
            self.observe(Observation { role: Role::Server, ..seen.clone() });
        }
        self.shared_with = self.shared_with.max(server.shared_with);
        self.waited_ns = self.waited_ns.saturating_add(server.waited_ns);
        self.notes.extend(diagnose::refused_connections(server.refused_connections));
    }
}
