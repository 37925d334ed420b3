//! The client. It reads the server's address from the side channel, connects, and disconnects.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use diagnose::DropInFailure;
use measure::connect::transport::{CmTransport, DaplTransport};
use measure::connect::{ConnectTransport, ConnectWorker, ConnectionStats};
use model::fault::errno::ECONNREFUSED;
use model::{Fault, Interrupt, units};
use protocol::dtestcm::{DtestcmRecord, FINISHED, PORT, RECORD_BYTES};
use session::control::dial;

use super::results::{DtestcmResults, PhaseTimes, has_faults};
use super::run::DtestcmRun;

/// How long we let the server catch up. If a disconnect overtakes the event of the last connection,
/// the stock server mistakes it for that event.
const TIME_TO_SETTLE: Duration = Duration::from_millis(50);

pub(super) fn run(
    run: &DtestcmRun<'_>,
    host: &str,
    interrupt: &Interrupt,
) -> Result<DtestcmResults, DropInFailure> {
    run.progress.begin("waiting for the server", 0);
    let mut channel = dial_server(run, host, interrupt)?;
    let record = read_record(run, &mut channel)?;
    if let Some(theirs) = record.flags {
        let ours = run.options.flags(theirs.direct);
        // This fails only if the server has gone, and connecting will then show that.
        let _ = channel.write_all(&ours.to_bytes());
        if let Some(how) = ours.conflict(theirs) {
            return Err(DropInFailure::FlagsDiffer(how));
        }
    }
    let route = channel.local_addr().map_err(|error| Fault::call("getsockname", error))?.ip();
    let adapter = run.chooser().for_client(&record, route.to_canonical())?;
    run.announce(&adapter);
    let (server, client) = (Some(record.address), DtestcmClient { run, channel, record });
    match adapter.direct {
        Some(_) => {
            run.measure::<CmTransport>(&adapter, server, |worker, times| client.test(worker, times))
        }
        None => run
            .measure::<DaplTransport>(&adapter, server, |worker, times| client.test(worker, times)),
    }
}

/// Retries while the connection is refused, because scripts start the two ends together.
fn dial_server(
    run: &DtestcmRun<'_>,
    host: &str,
    interrupt: &Interrupt,
) -> Result<TcpStream, Fault> {
    const PAUSE: Duration = Duration::from_millis(100);
    let (start, timeout) = (Instant::now(), run.options.answer_timeout());
    loop {
        match dial(host, PORT, timeout.saturating_sub(start.elapsed()).max(PAUSE), interrupt) {
            Err(Fault::Dial { errno: ECONNREFUSED, .. }) if start.elapsed() + PAUSE < timeout => {
                std::thread::sleep(PAUSE);
                run.stop.check()?;
            }
            dialed => return dialed,
        }
    }
}

