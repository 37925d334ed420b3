//! Divides the threads' time into pools. Each finding takes its share out of them, so no time is
//! counted twice, and the shares never add up to more than all of it.

use model::profile::CountedCall::{IbvReqNotifyCq, RdmaGetCmEvent};
use model::profile::{Activity, Layer, LayerTime, Part, Reason, Share, Time};

use super::JobProfile;

pub(super) const KERNEL_STACK: [Layer; 4] =
    [Layer::Uverbs, Layer::ConnectionManager, Layer::Core, Layer::Driver];

/// A helper's waking costs the thread that it displaces this many times the helper's own time,
/// because there is also a timer's interrupt and two context switches.
const WAKE_COST: f64 = 4.0;

#[derive(Debug, Clone, Copy, PartialEq, strum::EnumCount)]
pub(super) enum Pool {
    /// The program's own work, and its own waits such as for a file.
    Application,
    /// The program waits for a GPU.
    Gpu,
    /// The middleware works, for a reason that its stacks show.
    MiddlewareWork,
    /// The middleware runs, and its stacks do not show why.
    MiddlewareOther,
    /// The middleware's registration cache.
    Registration,
    /// libibverbs, librdmacm and the provider.
    Verbs,
    /// The kernel's RDMA stack, and waits for the adapter's firmware.
    Kernel,
    /// The middleware polls, and finds nothing to do.
    Progress,
    /// The program's own loop polls empty queues.
    Spinning,
    /// Asleep until an RDMA event comes, or anywhere in the middleware.
    Asleep,
    /// Ready to run in a communication call, without a CPU.
    ReadyInCall,
    /// The same, anywhere else.
    ReadyElsewhere,
    /// Time without a stack, and time that no finding is about.
    Other,
}

use Pool::*;

/// Waiting for the other end, awake or asleep.
pub(super) const WAITING: [Pool; 3] = [Progress, Spinning, Asleep];
pub(super) const READY: [Pool; 2] = [ReadyInCall, ReadyElsewhere];

/// What is left of the steady run's time. The amounts are shares of it, without our own overhead.
#[derive(Clone)]
pub(super) struct TimeBudget {
    pub total_ns: f64,
    left: [f64; <Pool as strum::EnumCount>::COUNT],
}

/// Returns `None` for time that is not the program's.
fn pool(layer: Option<Layer>, share: &Share, uses_events: bool) -> Option<Pool> {
    let is = |reasons: &[Reason]| reasons.iter().any(|reason| reason.name() == share.name);
    let is_work = |activities: &[Activity]| activities.iter().any(|it| it.name() == share.name);
    let is_own = matches!(layer, Some(Layer::Application | Layer::OtherKernel));
    let is_kernels = layer.is_some_and(|it| KERNEL_STACK.contains(&it));
    let is_rdma = layer.is_some_and(Layer::is_rdma);
    Some(match share.time {
        Time::Outside => return None,
        _ if layer == Some(Layer::Profiler) || is(&[Reason::CountingCalls]) => return None,
        _ if is_own && is(&[Reason::Gpu]) => Gpu,
        Time::Wait if is(&[Reason::Cpu, Reason::Interrupts]) && is_rdma => ReadyInCall,
        Time::Wait if is(&[Reason::Cpu, Reason::Interrupts]) => ReadyElsewhere,
        Time::Wait if is(&[Reason::Completion, Reason::ConnectionManager]) => Asleep,
        Time::Wait if layer == Some(Layer::Middleware) => Asleep,
        // `poll` does not show what it waits for. If the program asks for RDMA events, we assume
        // that it waits for those.
        Time::Wait if is(&[Reason::Poll]) && uses_events => Asleep,
        Time::Wait if is(&[Reason::Poll]) => Other,
        Time::Wait if is(&[Reason::Firmware]) => Kernel,
        _ if is_own => Application,
        _ if is_kernels => Kernel,
        Time::Wait => Other,
        Time::Cpu if is(&[Reason::BareProgress]) => Progress,
        Time::Cpu if is_work(&[Activity::RegistrationCache]) => Registration,
        Time::Cpu => match layer {
            Some(Layer::Middleware) if is(&[Reason::OwnCode, Reason::Locks, Reason::Clock]) => {
                MiddlewareOther
            }
            Some(Layer::Middleware) => MiddlewareWork,
            Some(Layer::Librdmacm | Layer::Libibverbs | Layer::Provider) => Verbs,
            _ => Other,
        },
    })
}

