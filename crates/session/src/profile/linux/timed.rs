//! Our own end of a test, for the timed part alone.

use measure::Timed;
use model::profile::{LayerTime, Part, Time, layer, sum};
use model::{Path, Role};
use profile::linux::{Access, Options, Sampler, Target, default_rate};
use profile::{LayerMap, trim};

use super::unsampled;

/// The server's part must fit a control message.
const MOST_STACKS: usize = 300;

pub(crate) struct TestProfile {
    sampler: Result<Sampler, String>,
    access: Access,
    timed: Timed,
    role: Role,
}

impl TestProfile {
    /// Follows the calling thread, and those that it starts.
    pub fn start(role: Role, path: &Path, timed: &Timed) -> Self {
        let (access, within) = (Access::of_this_user(), timed.clone());
        timed.clear();
        let options = Options {
            target: Target::ThisThread,
            access,
            sample_ns: 1_000_000_000 / u64::from(default_rate()),
            map: LayerMap::default(),
            // On one machine both ends would count the same work.
            wants_outside: role == Role::Client || !path.same_machine,
            steady_ns: Box::new(move |span| within.overlap(span)),
        };
        let sampler = match access {
            Access::Nothing => Err(String::new()),
            _ => Sampler::start(options).map_err(|error| unsampled::why(&error)),
        };
        Self { sampler, access, timed: timed.clone(), role }
    }

    pub fn finish(self, host: &str, subject: String) -> Part {
        let recorded = self
            .sampler
            .and_then(|sampler| sampler.finish(false).map_err(|error| unsampled::why(&error)));
        let mut part =
            recorded.unwrap_or_else(|why| Part { missing: vec![why], ..Part::default() });
        part.missing.extend(self.access.lack());
        part.missing.retain(|line| !line.is_empty());
        trim(&mut part, MOST_STACKS);
        let wall_ns = self.timed.overlap(0..profile::linux::now_ns());
        // The kernel's time was not sampled, and must not seem to be none. Nor can a worker's wait be
        // told from that of the thread that only waits for it, so neither is claimed.
        if self.access == Access::UserSpace {
            let mut layers = part.main_phase().layers;
            for layer in &mut layers {
                layer.wait_ns = 0;
                layer.reasons.retain(|it| it.time != Time::Wait);
                layer.functions.retain(|it| it.time != Time::Wait);
            }
            let seen_ns: u64 = layers.iter().map(|it| it.cpu_ns).sum();
            let unseen_ns = wall_ns.saturating_sub(seen_ns);
            layers.push(LayerTime::of(
                layer::UNKNOWN,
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
