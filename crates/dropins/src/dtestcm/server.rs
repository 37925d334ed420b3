//! The server: waits for one client, accepts its connections, and stays until it has closed them.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use diagnose::DropInFailure;
use measure::connect::transport::{CmTransport, DaplTransport};
use measure::connect::{ConnectTransport, ConnectWorker, ConnectionStats};
use model::text::counted;
use model::{Fault, QpType, units};
use protocol::dtestcm::{PORT, Record, Terms};

use super::adapter::{Adapter, Chooser};
use super::door::{Caller, Door};
use super::run::{Measured, Run, Times};

/// For the last events of a client that has gone.
const GRACE: Duration = Duration::from_millis(500);

pub(super) fn run(run: &Run<'_>) -> Result<Measured, DropInFailure> {
    let chooser = run.chooser();
    let mut adapter = chooser.for_server(None)?;
    run.announce(&adapter);
    // Ahead of making endpoints, so that a client started together with us can wait for that.
    let door = RefCell::new(Door::open(run.console)?);
    let server = Server { run, chooser, door, better: Cell::new(None) };
    loop {
        let it = &adapter;
        let measured = match adapter.direct {
            Some(_) => {
                run.measure::<CmTransport>(it, None, |worker, times| server.test(it, worker, times))
            }
            None => run
                .measure::<DaplTransport>(it, None, |worker, times| server.test(it, worker, times)),
        };
        let Some(better) = server.better.take() else { return measured };
        adapter = better;
        run.tell_choice(&adapter);
    }
}

struct Server<'a, 'r> {
    run: &'r Run<'a>,
    chooser: Chooser<'a>,
    door: RefCell<Door<'a>>,
    /// Set to start again on the port to which the client's route leads.
    better: Cell<Option<Adapter<'a>>>,
}

