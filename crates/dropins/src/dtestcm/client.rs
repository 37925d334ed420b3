//! The client: fetches the server's address, connects, and disconnects.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use diagnose::DropInFailure;
use measure::connect::transport::{CmTransport, DaplTransport};
use measure::connect::{ConnectTransport, ConnectWorker, ConnectionStats};
use model::fault::errno::ECONNREFUSED;
use model::{Fault, Interrupt, units};
use protocol::dtestcm::{FAREWELL, PORT, RECORD_BYTES, Record};
use session::control::dial;

use super::run::{Measured, Run, Times};

/// The stock server takes a disconnect that overtakes the last connection's event for that event.
const TIME_TO_SETTLE: Duration = Duration::from_millis(50);

pub(super) fn run(
    run: &Run<'_>,
    host: &str,
    interrupt: &Interrupt,
) -> Result<Measured, DropInFailure> {
    run.progress.begin("waiting for the server", 0);
    let mut channel = call(run, host, interrupt)?;
    let record = read_record(run, &mut channel)?;
    if let Some(theirs) = record.terms {
        let ours = run.options.terms(theirs.direct);
        // If the server has gone, connecting will show it.
        let _ = channel.write_all(&ours.to_bytes());
        if let Some(how) = ours.conflict(theirs) {
            return Err(DropInFailure::FlagsDiffer(how));
        }
    }
    let route = channel.local_addr().map_err(|error| Fault::call("getsockname", error))?.ip();
    let adapter = run.chooser().for_client(&record, route.to_canonical())?;
    run.announce(&adapter);
    let (server, client) = (Some(record.address), Client { run, channel, record });
    match adapter.direct {
        Some(_) => {
            run.measure::<CmTransport>(&adapter, server, |worker, times| client.test(worker, times))
        }
        None => run
            .measure::<DaplTransport>(&adapter, server, |worker, times| client.test(worker, times)),
    }
}

/// Keeps trying, since scripts start the two ends together.
fn call(run: &Run<'_>, host: &str, interrupt: &Interrupt) -> Result<TcpStream, Fault> {
    const PAUSE: Duration = Duration::from_millis(100);
    let (start, patience) = (Instant::now(), run.options.silence());
    loop {
        match dial(host, PORT, patience.saturating_sub(start.elapsed()).max(PAUSE), interrupt) {
            Err(Fault::Dial { errno: ECONNREFUSED, .. }) if start.elapsed() + PAUSE < patience => {
                std::thread::sleep(PAUSE);
                run.watch.check()?;
            }
            dialed => return dialed,
        }
    }
}

fn read_record(run: &Run<'_>, channel: &mut TcpStream) -> Result<Record, Fault> {
    channel.set_nonblocking(true).map_err(|error| Fault::call("ioctl(FIONBIO)", error))?;
    let (start, patience) = (Instant::now(), run.options.silence_while_preparing());
    let (mut bytes, mut got) = ([0; RECORD_BYTES], 0);
    while got < RECORD_BYTES {
        run.watch.check()?;
        let how = match channel.read(&mut bytes[got..]) {
            Ok(more @ 1..) => {
                got += more;
                continue;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock && start.elapsed() < patience => {
                run.watch.sleep(&[channel.as_fd()]);
                continue;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                format!("then nothing for {}", units::round_time(units::nanos(patience)))
            }
            _ if got == 0 => return Err(Fault::peer_lost("it hung up without giving its address")),
            _ => "then hung up".to_owned(),
        };
        return Err(Fault::protocol(format!(
            "on TCP port {PORT} it sent {got} of the {RECORD_BYTES} bytes of its address, {how}"
        )));
    }
    Record::parse(&bytes)
}

struct Client<'a, 'r> {
    run: &'r Run<'a>,
    /// Either kind of server keeps this open until it exits.
    channel: TcpStream,
    record: Record,
}

fn has_faults(tally: &ConnectionStats) -> bool {
    tally.failed() > 0 || !tally.later_faults.is_empty()
}

impl<'a> Client<'a, '_> {
    fn test<T: ConnectTransport>(
        &self,
        worker: &mut ConnectWorker<'a, T>,
        times: &mut Times,
    ) -> Result<(), DropInFailure> {
        match self.phases(worker, times) {
            Err(Fault::Stopped) => Err(self.why_stopped(&worker.stats)),
            ended => Ok(ended?),
        }
    }

    fn phases<T: ConnectTransport>(
        &self,
        worker: &mut ConnectWorker<'a, T>,
        times: &mut Times,
    ) -> Result<(), Fault> {
        let (run, options) = (self.run, self.run.options);
        let (count, window) = (options.count, options.window() as usize);
        let go_on =
            |tally: &ConnectionStats| if has_faults(tally) { Err(Fault::Stopped) } else { Ok(()) };
        worker.set_server_ports(&run.ports().map(|(_, port)| port).collect::<Vec<_>>())?;
        if self.record.address.is_ipv4() {
            let ip = self.record.address.ip();
            run.say(&format!(" Connecting to Server: {ip} "));
            run.say(&format!(" Address: {ip} port {}", options.port));
        }
        run.say(" Connecting...");
        run.progress.begin("connecting", count.into());
        let connected = worker.connect(worker.all(), window);
        times.polls = worker.stats.empty_polls;
        connected.and_then(|()| go_on(&worker.stats))?;
        ["", &format!(" ALL {count} CONNECTED on Client!"), ""]
            .iter()
            .for_each(|line| run.say(line));

        let is_ours = self.record.terms.is_some();
        let delay = if is_ours { options.delay } else { options.delay.max(TIME_TO_SETTLE) };
        // With UD, only the side channel shows a death. A stock server does not stay for us.
        let is_dead = || is_ours && self.server_has_gone();
        run.hold(worker, delay, times, |tally| has_faults(tally) || is_dead())?;
        if is_dead() {
            return Err(Fault::Stopped);
        }
        go_on(&worker.stats)?;

        run.trace(" Disconnect EPs");
        run.progress.begin("disconnecting", count.into());
        let start = Instant::now();
        let closed = worker.disconnect(window);
        times.disconnecting = start.elapsed();
        closed.and_then(|()| go_on(&worker.stats))?;
        if is_ours {
            // The test is over, whether or not the server hears of it.
            let _ = (&self.channel).write_all(&[FAREWELL]);
        }
        Ok(())
    }

    fn server_has_gone(&self) -> bool {
        match self.channel.peek(&mut [0]) {
            Ok(bytes) => bytes == 0,
            Err(error) => error.kind() != ErrorKind::WouldBlock,
        }
    }

    fn why_stopped(&self, tally: &ConnectionStats) -> DropInFailure {
        let (made, count) = (tally.established, self.run.options.count);
        // The kernel refuses and disconnects for a dying process before it closes its sockets.
        std::thread::sleep(TIME_TO_SETTLE);
        let so_far = format!("after {made} of {count} connections");
        if self.record.terms.is_none() && tally.failed() > 0 && tally.later_faults.is_empty() {
            let is_silence = |fault: &Fault| matches!(fault, Fault::NoAnswer { .. });
            // Silence from the start is the fabric's doing, and diagnosed as such.
            if made > 0 || !tally.failures.iter().any(|seen| is_silence(&seen.fault)) {
                return DropInFailure::ServerStopped { made, wanted: count.into() };
            }
        }
        match self.server_has_gone() {
            true => Fault::peer_lost(format!("it closed the side channel {so_far}")).into(),
            false => Fault::Stopped.into(),
        }
    }
}
