//! Nodes that a launcher started. Each serves on a free port, and rank 0 coordinates too.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use measure::{PeerLink, StopFlags};
use model::{Cause, Fault, Finding, Interrupt, Job, Role, units};
use protocol::{Key, Message};
use session::control::{ControlLink, dial, greet_client, greet_server};

use super::fleet::is_link_local;
use super::member::{self, Member};
use super::rendezvous::Launch;
use session::serve::{Server, ServerOptions};

/// In timeouts: ranks of a large job start many seconds apart.
const PATIENCE: u32 = 6;
/// For each of several addresses, of which some lead nowhere.
const DIAL: Duration = Duration::from_secs(2);
/// A launcher signals all ranks at once. Rank 0 must have its signal before it sees the others go.
const LINGER: Duration = Duration::from_secs(1);

type Keyed = (Key, String);

/// Runs `work` beside rank 0's server. That begins on loopback, since only the other ranks' arrival
/// shows which of this machine's addresses they use.
pub(super) fn serving<T>(
    work: impl FnOnce(&Server, &Keyed) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let (key, stop) = (session::key::load()?, Interrupt::default());
    let server = bind(Ipv4Addr::LOCALHOST.into(), &key, &stop)?;
    beside(&server, &stop, || work(&server, &key))
}

fn bind(address: IpAddr, key: &Keyed, stop: &Interrupt) -> Result<Server, Fault> {
    // Other ranks cannot use our scope for a link-local address, so they dial our name.
    let address = Some(address).filter(|&it| !is_link_local(it));
    Server::bind(ServerOptions::for_cluster(address, 0, key.0.clone()), stop.clone())
}

fn beside<T>(
    server: &Server,
    stop: &Interrupt,
    work: impl FnOnce() -> Result<T, Fault>,
) -> Result<T, Fault> {
    thread::scope(|scope| {
        let spawned = thread::Builder::new().spawn_scoped(scope, || server.run(&|_| {}));
        spawned.map_err(|error| Fault::call("starting a thread", error))?;
        let done = work();
        stop.store(true, Relaxed);
        done
    })
}

/// A rank other than 0 serves until the coordinator has finished. An error is why it took no part.
pub fn be_node(launch: &Launch, timeout: Duration, interrupt: &Interrupt) -> Result<(), Finding> {
    let stop = &Interrupt::default();
    let serve = |server: &Server, link: &ControlLink| {
        thread::scope(|scope| {
            let _ = thread::Builder::new().spawn_scoped(scope, || {
                while !stop.load(Relaxed) {
                    let is_signalled = interrupt.load(Relaxed);
                    thread::sleep(if is_signalled { LINGER } else { LINGER / 20 });
                    stop.fetch_or(is_signalled, Relaxed);
                }
            });
            // Whatever went wrong, the coordinator reports.
            let _ = server.serve_link(link);
            // Once one rank has gone mpirun kills the rest, and rank 0 has its result to write.
            if interrupt.load(Relaxed) {
                thread::sleep(LINGER);
            }
            stop.store(true, Relaxed);
        });
        Ok(true)
    };
    let served =
        session::key::load().and_then(|key| match join(launch, &key, timeout, interrupt, stop)? {
            Some((server, link)) => beside(&server, stop, || serve(&server, &link)),
            None => Ok(false),
        });
    match served {
        Ok(true) | Err(Fault::Interrupted) => Ok(()),
        Ok(false) => Err(not_found(launch, timeout)),
        Err(fault) => Err(member::why("rank 0", model::job::DEFAULT_PORT, Role::Client, fault)),
    }
}

