//! The server. It waits for one client, accepts its connections, and stays until they are closed.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use diagnose::DropInFailure;
use measure::connect::transport::{CmTransport, DaplTransport};
use measure::connect::{ConnectTransport, ConnectWorker, ConnectionStats};
use model::text::counted;
use model::{Fault, QpType, units};
use protocol::dtestcm::{DtestcmFlags, DtestcmRecord, PORT};

use super::adapter::{AdapterChooser, ChosenAdapter};
use super::results::{DtestcmResults, PhaseTimes};
use super::run::DtestcmRun;
use super::side_channel::{SideChannelListener, SideChannelPeer};

/// How long we wait for the last events of a client that has gone.
const LAST_EVENTS_WAIT: Duration = Duration::from_millis(500);

pub(super) fn run(run: &DtestcmRun<'_>) -> Result<DtestcmResults, DropInFailure> {
    let chooser = run.chooser();
    let mut adapter = chooser.for_server(None)?;
    run.announce(&adapter);
    // Listen before making the endpoints, so that a client that started with us is not refused.
    let listener = RefCell::new(SideChannelListener::open(run.console)?);
    let server = DtestcmServer { run, chooser, listener, better: Cell::new(None) };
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
        run.print_choice(&adapter);
    }
}

struct DtestcmServer<'a, 'r> {
    run: &'r DtestcmRun<'a>,
    chooser: AdapterChooser<'a>,
    listener: RefCell<SideChannelListener<'a>>,
    /// Set when the client's route leads to another port than the one that we chose before it came.
    /// The test then starts again on that port.
    better: Cell<Option<ChosenAdapter<'a>>>,
}

