//! Where rank 0 listens, and how the other ranks learn of it.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use model::fault::errno::EADDRNOTAVAIL;
use model::hostlist::split_port;
use model::{Fault, Machine};
use sha2::{Digest, Sha256};

/// Below the range from which Linux gives out ports, so that few are taken.
const PORTS: std::ops::Range<u16> = 20_000..32_000;
const CANDIDATES: u16 = 8;
/// A shared folder is the surer way, so it gets this long to show the file.
const HEAD_START: Duration = Duration::from_secs(2);

/// Our place in a job that a launcher started.
pub struct Launch {
    pub rank: u32,
    pub size: u32,
    /// The same in all its ranks, and in no other job's.
    pub job: String,
    /// `--coordinator`.
    pub coordinator: Option<String>,
    /// Each rank's host, as far as the launcher tells.
    pub hosts: Vec<String>,
    /// The launcher's name for this rank's host.
    pub own_host: Option<String>,
    /// Where rank 0 probably is.
    pub first_host: Option<String>,
    pub shared_folder: Option<PathBuf>,
    /// Rank 0's, or 0 for any.
    pub port: u16,
}

/// The file that says where rank 0 is, until dropped.
pub(super) struct Notice(PathBuf);

impl Drop for Notice {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

impl Launch {
    /// Hashed, since the launcher's own words for a job may be secret.
    pub(super) fn id(&self) -> String {
        Sha256::digest(&self.job).iter().take(10).map(|byte| format!("{byte:02x}")).collect()
    }

    /// With no file to read, both sides work out the same few from the job.
    fn ports(&self) -> Vec<u16> {
        let given = self.coordinator.as_deref().and_then(|it| split_port(it).1);
        if let Some(port) = given.or(Some(self.port)).filter(|&it| it != 0) {
            return vec![port];
        }
        let digest = Sha256::digest(&self.job);
        let first = PORTS.start
            + u16::from_be_bytes([digest[0], digest[1]]) % (PORTS.len() as u16 - CANDIDATES);
        (first..first + CANDIDATES).collect()
    }

    /// The one address that all ranks will dial, if that is certain. A name is not enough, since
    /// it may stand for another address here than on the other hosts.
    fn address(&self) -> Option<IpAddr> {
        match &self.coordinator {
            Some(host) => split_port(host).0.trim_matches(['[', ']']).parse().ok(),
            None => self.first_host.as_deref()?.parse().ok().filter(IpAddr::is_loopback),
        }
    }

    pub(super) fn listen(&self) -> Result<(TcpListener, u16), Fault> {
        let mut ports = self.ports();
        ports.extend((ports.len() > 1).then_some(0));
        let mut bound = Err(Fault::Stopped);
        for port in ports {
            bound = bound.or_else(|_| match measure::net::listener(self.address(), port) {
                // The address may be that of a NAT in front of this host.
                Err(Fault::Call { errno: EADDRNOTAVAIL, .. }) => measure::net::listener(None, port),
                bound => bound,
            });
        }
        bound.map(|(listener, address)| (listener, address.port()))
    }

    pub(super) fn file(&self) -> Option<PathBuf> {
        Some(self.shared_folder.as_ref()?.join(format!(".rdmalens-cluster-{}", self.id())))
    }

    /// A line for the port, then one for each way to name this machine.
    pub(super) fn post(&self, machine: &Machine, port: u16) -> std::io::Result<Option<Notice>> {
        let Some((folder, file)) = self.shared_folder.as_ref().zip(self.file()) else {
            return Ok(None);
        };
        let addresses =
            machine.addresses.iter().filter(|it| !it.ip.is_loopback() && !it.is_link_local());
        let mut draft = tempfile::NamedTempFile::new_in(folder).map_err(|error| error.kind())?;
        writeln!(draft, "{port}\n{}", machine.name)?;
        addresses.into_iter().try_for_each(|address| writeln!(draft, "{}", address.ip))?;
        draft.as_file().sync_all()?;
        draft.persist(&file)?;
        Ok(Some(Notice(file)))
    }

    fn read(&self) -> Option<(u16, Vec<String>)> {
        // Opening the folder makes NFS forget that the file was not there.
        let _ = std::fs::read_dir(self.shared_folder.as_ref()?).map(|mut it| it.next());
        let mut text = String::new();
        std::fs::File::open(self.file()?).ok()?.take(1 << 16).read_to_string(&mut text).ok()?;
        let mut lines = text.lines();
        Some((lines.next()?.parse().ok()?, lines.map(String::from).collect()))
    }

    /// Where to look for rank 0 now, `waited` after the start.
    pub(super) fn places(&self, waited: Duration) -> Vec<(String, u16)> {
        let on = |host: &str, ports: &[u16]| {
            ports.iter().map(|&port| (host.to_owned(), port)).collect::<Vec<_>>()
        };
        let posted = self.read();
        if let Some(host) = &self.coordinator {
            let ports: Vec<u16> = posted.iter().map(|it| it.0).chain(self.ports()).collect();
            return on(split_port(host).0, &ports);
        }
        let mut places = Vec::new();
        if let Some((port, hosts)) = posted {
            // A machine's own name need not resolve.
            let own =
                (hosts.first() == Some(&inventory::host_name())).then(|| "127.0.0.1".to_owned());
            places.extend(own.into_iter().chain(hosts).map(|host| (host, port)));
        }
        let guess = self
            .first_host
            .as_ref()
            .filter(|_| waited >= HEAD_START || self.shared_folder.is_none());
        places.extend(guess.iter().flat_map(|host| on(host, &self.ports())));
        places
    }
}
