//! One end of a test: the channels, then for each size a warm-up pass and a timed one.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use model::path::Negotiated;
use model::transfer::{CpuUse, EndFigures, Kind, TransferPlan};
use model::{Fault, Role, Via, units};
use protocol::{Message, out_of_turn};
use rustix::time::{ClockId, clock_gettime};

use super::affinity::Placement;
use super::channel::{Channel, Part, Setup};
use super::pace::{Expected, Idle, Pace, Stopwatch};
use super::rdma::Rdma;
use super::sockets::{Tcp, Udp};
use super::tally::Tally;
use super::{rally, stream};
use crate::Progress;
use crate::threads::{beside_each, free_within, share};

/// A large message may take longer than the timeout on a slow link: this much for each byte.
const PATIENCE_A_BYTE_NS: u64 = 50;
/// An unreliable request with no answer for this long is lost.
const LOST_AFTER_NS: u64 = 1_000_000_000;
/// /proc/stat counts in ticks of 10 ms.
const SHORTEST_FOR_MACHINE_CPU: Duration = Duration::from_millis(200);

/// What an end measured, even if the test then failed.
#[derive(Default)]
pub struct Run {
    /// At the client: for each size finished, its own figures and the server's.
    pub finished: Vec<[EndFigures; 2]>,
    /// Of a timed pass that did not finish.
    pub cut_short: Option<EndFigures>,
    pub negotiated: Option<Negotiated>,
    /// Errors that were still waiting to be read when the test failed.
    pub unread: Vec<Fault>,
}

pub fn run(setup: &Setup<'_>, progress: &Progress, run: &mut Run) -> Result<(), Fault> {
    if setup.plan.largest() > TransferPlan::MAX_BYTES
        || *setup.plan != setup.plan.settled(setup.path)
    {
        return Err(Fault::protocol("it sent a plan that does not suit the path"));
    }
    let needed = setup.plan.demand().memory_bytes * if setup.path.same_machine { 2 } else { 1 };
    if let Some(free) = inventory::available_memory().filter(|&free| free < needed) {
        let [needed, free] = [needed, free].map(|bytes| units::size(bytes >> 20 << 20));
        return Err(Fault::unsupported(format!(
            "the test needs {needed} of memory, and the {} has {free} free",
            setup.role
        )));
    }
    let engine = Engine { setup, progress, placement: Placement::new(setup)? };
    match setup.path.via {
        Via::Tcp => engine.run::<Tcp>(run),
        Via::Udp => engine.run::<Udp>(run),
        _ => engine.run::<Rdma>(run),
    }
}

struct Engine<'a> {
    setup: &'a Setup<'a>,
    progress: &'a Progress,
    placement: Placement,
}

/// What a pass is to do, over all threads.
#[derive(Clone, Copy)]
struct Pass {
    number: u8,
    bytes: u64,
    count: Option<u64>,
    time_ns: Option<u64>,
}

/// A thread's work for one pass.
struct Worker<'a, C> {
    index: usize,
    part: Part,
    channel: &'a mut C,
    tally: Tally,
    cpu: Duration,
}