impl<'a> DtestcmServer<'a, '_> {
    fn test<T: ConnectTransport>(
        &self,
        adapter: &ChosenAdapter<'a>,
        worker: &mut ConnectWorker<'a, T>,
        times: &mut PhaseTimes,
    ) -> Result<(), DropInFailure> {
        let run = self.run;
        for (qualifier, port) in run.ports() {
            worker.listen(port)?;
            run.print(&format!(" Server ready on port {qualifier}"));
        }
        run.print(&format!("{} Conn server waiting for client, port {PORT} ", std::process::id()));
        let ours = run.options.flags(adapter.direct.is_some());
        let (address, provider) = (worker.address(), adapter.name.clone());
        let record = DtestcmRecord { address, provider, flags: Some(ours) };
        let start = Instant::now();
        let deadline = run.options.timeout.map(|timeout| start + timeout);
        loop {
            let arrived = self.await_peer(deadline);
            times.idle = start.elapsed();
            arrived?;
            if adapter.chosen.is_some() {
                let best = self.chooser.for_server(self.listener.borrow().dialled_ip())?;
                if best.direct != adapter.direct {
                    self.better.set(Some(best));
                    return Ok(());
                }
            }
            self.listener.borrow_mut().set_record(Some(record.to_bytes()));
            if self.await_first_request(worker, ours, deadline)? {
                break;
            }
            self.listener.borrow_mut().set_record(None);
        }
        self.listener.borrow_mut().stop_listening();
        run.print(" Accepting...");
        self.accept_all(worker)?;
        let all = format!(" ALL {} CONNECTED on Server!", run.options.count);
        run.print_all([" Completing...", "", &all, ""]);
        self.await_close(worker, times)
    }

    fn await_peer(&self, deadline: Option<Instant>) -> Result<(), DropInFailure> {
        let (run, mut listener) = (self.run, self.listener.borrow_mut());
        run.progress.begin("waiting for a client", 0);
        loop {
            run.stop.check()?;
            listener.poll();
            if listener.client().is_some() {
                return Ok(());
            } else if has_passed(deadline) {
                return Err(self.no_client());
            }
            run.stop.sleep(listener.fd().as_slice());
        }
    }

    fn no_client(&self) -> DropInFailure {
        let waited_ns = units::nanos(self.run.options.answer_timeout());
        DropInFailure::NoClient { waited_ns, tcp_port: PORT }
    }

    /// Waits for the first connection request. Returns false if no peer of the side channel turned
    /// out to be a client.
    fn await_first_request<T: ConnectTransport>(
        &self,
        worker: &mut ConnectWorker<'a, T>,
        ours: DtestcmFlags,
        deadline: Option<Instant>,
    ) -> Result<bool, DropInFailure> {
        let has_begun = |stats: &ConnectionStats| stats.established + stats.failed() > 0;
        let conflict = || self.client(SideChannelPeer::flags).flatten()?.conflict(ours);
        let timeout = self.run.options.first_answer_timeout();
        let is_late = Cell::new(false);
        let done = |stats: &ConnectionStats| {
            if !has_begun(stats) && self.listener.borrow_mut().poll_if_due() {
                is_late.set(self.listener.borrow_mut().drop_idle_peers(timeout));
            }
            let is_over = is_late.get() || self.our_client_has_left() || conflict().is_some();
            has_begun(stats) || is_over || self.client(|_| ()).is_none()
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
        let served = self.serve(worker, |stats| stats.established + stats.failed() >= count);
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
        times: &mut PhaseTimes,
    ) -> Result<(), DropInFailure> {
        let (run, count) = (self.run, u64::from(self.run.options.count));
        let is_ours = self.client_is_ours();
        let has_finished = || self.client(SideChannelPeer::has_finished) == Some(true);
        // Our own client has agreed on the count, so any further requests are another program's.
        let wants_more = |stats: &ConnectionStats| !is_ours && stats.rejected > 0;
        let its_delay =
            self.client(SideChannelPeer::flags).flatten().map_or(0, |flags| flags.delay_ms);
        let delay = run.options.delay.max(Duration::from_millis(its_delay.into()));
        run.hold(worker, delay, times, |stats| {
            self.listener.borrow_mut().poll();
            wants_more(stats) || (self.our_client_has_left() && !has_finished())
        })?;

        run.print_if_verbose(" Server waiting for disconnect...");
        run.progress.begin("waiting for the client to disconnect", 0);
        let is_datagram = run.options.qp_type == QpType::Ud;
        let is_done = |stats: &ConnectionStats| match (is_ours, is_datagram) {
            (true, _) => has_finished() && (is_datagram || stats.closed >= count),
            (false, false) => stats.closed >= count,
            // Stay until a stock UD client leaves. It may have to ask again for an answer that was
            // lost.
            (false, true) => self.client(|client| !client.has_left) != Some(true),
        };
        self.serve(worker, |stats| is_done(stats) || wants_more(stats))?;
        if wants_more(&worker.stats) {
            let refused = worker.stats.rejected;
            return Err(DropInFailure::TooManyRequests { wanted: count, refused });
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
        // Another program may close the side channel as soon as it has the address. So it has gone
        // only if it also holds no connection.
        let has_gone = |stats: &ConnectionStats| {
            self.listener.borrow_mut().poll_if_due();
            let holds_none = stats.closed >= stats.established;
            self.our_client_has_left()
                || (holds_none && self.client(|it| it.has_left) == Some(true))
        };
        let timeout = self.run.options.answer_timeout();
        worker.serve(|stats| has_gone(stats) || done(stats), Some(timeout))?;
        match worker.serve(done, Some(LAST_EVENTS_WAIT)) {
            Err(Fault::NoAnswer { .. }) => Ok(()),
            served => served,
        }
    }

    /// Asks something about the peer that is most likely the client, if there is one.
    fn client<T>(&self, ask: impl FnOnce(&SideChannelPeer) -> T) -> Option<T> {
        self.listener.borrow().client().map(ask)
    }

    fn client_is_ours(&self) -> bool {
        self.client(SideChannelPeer::flags).flatten().is_some()
    }

    fn our_client_has_left(&self) -> bool {
        self.client(|client| client.has_left && client.flags().is_some()) == Some(true)
    }
}

fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}