/// One part's nanoseconds in `pools`.
pub(super) fn ns_in(part: &Part, pools: &[Pool]) -> f64 {
    let shares =
        part.main_layers().iter().flat_map(|layer| layer.reasons.iter().map(move |it| (layer, it)));
    let is_in = |layer: &LayerTime, share| {
        pool(Layer::named(&layer.name), share, false).is_some_and(|it| pools.contains(&it))
    };
    shares
        .filter(|(layer, share)| is_in(layer, share))
        .fold(0.0, |sum, (_, share)| sum + share.ns as f64)
}

impl TimeBudget {
    pub fn of(job: &JobProfile<'_>) -> Self {
        const FEW_CALLS: f64 = 10.0;
        let uses_events = job.calls(&[IbvReqNotifyCq, RdmaGetCmEvent]).0 > FEW_CALLS;
        let (mut left, mut counting_ns) = ([0.0; _], 0.0);
        for layer in &job.main.layers {
            for share in &layer.reasons {
                match pool(Layer::named(&layer.name), share, uses_events) {
                    Some(pool) => left[pool as usize] += share.ns as f64,
                    None if share.time == Time::Cpu => counting_ns += share.ns as f64,
                    None => {}
                }
            }
        }
        // Helper threads are left out, and so is the wait for a CPU that their waking causes.
        let ready_ns: f64 = READY.iter().map(|&pool| left[pool as usize]).sum();
        let kept =
            1.0 - (WAKE_COST * job.sum(|part| part.idle_cpu_ns) / ready_ns.max(1.0)).min(1.0);
        READY.iter().for_each(|&pool| left[pool as usize] *= kept);
        let total_ns = left.iter().sum::<f64>().max(job.unseen_ns()).max(1.0);
        let mut budget = Self { total_ns, left: left.map(|ns| ns / total_ns) };
        budget.separate_spinning(job, counting_ns);
        budget
    }

    /// A polling loop runs partly in the provider and partly in its callers, and that part is not
    /// their own work.
    fn separate_spinning(&mut self, job: &JobProfile<'_>, counting_ns: f64) {
        let progress = self.left(&[Progress]);
        let spinning = match job.has_calls() {
            true => (job.of_calls(|calls| calls.spin_ns) - counting_ns) / self.total_ns - progress,
            // A post is brief, so the provider's time is the best estimate that is left.
            false if progress == 0.0 => {
                job.main.of_layers(Time::Cpu, &[Layer::Provider]) as f64 / self.total_ns
            }
            false => 0.0,
        };
        let has_middleware = self.left(&[Progress, MiddlewareOther]) > 0.0;
        let caller = if has_middleware { MiddlewareOther } else { Application };
        let unsampled = job.parts.iter().all(|part| part.samples == 0).then_some(Other);
        let from = Vec::from_iter([Verbs, caller].into_iter().chain(unsampled));
        self.left[Spinning as usize] = self.take(spinning, &from);
    }

    pub fn left(&self, pools: &[Pool]) -> f64 {
        pools.iter().map(|&pool| self.left[pool as usize]).sum()
    }

    /// Takes up to `most`, emptying the pools in their order. Returns how much it got.
    pub fn take(&mut self, most: f64, pools: &[Pool]) -> f64 {
        let mut taken = 0.0;
        for &pool in pools {
            let more = self.left[pool as usize].min(most - taken).max(0.0);
            self.left[pool as usize] -= more;
            taken += more;
        }
        taken
    }

    /// Takes up to `most`, from each pool in proportion to its size.
    pub fn take_evenly(&mut self, most: f64, pools: &[Pool]) -> f64 {
        let fraction = (most / self.left(pools).max(f64::MIN_POSITIVE)).min(1.0);
        pools.iter().map(|&pool| self.take(fraction * self.left(&[pool]), &[pool])).sum()
    }

    pub fn take_all(&mut self, pools: &[Pool]) -> f64 {
        self.take(1.0, pools)
    }
}