/// The server listens on the address that rank 0 sees us come from, which the others will dial.
fn join(
    launch: &Launch,
    key: &Keyed,
    timeout: Duration,
    interrupt: &Interrupt,
    stop: &Interrupt,
) -> Result<Option<(Server, ControlLink)>, Fault> {
    let start = Instant::now();
    let attempt = |host: &str, at: u16| {
        let stream = dial(host, at, DIAL.min(timeout), interrupt)?;
        ControlLink::new(
            greet_server(stream, || Ok(key.clone()), timeout, interrupt)?,
            timeout,
            stop.clone(),
        )
    };
    while start.elapsed() < timeout * PATIENCE {
        let mut wrong_key = None;
        for (host, at) in launch.places(start.elapsed()) {
            match attempt(&host, at) {
                Ok(link) => {
                    let server = bind(link.local.ip(), key, stop)?;
                    let (job, rank, port) = (launch.id(), launch.rank, server.address.port());
                    let host = launch.own_host.clone();
                    if member::ask(&link, &Message::Join { job, rank, port, host }).is_ok() {
                        return Ok(Some((server, link)));
                    }
                }
                Err(fault @ Fault::WrongKey { .. }) => wrong_key = Some(fault),
                Err(_) => {}
            }
        }
        match wrong_key {
            _ if interrupt.load(Relaxed) => return Err(Fault::Interrupted),
            // Until then it may be another user's job, on a port that ours will pass over.
            Some(fault) if start.elapsed() > timeout / 2 => return Err(fault),
            _ => thread::sleep(Duration::from_millis(200)),
        }
    }
    Ok(None)
}

const WAYS_TO_MEET: &str = "Give all ranks a folder that they share with --shared DIR, or name rank 0's host with --coordinator HOST.";

fn not_found(launch: &Launch, timeout: Duration) -> Finding {
    let waited = units::round_time(units::nanos(timeout * PATIENCE));
    let hosts: BTreeSet<String> = launch.places(Duration::MAX).into_iter().map(|it| it.0).collect();
    let mut finding = Finding::new(
        "TODO",
        Cause::NODE_ABSENT,
        format!("Rank {} did not find rank 0 in {waited}", launch.rank),
    );
    finding.evidence.extend(
        launch.file().filter(|it| !it.exists()).map(|it| format!("there is no {}", it.display())),
    );
    finding.evidence.extend(
        (!hosts.is_empty()).then(|| format!("no answer from {}", Vec::from_iter(hosts).join(", "))),
    );
    finding
        .next(WAYS_TO_MEET)
        .next("If a firewall is in the way, open a port and give it with --port.")
}

#[derive(Default)]
struct Arrivals {
    members: BTreeMap<u32, Member>,
    wrong_keys: BTreeSet<IpAddr>,
}

/// Rank 0 takes in all ranks, itself first.
pub(super) fn gather(
    launch: &Launch,
    server: &Server,
    key: &Keyed,
    job: &Job,
    interrupt: &Interrupt,
) -> Result<Vec<Member>, Fault> {
    let (timeout, machine) = (Duration::from_nanos(job.timeout_ns), server.machine()?);
    let (listener, port) = launch.listen()?;
    let notice = launch.post(&machine, port);
    let (own_host, own_port) = (Ipv4Addr::LOCALHOST.to_string(), server.address.port());
    let own = dial(&own_host, own_port, timeout, interrupt)
        .and_then(|it| member::greet(it, key, job, interrupt));
    let own = Member::enlist(
        launch.own_host.as_deref().unwrap_or_default(),
        &own_host,
        own_port,
        own,
        job,
    );
    let arrivals = Mutex::new(Arrivals { members: [(0, own)].into(), ..Arrivals::default() });
    wait_for_all(launch, &listener, &arrivals, timeout, interrupt, |stream| {
        admit(launch, stream, key, job, interrupt)
    })?;

    let Arrivals { mut members, wrong_keys } = arrivals.into_inner().unwrap();
    let waited = units::round_time(units::nanos(timeout * PATIENCE));
    let mut why =
        Finding::new("TODO", Cause::NODE_ABSENT, format!("it did not reach rank 0 in {waited}"))
            .next("See what it printed, and whether the launcher started it.")
            .next(WAYS_TO_MEET);
    why.evidence.extend(
        notice
            .err()
            .zip(launch.file())
            .map(|(error, file)| format!("cannot write {}: {error}", file.display())),
    );
    if !wrong_keys.is_empty() {
        let from: Vec<String> = wrong_keys.iter().take(4).map(IpAddr::to_string).collect();
        why = Finding::new("TODO", Cause::WRONG_KEY, format!("it never joined, and another key came from {}", from.join(", ")))
            .confidence(model::Confidence::Likely)
            .next("Without a shared home folder, set RDMALENS_KEY and have the launcher pass it on: mpirun -x RDMALENS_KEY");
    }
    let of_rank =
        |rank| members.remove(&rank).unwrap_or_else(|| Member::absent("", "", why.clone()));
    Ok(named((0..launch.size).map(of_rank).collect(), launch))
}