impl Engine<'_> {
    fn run<C: Channel>(&self, run: &mut Run) -> Result<(), Fault> {
        let parts = self.parts();
        self.progress.begin("making the data connections", 0);
        let mut channels = self.placement.pinned(0, || {
            self.setup.link.stop_flags().cpus.note();
            C::connect(self.setup, &parts)
        })?;
        run.negotiated = channels.first().and_then(C::negotiated);
        let (link, ended) = (self.setup.link, self.each_size(&parts, &mut channels, run));
        if let Err(fault) = &ended {
            // Ahead of telling the other end, whose teardown would make more.
            if *fault != Fault::Interrupted {
                run.unread = channels.iter_mut().flat_map(C::last_words).collect();
            }
            // Ahead of the teardown, which the other end would otherwise take for failures.
            let _ = link.send(&Message::Stop);
        }
        let patience = if ended.is_ok() { link.timeout() } else { Duration::from_secs(1) };
        free_within(channels, patience, link.stop_flags());
        ended
    }

    fn each_size<C: Channel>(
        &self,
        parts: &[Part],
        channels: &mut [C],
        run: &mut Run,
    ) -> Result<(), Fault> {
        let (plan, mut number) = (self.setup.plan, 0);
        for (index, &bytes) in plan.sizes.iter().enumerate() {
            let stage =
                format!("{} via {}, {}", plan.kind, self.setup.path.via, units::size(bytes));
            self.progress
                .begin(stage, if plan.sizes.len() > 1 { plan.sizes.len() as u64 } else { 0 });
            self.progress.advance(index as u64);
            let mut pass = |time_ns, figures: &mut _| {
                // Higher ones mark probes and greetings.
                number = (number + 1) % 127;
                self.pass(
                    parts,
                    channels,
                    Pass { number, bytes, count: plan.count, time_ns },
                    figures,
                )
            };
            if plan.warmup() > 0 {
                pass(Some(plan.warmup()), &mut None)?;
            }
            self.progress.timed.during(|| pass(plan.time(), &mut run.cut_short))?;
            self.hand_in(run)?;
        }
        // Neither end may free what the other is still using.
        self.setup.link.send(&Message::Finish)?;
        self.setup.link.expect(&Message::Finish)
    }

    /// In the same order at both ends.
    fn parts(&self) -> Vec<Part> {
        let TransferPlan { threads, queue_pairs, direction, .. } = *self.setup.plan;
        let of_direction = |&initiator: &Role| {
            let initiates = initiator == self.setup.role;
            (0..threads).map(move |thread| Part {
                initiates,
                thread,
                lanes: share(queue_pairs, threads, thread) as usize,
            })
        };
        direction.initiators().iter().flat_map(of_direction).collect()
    }

    /// Gets a finished size's figures to the client.
    fn hand_in(&self, run: &mut Run) -> Result<(), Fault> {
        let (link, ours) = (self.setup.link, run.cut_short.take().unwrap_or_default());
        if self.setup.role == Role::Server {
            return link.send(&Message::Measured(Box::new(ours)));
        }
        let Message::Measured(theirs) = link.receive()? else { return Err(out_of_turn()) };
        run.finished.push([ours, *theirs]);
        Ok(())
    }

    fn pass<C: Channel>(
        &self,
        parts: &[Part],
        channels: &mut [C],
        pass: Pass,
        figures: &mut Option<EndFigures>,
    ) -> Result<(), Fault> {
        let Setup { plan, link, role, .. } = *self.setup;
        // The client's call says that it is ready, and that its last pass is over.
        if role == Role::Server {
            link.expect(&Message::Prepare)?;
        }
        channels
            .iter_mut()
            .try_for_each(|channel| channel.begin(pass.number, pass.bytes as usize))?;
        let inline_bytes = channels.first().map_or(0, C::inline_bytes);
        let active =
            parts.iter().zip(channels).filter(|(part, _)| part.initiates || plan.is_two_sided());
        let worker = |(index, (&part, channel)): (usize, (&Part, _))| {
            let tally = Tally::new(plan.interval(), part.initiates && plan.kind == Kind::Latency);
            Worker { index, part, channel, tally, cpu: Duration::ZERO }
        };
        let mut workers: Vec<Worker<'_, C>> = active.enumerate().map(worker).collect();
        let clock = Stopwatch::start();
        match role {
            Role::Client => {
                link.send(&Message::Prepare).and_then(|()| link.expect(&Message::Prepared))?
            }
            Role::Server => link.send(&Message::Prepared)?,
        }

        let (start, machine_before) = (Instant::now(), inventory::busy_time());
        let ended = self.run_workers(&mut workers, pass, clock);
        let (elapsed, machine) = (start.elapsed(), inventory::busy_time().zip(machine_before));
        let share = |busy: Duration| busy.as_secs_f64() / elapsed.as_secs_f64();
        let cpu = CpuUse {
            threads: share(workers.iter().map(|worker| worker.cpu).sum()),
            machine: machine
                .filter(|_| elapsed >= SHORTEST_FOR_MACHINE_CPU)
                .map(|(after, before)| share(after.saturating_sub(before))),
        };
        let (initiating, receiving): (Vec<_>, Vec<_>) =
            workers.into_iter().partition(|w| w.part.initiates);
        let flow = |workers: Vec<Worker<'_, C>>| {
            workers
                .into_iter()
                .map(|worker| worker.tally)
                .reduce(Tally::merge)
                .map(|all| all.smoothed().into_flow())
        };
        *figures = Some(EndFigures {
            initiated: flow(initiating),
            received: flow(receiving),
            cpu,
            inline_bytes,
        });
        ended
    }

    /// Each end tells the other how much it sent as soon as all its senders have finished.
    fn run_workers<C: Channel>(
        &self,
        workers: &mut [Worker<'_, C>],
        pass: Pass,
        clock: Stopwatch,
    ) -> Result<(), Fault> {
        let Setup { plan, link, .. } = *self.setup;
        let expected: Vec<Expected> = (0..plan.threads).map(|_| Expected::unknown()).collect();
        let senders = workers.iter().filter(|worker| worker.part.initiates).count();
        let (sent, unfinished) = (Mutex::new(vec![0; senders]), AtomicU64::new(senders as u64));
        let say_sent = || link.send(&Message::Sent { messages: sent.lock().unwrap().clone() });
        if senders == 0 {
            say_sent()?;
        }
        let work = |worker: &mut Worker<'_, C>| {
            let thread = worker.part.thread as usize;
            let pace = self.pace(worker.part, pass, clock);
            self.placement
                .pinned(worker.index, || worker.run(plan.kind, &pace, &expected[thread]))?;
            if worker.part.initiates {
                sent.lock().unwrap()[thread] = worker.tally.sent;
                if unfinished.fetch_sub(1, Relaxed) == 1 {
                    say_sent()?;
                }
            }
            Ok(())
        };
        beside_each(workers, link.stop_flags(), work, || {
            let Message::Sent { messages } = link.receive()? else {
                return Err(out_of_turn());
            };
            for (thread, expected) in expected.iter().enumerate() {
                expected.set(messages.get(thread).copied().unwrap_or(0));
            }
            Ok(())
        })
    }

    fn pace(&self, part: Part, pass: Pass, clock: Stopwatch) -> Pace<'_> {
        let Setup { plan, link, path, role, .. } = *self.setup;
        let threads = u64::from(plan.threads);
        let count =
            pass.count.map(|all| all / threads + u64::from(u64::from(part.thread) < all % threads));
        let bits = (pass.bytes * 8 * threads) as f64;
        let device = path.end(role).rdma.as_ref().map(|end| &*end.name.device);
        // All lanes share the wire, and each completes nothing until it reaches a signalled message.
        let unseen = match plan.kind {
            Kind::Latency => 2 * threads,
            Kind::Bandwidth => {
                u64::from(plan.pipeline(pass.bytes).signal_every) * u64::from(plan.queue_pairs)
            }
        };
        let carrying_ns = (pass.bytes * PATIENCE_A_BYTE_NS).saturating_mul(unseen);
        Pace {
            clock,
            count: count.unwrap_or(u64::MAX),
            time_ns: pass.time_ns.unwrap_or(u64::MAX),
            gap_ns: plan.bits_per_second.map(|rate| bits * 1e9 / rate as f64),
            lanes: part.lanes,
            reliable: plan.is_reliable(path.via),
            patience_ns: units::nanos(link.timeout()).saturating_add(carrying_ns),
            lost_after_ns: LOST_AFTER_NS.saturating_add(carrying_ns),
            idle: Idle::new(plan.wait, device),
            watch: link.stop_flags(),
        }
    }
}

impl<C: Channel> Worker<'_, C> {
    fn run(&mut self, kind: Kind, pace: &Pace<'_>, expected: &Expected) -> Result<(), Fault> {
        let cpu_time =
            || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        pace.watch.cpus.note();
        let before = cpu_time();
        let ended = match (kind, self.part.initiates) {
            (Kind::Latency, true) => rally::lead(self.channel, pace, &mut self.tally),
            (Kind::Latency, false) => rally::follow(self.channel, pace, expected),
            (Kind::Bandwidth, true) => stream::send(self.channel, pace, &mut self.tally),
            (Kind::Bandwidth, false) => {
                stream::receive(self.channel, pace, expected, &mut self.tally)
            }
        };
        self.cpu = cpu_time().saturating_sub(before);
        pace.watch.cpus.note();
        ended
    }
}