fn read_record(run: &DtestcmRun<'_>, channel: &mut TcpStream) -> Result<DtestcmRecord, Fault> {
    channel.set_nonblocking(true).map_err(|error| Fault::call("ioctl(FIONBIO)", error))?;
    let (start, timeout) = (Instant::now(), run.options.first_answer_timeout());
    let (mut bytes, mut got) = ([0; RECORD_BYTES], 0);
    while got < RECORD_BYTES {
        run.stop.check()?;
        let how = match channel.read(&mut bytes[got..]) {
            Ok(more @ 1..) => {
                got += more;
                continue;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock && start.elapsed() < timeout => {
                run.stop.sleep(&[channel.as_fd()]);
                continue;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                format!("then nothing for {}", units::round_time(units::nanos(timeout)))
            }
            _ if got == 0 => return Err(Fault::peer_lost("it hung up without giving its address")),
            _ => "then hung up".to_owned(),
        };
        return Err(Fault::protocol(format!(
            "on TCP port {PORT} it sent {got} of the {RECORD_BYTES} bytes of its address, {how}"
        )));
    }
    DtestcmRecord::parse(&bytes)
}

struct DtestcmClient<'a, 'r> {
    run: &'r DtestcmRun<'a>,
    /// The side channel. Both our server and the stock one keep it open until they exit.
    channel: TcpStream,
    record: DtestcmRecord,
}

impl<'a> DtestcmClient<'a, '_> {
    fn test<T: ConnectTransport>(
        &self,
        worker: &mut ConnectWorker<'a, T>,
        times: &mut PhaseTimes,
    ) -> Result<(), DropInFailure> {
        match self.phases(worker, times) {
            Err(Fault::Stopped) => Err(self.why_stopped(&worker.stats)),
            ended => Ok(ended?),
        }
    }

    fn phases<T: ConnectTransport>(
        &self,
        worker: &mut ConnectWorker<'a, T>,
        times: &mut PhaseTimes,
    ) -> Result<(), Fault> {
        let (run, options) = (self.run, self.run.options);
        let (count, window) = (options.count, options.window() as usize);
        let check =
            |stats: &ConnectionStats| if has_faults(stats) { Err(Fault::Stopped) } else { Ok(()) };
        worker.set_server_ports(&run.ports().map(|(_, port)| port).collect::<Vec<_>>())?;
        if self.record.address.is_ipv4() {
            let ip = self.record.address.ip();
            run.print(&format!(" Connecting to Server: {ip} "));
            run.print(&format!(" Address: {ip} port {}", options.port));
        }
        run.print(" Connecting...");
        run.progress.begin("connecting", count.into());
        let connected = worker.connect(worker.all(), window);
        times.polls = worker.stats.empty_polls;
        connected.and_then(|()| check(&worker.stats))?;
        run.print_all(["", &format!(" ALL {count} CONNECTED on Client!"), ""]);

        let is_ours = self.record.flags.is_some();
        let delay = if is_ours { options.delay } else { options.delay.max(TIME_TO_SETTLE) };
        // With UD, only the side channel shows that the server died. A stock server may exit
        // before we do, so its leaving means nothing.
        let is_dead = || is_ours && self.server_has_gone();
        run.hold(worker, delay, times, |stats| has_faults(stats) || is_dead())?;
        if is_dead() {
            return Err(Fault::Stopped);
        }
        check(&worker.stats)?;

        run.print_if_verbose(" Disconnect EPs");
        run.progress.begin("disconnecting", count.into());
        let start = Instant::now();
        let closed = worker.disconnect(window);
        times.disconnecting = start.elapsed();
        closed.and_then(|()| check(&worker.stats))?;
        if is_ours {
            // The test is over, whether or not the server hears of it.
            let _ = (&self.channel).write_all(&[FINISHED]);
        }
        Ok(())
    }

    fn server_has_gone(&self) -> bool {
        match self.channel.peek(&mut [0]) {
            Ok(bytes) => bytes == 0,
            Err(error) => error.kind() != ErrorKind::WouldBlock,
        }
    }

    /// Works out what to report after a connection failed or the server went away.
    fn why_stopped(&self, stats: &ConnectionStats) -> DropInFailure {
        let (made, count) = (stats.established, self.run.options.count);
        // When a server dies, its kernel ends the RDMA connections before it closes the side
        // channel. Wait, so that we see both.
        std::thread::sleep(TIME_TO_SETTLE);
        let so_far = format!("after {made} of {count} connections");
        if self.record.flags.is_none() && stats.failed() > 0 && stats.later_faults.is_empty() {
            let is_silence = |fault: &Fault| matches!(fault, Fault::NoAnswer { .. });
            // If there was never an answer, the fabric is at fault and not the server's flags.
            if made > 0 || !stats.failures.iter().any(|seen| is_silence(&seen.fault)) {
                return DropInFailure::ServerStopped { made, wanted: count.into() };
            }
        }
        match self.server_has_gone() {
            true => Fault::peer_lost(format!("it closed the side channel {so_far}")).into(),
            false => Fault::Stopped.into(),
        }
    }
}
