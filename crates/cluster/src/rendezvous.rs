//! Where rank 0 listens, and how the other ranks find it.
//!
//! Rank 0 writes its addresses into a file in a shared folder. In case there is no such folder, it
//! also picks its port from a short list that every rank can work out from the job's id.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use model::fault::errno::EADDRNOTAVAIL;
use model::hostlist::split_port;
use model::{Fault, Machine};
use sha2::{Digest, Sha256};

/// These lie below the range from which Linux gives out ports, so few of them are in use.
const PORTS: std::ops::Range<u16> = 20_000..32_000;
/// How many of those ports a job tries.
const CANDIDATES: u16 = 8;
/// The file is more reliable than a guess, so ranks wait this long for it before they also guess.
const HEAD_START: Duration = Duration::from_secs(2);

/// What a launcher tells a process about its job.
pub struct LaunchedJob {
    /// This process's rank, counted from 0.
    pub rank: u32,
    /// How many ranks the job has.
    pub size: u32,
    /// A text that is the same in all ranks of this job, and different in any other job.
    pub job: String,
    /// `--coordinator`: rank 0's host, perhaps with a port.
    pub coordinator: Option<String>,
    /// Each rank's host, if the launcher lists them.
    pub hosts: Vec<String>,
    /// The launcher's name for this rank's host.
    pub own_host: Option<String>,
    /// The host on which rank 0 most likely runs.
    pub first_host: Option<String>,
    /// A folder that all ranks may be able to see.
    pub shared_folder: Option<PathBuf>,
    /// `--port`: where rank 0 listens. With 0, the port is chosen from the job.
    pub port: u16,
    /// How long the ranks get to find each other.
    pub time_to_meet: Duration,
    /// Whether every rank waits for rank 0's report, and then exits as rank 0 does.
    pub shares_verdict: bool,
}

/// The file that says where rank 0 is. Dropping this removes it.
pub(crate) struct AddressFile(PathBuf);

impl Drop for AddressFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

impl LaunchedJob {
    /// Identifies the job in messages and file names. It is a hash, because the launcher's own id
    /// may be a secret.
    pub(crate) fn id(&self) -> String {
        Sha256::digest(&self.job).iter().take(10).map(|byte| format!("{byte:02x}")).collect()
    }

    /// The ports on which rank 0 may be. Every rank works out the same list.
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

    /// The address that all ranks will dial, if that is certain. A host name is not certain,
    /// because it may resolve to another address here than on the other hosts.
    fn address(&self) -> Option<IpAddr> {
        match &self.coordinator {
            Some(host) => split_port(host).0.trim_matches(['[', ']']).parse().ok(),
            None => self.first_host.as_deref()?.parse().ok().filter(IpAddr::is_loopback),
        }
    }

    /// Listens on the first of the ports that is free. If the user gave no port and all are taken,
    /// any port will do, since the file can name it.
    pub(crate) fn listen(&self) -> Result<(TcpListener, u16), Fault> {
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

    pub(crate) fn address_file(&self) -> Option<PathBuf> {
        Some(self.shared_folder.as_ref()?.join(format!(".rdmalens-cluster-{}", self.id())))
    }

    /// Writes the port on the first line, and then the name and each address of this machine. It
    /// does nothing if there is no shared folder.
    pub(crate) fn write_address_file(
        &self,
        machine: &Machine,
        port: u16,
    ) -> std::io::Result<Option<AddressFile>> {
        let Some((folder, file)) = self.shared_folder.as_ref().zip(self.address_file()) else {
            return Ok(None);
        };
        let mut addresses =
            machine.addresses.iter().filter(|it| !it.ip.is_loopback() && !it.is_link_local());
        let mut draft = tempfile::NamedTempFile::new_in(folder).map_err(|error| error.kind())?;
        writeln!(draft, "{port}\n{}", machine.name)?;
        addresses.try_for_each(|address| writeln!(draft, "{}", address.ip))?;
        draft.as_file().sync_all()?;
        draft.persist(&file)?;
        Ok(Some(AddressFile(file)))
    }

    fn read_address_file(&self) -> Option<(u16, Vec<String>)> {
        // Opening the folder makes NFS forget that the file was not there.
        let _ = std::fs::read_dir(self.shared_folder.as_ref()?).map(|mut it| it.next());
        let file = std::fs::File::open(self.address_file()?).ok()?;
        let text = std::io::read_to_string(file.take(1 << 16)).ok()?;
        let mut lines = text.lines();
        Some((lines.next()?.parse().ok()?, lines.map(String::from).collect()))
    }

    /// The hosts and ports at which to look for rank 0, after this rank has `waited` so long.
    pub(crate) fn addresses_to_try(&self, waited: Duration) -> Vec<(String, u16)> {
        let on = |host: &str, ports: &[u16]| {
            ports.iter().map(|&port| (host.to_owned(), port)).collect::<Vec<_>>()
        };
        let from_file = self.read_address_file();
        if let Some(host) = &self.coordinator {
            let ports: Vec<u16> = from_file.iter().map(|it| it.0).chain(self.ports()).collect();
            return on(split_port(host).0, &ports);
        }
        let mut addresses = Vec::new();
        if let Some((port, hosts)) = from_file {
            // If rank 0 is on this machine, loopback is tried first, because the machine's own name
            // may not resolve.
            let own =
                (hosts.first() == Some(&inventory::host_name())).then(|| "127.0.0.1".to_owned());
            addresses.extend(own.into_iter().chain(hosts).map(|host| (host, port)));
        }
        let may_guess = waited >= HEAD_START || self.shared_folder.is_none();
        let guess = self.first_host.iter().filter(|_| may_guess);
        addresses.extend(guess.flat_map(|host| on(host, &self.ports())));
        addresses
    }
}