fn wait_for_all(
    launch: &Launch,
    listener: &TcpListener,
    arrivals: &Mutex<Arrivals>,
    timeout: Duration,
    interrupt: &Interrupt,
    admit: impl Fn(TcpStream) -> Result<(u32, Member), Fault> + Sync,
) -> Result<(), Fault> {
    let (watch, start, admit) = (StopFlags::new(interrupt.clone())?, Instant::now(), &admit);
    let is_waiting = || {
        let Arrivals { members, wrong_keys } = &*arrivals.lock().unwrap();
        let all_tried = members.len() + wrong_keys.len() >= launch.size as usize;
        members.len() < launch.size as usize
            && start.elapsed() < timeout * if all_tried { 1 } else { PATIENCE }
    };
    thread::scope(|scope| {
        while is_waiting() && watch.check().is_ok() {
            let Some((stream, peer)) =
                watch.sleep(&[listener.as_fd()]).then(|| listener.accept().ok()).flatten()
            else {
                continue;
            };
            // With no thread to spare, the rank is dropped and tries again.
            let _ = thread::Builder::new().spawn_scoped(scope, move || match admit(stream) {
                Ok((rank, member)) => {
                    _ = arrivals.lock().unwrap().members.entry(rank).or_insert(member)
                }
                Err(Fault::WrongKey { .. }) => {
                    _ = arrivals.lock().unwrap().wrong_keys.insert(peer.ip().to_canonical())
                }
                Err(_) => {}
            });
        }
    });
    Ok(())
}

fn admit(
    launch: &Launch,
    stream: TcpStream,
    key: &Keyed,
    job: &Job,
    interrupt: &Interrupt,
) -> Result<(u32, Member), Fault> {
    let timeout = Duration::from_nanos(job.timeout_ns);
    let link = ControlLink::new(
        greet_client(stream, Some(&key.0), timeout, interrupt)?,
        timeout,
        Interrupt::default(),
    )?;
    match link.receive()? {
        Message::Join { job: id, rank, port, host }
            if id == launch.id() && (1..launch.size).contains(&rank) =>
        {
            link.send(&Message::Prepared)?;
            let address = link.peer.ip().to_string();
            Ok((rank, Member::enlist(&host.unwrap_or_default(), &address, port, Ok(link), job)))
        }
        _ => Err(Fault::protocol("it is of another job")),
    }
}

/// By the launcher's name for the host, which is the one that `scontrol` takes, or else by its own.
/// Ranks that share a host have their number after it.
fn named(mut members: Vec<Member>, launch: &Launch) -> Vec<Member> {
    // A heterogeneous job's list is sorted, and its ranks are not.
    let is_in_order =
        members.iter().zip(&launch.hosts).all(|(it, host)| it.name.is_empty() || it.name == *host);
    let host = |(rank, member): (usize, &Member)| {
        let told = Some(&member.name).filter(|name| !name.is_empty());
        let listed = launch.hosts.get(rank).filter(|_| is_in_order);
        told.or(listed).or(member.checkup.as_ref().map(|it| &it.machine.name)).cloned()
    };
    let hosts: Vec<Option<String>> = members.iter().enumerate().map(host).collect();
    let mut ranks = BTreeMap::<&String, usize>::new();
    hosts.iter().flatten().for_each(|host| *ranks.entry(host).or_default() += 1);
    for (rank, (member, host)) in members.iter_mut().zip(&hosts).enumerate() {
        member.name = match host {
            Some(host) if ranks[host] == 1 => host.clone(),
            Some(host) => format!("{host}#{rank}"),
            None => format!("rank#{rank}"),
        };
        member.host = host.clone().unwrap_or_default();
    }
    members
}
