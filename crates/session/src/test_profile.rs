//! Profiles our own end of a test. Only the timed part of the test counts.

use measure::TimedSpans;
use model::profile::{Layer, LayerTime, Part, Time, sum};
use model::{Path, Role};
use profile::linux::{PerfAccess, SampleTarget, Sampler, SamplerOptions};
use profile::{LayerMap, default_rate, trim};

/// Limits the size of a profile, since the server's must fit in a control message.
const MOST_STACKS: usize = 300;

pub(crate) struct TestProfile {
    sampler: Result<Option<Sampler>, String>,
    access: PerfAccess,
    timed: TimedSpans,
    role: Role,
}

impl TestProfile {
    /// Starts to sample the calling thread, and the threads that it starts later.
    pub fn start(role: Role, path: &Path, timed: &TimedSpans) -> Self {
        let (access, within) = (PerfAccess::of_this_user(), timed.clone());
        timed.clear();
        let options = SamplerOptions {
            target: SampleTarget::ThisThread,
            access,
            sample_ns: 1_000_000_000 / u64::from(default_rate().0),
            map: LayerMap::default(),
            // Only one end counts the work outside its threads if both are on one machine.
            wants_outside: role == Role::Client || !path.same_machine,
            steady_ns: Some(Box::new(move |span| within.overlap(span))),
            rdma_work: None,
            place: None,
        };
        Self { sampler: Sampler::start(options), access, timed: timed.clone(), role }
    }

    pub fn finish(self, host: &str, subject: String) -> Part {
        let mut part = match self.sampler.and_then(|it| it.map(|it| it.finish(false)).transpose()) {
            Ok(sampled) => sampled.into_iter().flatten().next().unwrap_or_default().part,
            Err(why) => Part { missing: vec![why], ..Part::default() },
        };
        part.missing.extend(self.access.what_is_missing());
        trim(&mut part, MOST_STACKS);
        let wall_ns = self.timed.overlap(0..profile::linux::now_ns());
        // The kernel could not be sampled, but its time must not seem to be zero. We also cannot tell
        // a worker's waiting from that of the thread that joins it. So both are shown as unknown.
        if self.access == PerfAccess::UserSpace {
            let mut layers = part.main_phase().layers;
            for layer in &mut layers {
                layer.wait_ns = 0;
                layer.reasons.retain(|it| it.time != Time::Wait);
                layer.functions.retain(|it| it.time != Time::Wait);
            }
            let seen_ns: u64 = layers.iter().map(|it| it.cpu_ns).sum();
            let unseen_ns = wall_ns.saturating_sub(seen_ns);
            let unseen = "in the kernel, or waiting";
            layers.push(LayerTime::of(Layer::Unknown, Time::Cpu, unseen, unseen_ns));
            part.stacks.retain(|it| it.time != Time::Wait);
            let layers = sum(layers.iter());
            part = Part { layers, startup: None, steady: None, has_waits: false, ..part };
        }
        Part { host: host.to_owned(), role: Some(self.role), subject, wall_ns, ..part }
    }
}
