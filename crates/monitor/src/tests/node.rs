//! A node whose ports and counters a test changes between samples.

use std::collections::BTreeMap;
use std::time::Duration;

use model::machine::{LinkKind, Port, PortName};
use model::monitor::condition::Change;
use model::monitor::probe::ProbeRound;
use model::monitor::sample::{PortSample, Reading};
use model::snapshot::{PortSnapshot, Snapshot};

use crate::{MonitorOptions, Tracker};

pub const HOLD: u64 = 600;
/// The number of the port that is no rail.
pub const STORAGE: usize = 8;

const COUNTERS: [&str; 12] = [
    "link_downed",
    "symbol_error",
    "port_rcv_errors",
    "port_rcv_remote_physical_errors",
    "port_xmit_data",
    "port_rcv_data",
    "local_ack_timeout_err",
    "rnr_nak_retry_err",
    "out_of_buffer",
    "np_cnp_sent",
    "ethtool/rx_prio3_pause",
    "interface/carrier_down_count",
];

pub struct TestNode {
    pub tracker: Tracker,
    /// The next sample sees any change to it.
    pub snapshot: Snapshot,
    given: Option<Snapshot>,
    pub counters: Vec<BTreeMap<&'static str, u64>>,
    /// The next sample takes these.
    pub rounds: Vec<(String, ProbeRound)>,
    pub now: Duration,
    pub interval: Duration,
    announced: Vec<String>,
}

pub fn name(number: usize) -> PortName {
    PortName { device: format!("hca{number}"), port: 1 }
}

impl TestNode {
    /// Eight rails beside GPUs and a storage port, a day after boot. No sample has been taken.
    pub fn unsampled(options: MonitorOptions) -> Self {
        let port = |number| {
            let mut port = Port::new(name(number), LinkKind::InfiniBand, "active");
            port.bits_per_second = Some(400_000_000_000);
            port.adapter.model = Some("15b3:1021".into());
            port.adapter.pci_address = Some(format!("0000:1{number}:00.0"));
            port.adapter.beside_gpu = number != STORAGE;
            port
        };
        let mut snapshot = Snapshot::of_ports((0..=STORAGE).map(port).collect());
        snapshot.ports =
            (0..=STORAGE).map(|it| PortSnapshot { name: name(it), ..Default::default() }).collect();
        snapshot.machine.gpu_count = 8;
        Self {
            tracker: Tracker::new(MonitorOptions { hold: Duration::from_secs(HOLD), ..options }),
            snapshot,
            given: None,
            counters: vec![COUNTERS.map(|name| (name, 0)).into(); STORAGE + 1],
            rounds: Vec::new(),
            now: Duration::from_secs(86_400),
            interval: Duration::from_secs(1),
            announced: Vec::new(),
        }
    }

    pub fn new() -> Self {
        let mut node = Self::unsampled(MonitorOptions::default());
        assert_eq!(node.run(2), [""; 0]);
        node
    }

    pub fn port(&mut self, number: usize) -> &mut Port {
        self.snapshot.machine.ports.iter_mut().find(|it| it.name == name(number)).unwrap()
    }

    pub fn raise(&mut self, number: usize, counter: &str, by: u64) {
        *self.counters[number].get_mut(counter).unwrap() += by;
    }

    pub fn sample(&mut self) {
        self.now += self.interval;
        if self.given.as_ref() != Some(&self.snapshot) {
            self.tracker.add_snapshot(self.snapshot.clone());
            self.given = Some(self.snapshot.clone());
        }
        let sample = |(number, counters): (usize, &BTreeMap<&str, u64>)| PortSample {
            name: name(number),
            interfaces: Vec::new(),
            unreadable: Vec::new(),
            readings: counters
                .iter()
                .map(|(name, &value)| (name.to_string(), Reading { value, at: self.now }))
                .collect(),
        };
        let mut samples: Vec<_> = self.counters.iter().enumerate().map(sample).collect();
        samples.retain(|it| self.snapshot.machine.port(&it.name).is_some());
        for (change, it) in
            self.tracker.add_sample(self.now, &samples, std::mem::take(&mut self.rounds))
        {
            let mark = if it.unhealthy && change != Change::Cleared { " 503" } else { "" };
            self.announced
                .push(format!("{change}{mark} [{}] {}", it.finding.cause, it.finding.summary));
        }
    }

    /// Takes that many samples, and returns all that was announced since the last call.
    pub fn run(&mut self, samples: u64) -> Vec<String> {
        self.run_with(samples, |_| {})
    }

    /// Like [`Self::run`], and calls `change` ahead of each sample.
    pub fn run_with(&mut self, samples: u64, mut change: impl FnMut(&mut Self)) -> Vec<String> {
        for _ in 0..samples {
            change(self);
            self.sample();
        }
        std::mem::take(&mut self.announced)
    }

    pub fn is_healthy(&self) -> bool {
        self.tracker.conditions().iter().all(|it| !it.condition.unhealthy)
    }
}