impl<'a> Server<'a, '_> {
    fn test<T: ConnectTransport>(
        &self,
        adapter: &Adapter<'a>,
        worker: &mut ConnectWorker<'a, T>,
        times: &mut Times,
    ) -> Result<(), DropInFailure> {
        let run = self.run;
        for (qualifier, port) in run.ports() {
            worker.listen(port)?;
            run.say(&format!(" Server ready on port {qualifier}"));
        }
        run.say(&format!("{} Conn server waiting for client, port {PORT} ", std::process::id()));
        let ours = run.options.terms(adapter.direct.is_some());
        let record =
            Record { address: worker.address(), provider: adapter.name.clone(), terms: Some(ours) };
        let start = Instant::now();
        let deadline = run.options.timeout.map(|timeout| start + timeout);
        loop {
            let called = self.await_caller(deadline);
            times.idle = start.elapsed();
            called?;
            if adapter.chosen.is_some() {
                let best = self.chooser.for_server(self.door.borrow().reached())?;
                if best.direct != adapter.direct {
                    self.better.set(Some(best));
                    return Ok(());
                }
            }
            self.door.borrow_mut().tell(Some(record.to_bytes()));
            if self.await_first_request(worker, ours, deadline)? {
                break;
            }
            self.door.borrow_mut().tell(None);
        }
        self.door.borrow_mut().shut();
        run.say(" Accepting...");
        self.accept_all(worker)?;
        let all = format!(" ALL {} CONNECTED on Server!", run.options.count);
        [" Completing...", "", &all, ""].iter().for_each(|line| run.say(line));
        self.await_close(worker, times)
    }

    fn await_caller(&self, deadline: Option<Instant>) -> Result<(), DropInFailure> {
        let (run, mut door) = (self.run, self.door.borrow_mut());
        run.progress.begin("waiting for a client", 0);
        loop {
            run.watch.check()?;
            door.attend();
            if door.client().is_some() {
                return Ok(());
            } else if has_passed(deadline) {
                return Err(self.no_client());
            }
            run.watch.sleep(door.fd().as_slice());
        }
    }

    fn no_client(&self) -> DropInFailure {
        DropInFailure::NoClient {
            waited_ns: units::nanos(self.run.options.silence()),
            tcp_port: PORT,
        }
    }

    /// Returns false if all callers have turned out to be no clients.
    fn await_first_request<T: ConnectTransport>(
        &self,
        worker: &mut ConnectWorker<'a, T>,
        ours: Terms,
        deadline: Option<Instant>,
    ) -> Result<bool, DropInFailure> {
        let has_begun = |tally: &ConnectionStats| tally.established + tally.failed() > 0;
        let conflict = || self.client(Caller::terms).flatten()?.conflict(ours);
        let patience = self.run.options.silence_while_preparing();
        let is_late = Cell::new(false);
        let done = |tally: &ConnectionStats| {
            if !has_begun(tally) && self.door.borrow_mut().glance() {
                is_late.set(self.door.borrow_mut().show_out_idlers(patience));
            }
            let is_over = is_late.get() || self.our_client_has_left() || conflict().is_some();
            has_begun(tally) || is_over || self.client(|_| ()).is_none()
        };
        worker.serve(done, None)?;
        if let Some(how) = conflict() {
            Err(DropInFailure::FlagsDiffer(how))
        } else if has_begun(&worker.stats) {
            Ok(true)
        } else if self.client(|_| ()).is_some() {
            Err(Fault::peer_lost("it took the server's address, but made no connection").into())
        } else if has_passed(deadline) {
            Err(self.no_client())
        } else {
            Ok(false)
        }
    }

    fn accept_all<T: ConnectTransport>(
        &self,
        worker: &mut ConnectWorker<'a, T>,
    ) -> Result<(), DropInFailure> {
        let count = u64::from(self.run.options.count);
        self.run.progress.begin("accepting", 0);
        let served = self.serve(worker, |tally| tally.established + tally.failed() >= count);
        let made = worker.stats.established;
        let so_far = format!("{made} of {}", counted(count, "connection"));
        match served {
            Ok(()) | Err(Fault::NoAnswer { .. }) if made < count && !self.client_is_ours() => {
                Err(DropInFailure::ClientStopped { made, wanted: count })
            }
            Ok(()) if made < count => Err(Fault::peer_lost(format!("it made {so_far}")).into()),
            served => Ok(served?),
        }
    }

    fn await_close<T: ConnectTransport>(
        &self,
        worker: &mut ConnectWorker<'a, T>,
        times: &mut Times,
    ) -> Result<(), DropInFailure> {
        let (run, count) = (self.run, u64::from(self.run.options.count));
        let is_ours = self.client_is_ours();
        let has_finished = || self.client(Caller::has_finished) == Some(true);
        // Our own client has agreed on the count, so its strangers are someone else's.
        let wants_more = |tally: &ConnectionStats| !is_ours && tally.rejected > 0;
        let its_delay = self.client(Caller::terms).flatten().map_or(0, |terms| terms.delay_ms);
        let delay = run.options.delay.max(Duration::from_millis(its_delay.into()));
        run.hold(worker, delay, times, |tally| {
            self.door.borrow_mut().attend();
            wants_more(tally) || (self.our_client_has_left() && !has_finished())
        })?;

        run.trace(" Server waiting for disconnect...");
        run.progress.begin("waiting for the client to disconnect", 0);
        let is_datagram = run.options.qp_type == QpType::Ud;
        let is_done = |tally: &ConnectionStats| match (is_ours, is_datagram) {
            (true, _) => has_finished() && (is_datagram || tally.closed >= count),
            (false, false) => tally.closed >= count,
            // It may yet have to ask again for an answer that was lost.
            (false, true) => self.client(|client| !client.has_left) != Some(true),
        };
        self.serve(worker, |tally| is_done(tally) || wants_more(tally))?;
        if wants_more(&worker.stats) {
            return Err(DropInFailure::TooManyRequests {
                wanted: count,
                refused: worker.stats.rejected,
            });
        }
        match is_done(&worker.stats) || has_finished() {
            true => Ok(()),
            false => Err(Fault::peer_lost("it left before it had finished").into()),
        }
    }

    /// Answers the client until `done`, or until it has gone or been silent for too long.
    fn serve<T: ConnectTransport>(
        &self,
        worker: &mut ConnectWorker<'a, T>,
        done: impl Fn(&ConnectionStats) -> bool,
    ) -> Result<(), Fault> {
        // Another program may hang up as soon as it has the address, so that alone is no sign.
        let has_gone = |tally: &ConnectionStats| {
            self.door.borrow_mut().glance();
            let holds_none = tally.closed >= tally.established;
            self.our_client_has_left()
                || (holds_none && self.client(|it| it.has_left) == Some(true))
        };
        worker.serve(|tally| has_gone(tally) || done(tally), Some(self.run.options.silence()))?;
        match worker.serve(done, Some(GRACE)) {
            Err(Fault::NoAnswer { .. }) => Ok(()),
            served => served,
        }
    }

    fn client<T>(&self, ask: impl FnOnce(&Caller) -> T) -> Option<T> {
        self.door.borrow().client().map(ask)
    }

    fn client_is_ours(&self) -> bool {
        self.client(Caller::terms).flatten().is_some()
    }

    fn our_client_has_left(&self) -> bool {
        self.client(|client| client.has_left && client.terms().is_some()) == Some(true)
    }
}

fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}
