//! Our own end of a test, for the timed part alone.

use measure::TimedSpans;
use model::profile::{Layer, LayerTime, Part, Time, sum};
use model::{Path, Role};
use profile::linux::{PerfAccess, SampleTarget, Sampler, SamplerOptions};
use profile::{LayerMap, default_rate, trim};

/// The server's part must fit a control message.
const MOST_STACKS: usize = 300;

pub(crate) struct TestProfile {
    sampler: Result<Option<Sampler>, String>,
    access: PerfAccess,
    timed: TimedSpans,
    role: Role,
}

impl TestProfile {
    /// Follows the calling thread, and those that it starts.
    pub fn start(role: Role, path: &Path, timed: &TimedSpans) -> Self {
        let (access, within) = (PerfAccess::of_this_user(), timed.clone());
        timed.clear();
        let options = SamplerOptions {
            target: SampleTarget::ThisThread,
            access,
            sample_ns: 1_000_000_000 / u64::from(default_rate()),
            map: LayerMap::default(),
            // On one machine both ends would count the same work.
            wants_outside: role == Role::Client || !path.same_machine,
            steady_ns: Some(Box::new(move |span| within.overlap(span))),
        };
        Self { sampler: Sampler::start(options), access, timed: timed.clone(), role }
    }

    pub fn finish(self, host: &str, subject: String) -> Part {
        let mut part = match self.sampler {
            Ok(sampler) => sampler.map(|it| it.finish(false)).unwrap_or_default(),
            Err(why) => Part { missing: vec![why], ..Part::default() },
        };
        part.missing.extend(self.access.what_is_missing());
        trim(&mut part, MOST_STACKS);
        let wall_ns = self.timed.overlap(0..profile::linux::now_ns());
        // The kernel's time was not sampled, and must not seem to be none. Nor can a worker's wait be
        // told from that of the thread that only waits for it, so neither is claimed.
        if self.access == PerfAccess::UserSpace {
            let mut layers = part.main_phase().layers;
            for layer in &mut layers {
                layer.wait_ns = 0;
                layer.reasons.retain(|it| it.time != Time::Wait);
                layer.functions.retain(|it| it.time != Time::Wait);
            }
            let seen_ns: u64 = layers.iter().map(|it| it.cpu_ns).sum();
            let unseen_ns = wall_ns.saturating_sub(seen_ns);
            layers.push(LayerTime::of(
                Layer::Unknown,
                Time::Cpu,
                "in the kernel, or waiting",
                unseen_ns,
            ));
            part.stacks.retain(|it| it.time != Time::Wait);
            part = Part {
                layers: sum(layers.iter()),
                startup: None,
                steady: None,
                has_waits: false,
                ..part
            };
        }
        Part { host: host.to_owned(), role: Some(self.role), subject, wall_ns, ..part }
    }
}
