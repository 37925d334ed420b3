//! dat.conf: the file that gives names to uDAPL's adapters.

mod entry;
mod line;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub use entry::{DatEntry, ProviderKind, interface_of};
use model::machine::PortName;
use model::text::printable;
use model::{Fault, QpType};

/// Where Debian keeps the file, and then where Red Hat does.
pub const USUAL_PLACES: [&str; 2] = ["/etc/dat.conf", "/etc/rdma/dat.conf"];
/// The largest file that is read. The one that comes with uDAPL has 6 KiB.
const MOST_BYTES: u64 = 1 << 20;

/// A parsed dat.conf. A line that is wrong does not affect the other lines.
pub struct DatConf {
    file: String,
    /// For each line that is not a comment: its first field, and its entry or what is wrong with
    /// it.
    lines: Vec<(String, Result<DatEntry, Fault>)>,
}

impl DatConf {
    /// Reads the file that libdat2 would read. Returns `None` if DAT_OVERRIDE is not set and no
    /// file is in the usual places.
    pub fn find() -> Result<Option<Self>, Fault> {
        let named = super::environment::variable("DAT_OVERRIDE").filter(|path| !path.is_empty());
        Self::find_in(named.as_deref().map(Path::new), &USUAL_PLACES.map(Path::new))
    }

    fn find_in(named: Option<&Path>, usual: &[&Path]) -> Result<Option<Self>, Fault> {
        let Some(path) = named.or_else(|| usual.iter().copied().find(|path| path.exists())) else {
            log::debug!("{}", missing());
            return Ok(None);
        };
        log::debug!("reading {}", path.display());
        let file = printable(&path.to_string_lossy()).into_owned();
        let (problem, fix) = match read(path) {
            Ok(bytes) => return Ok(Some(Self::parse(&file, &bytes))),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                return Err(Fault::call(&format!("open {file}"), error));
            }
            Err(error) if named.is_some() => (
                format!("DAT_OVERRIDE names {file}, which cannot be read: {error}"),
                "Correct DAT_OVERRIDE or unset it: while it is set, no other file is tried.",
            ),
            Err(error) => (
                format!("{file} cannot be read: {error}"),
                "Mend the file or its permissions, or name another in DAT_OVERRIDE.",
            ),
        };
        Err(Fault::DatConf { problem, fix: fix.into() })
    }

    /// Parses `bytes`. `file` is the name to use in messages.
    pub fn parse(file: &str, bytes: &[u8]) -> Self {
        let line = |(text, number): (&str, u32)| {
            let (fields, open_quote) = line::split(text);
            let (name, place) = (fields.first()?.clone(), format!("{file}, line {number}"));
            let (library, parameters) = match line::check(&fields, open_quote) {
                Ok((library, parameters)) => (library.to_owned(), parameters.to_owned()),
                Err(line::LineError { problem, fix }) => {
                    let problem = format!("{place}: {} {problem}", printable(&name));
                    return Some((name, Err(Fault::DatConf { problem, fix })));
                }
            };
            let entry = DatEntry { name: name.clone(), library, parameters, place };
            Some((name, entry.check_parameters().map(|()| entry)))
        };
        let lines = input::text(bytes).lines().zip(1..).filter_map(line).collect();
        Self { file: file.to_owned(), lines }
    }

    /// The usable lines, in the file's order.
    pub fn entries(&self) -> impl Iterator<Item = &DatEntry> {
        self.lines.iter().filter_map(|(_, entry)| entry.as_ref().ok())
    }

    /// What is wrong with each of the other lines.
    pub fn flaws(&self) -> impl Iterator<Item = &Fault> {
        self.lines.iter().filter_map(|(_, entry)| entry.as_ref().err())
    }

    /// Returns the first entry of this name for which `loads` succeeds, since libdat2 also tries
    /// duplicates in order. If there is none, the fault is about the line that came nearest to
    /// working.
    pub fn named(
        &self,
        name: &str,
        loads: impl Fn(&DatEntry) -> Result<(), Fault>,
    ) -> Result<&DatEntry, Fault> {
        let mut flaws = self.lines.iter().filter(|(its, _)| its == name);
        let line_error = || flaws.find_map(|(_, entry)| entry.clone().err());
        first_that_loads(self.entries().filter(|entry| entry.name == name), loads)
            .map_err(|fault| fault.or_else(line_error).unwrap_or_else(|| self.no_such(name)))
    }

    fn no_such(&self, name: &str) -> Fault {
        const SHOWN: usize = 6;
        let mut names: Vec<_> = self.entries().map(|entry| printable(&entry.name)).collect();
        let in_common = |other: &str| {
            let pairs = other.bytes().zip(name.bytes());
            pairs.take_while(|(a, b)| a.eq_ignore_ascii_case(b)).count()
        };
        names.sort_by_key(|other| std::cmp::Reverse(in_common(other)));
        names.dedup();
        let fix = match names.len() {
            0 => format!("It has no usable entry at all. Add one like: {}", cma_line(name, "ib0")),
            1..=SHOWN => format!("Name one that it has: {}.", names.join(", ")),
            _ => format!("Name one that it has, such as {}.", names[..SHOWN].join(", ")),
        };
        let problem = format!("{} has no entry named {}", self.file, printable(name));
        Fault::DatConf { problem, fix }
    }
}

/// Chooses the entry for `address` on `port`. That is the one `named`, or else the best one that
/// fits. A fault includes the line to add.
pub fn entry_for(
    conf: Option<&DatConf>,
    named: Option<&str>,
    (port, address): (&PortName, IpAddr),
    qp_type: QpType,
    loads: impl Fn(&DatEntry) -> Result<(), Fault>,
) -> Result<DatEntry, Fault> {
    let line = match qp_type {
        QpType::Ud => format!(
            "ofa-v2-{0}-{1}s u2.0 nonthreadsafe default libdaploscm.so.2 dapl.2.0 \"{0} {1}\" \"\"",
            port.device, port.port
        ),
        _ => {
            let target = interface_of(address).unwrap_or_else(|| address.to_string());
            cma_line(&format!("ofa-v2-cma-{target}"), &target)
        }
    };
    let Some(conf) = conf else {
        let fix = format!("Make {} with this line: {line}", USUAL_PLACES[0]);
        return Err(Fault::DatConf { problem: missing(), fix });
    };
    // cma has no UD. A ucm client needs to know more about the server than its IP address.
    let suits = |entry: &&DatEntry| match entry.kind() {
        ProviderKind::Cma => qp_type != QpType::Ud,
        ProviderKind::Scm => true,
        ProviderKind::Ucm | ProviderKind::Other => false,
    };
    let mut fitting: Vec<_> =
        conf.entries().filter(suits).filter(|entry| entry.fits(port, address)).collect();
    fitting.sort_by_key(|entry| entry.kind());
    let add = format!("Add this line to {}: {line}", conf.file);
    let Some(name) = named else {
        let problem = format!("{} has no entry for {port} ({address})", conf.file);
        let found = first_that_loads(fitting.into_iter(), loads).cloned();
        return found.map_err(|fault| fault.unwrap_or(Fault::DatConf { problem, fix: add }));
    };
    let entry = conf.named(name, loads)?;
    if entry.fits(port, address) {
        return Ok(entry.clone());
    }
    let fix = fitting.first().map_or(add, |fit| format!("Use {}.", printable(&fit.name)));
    Err(entry.fault(
        &format!("is for \"{}\", but this test runs on {port} ({address})", entry.parameters),
        format!("Choose the entry's port with --device or --peer-device. Or else: {fix}"),
    ))
}

/// What to say when [`DatConf::find`] finds nothing.
pub fn missing() -> String {
    format!("there is no {}, and DAT_OVERRIDE is not set", USUAL_PLACES.join(" or "))
}

fn cma_line(name: &str, target: &str) -> String {
    let name = printable(name);
    format!("{name} u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 \"{target} 0\" \"\"")
}

/// Returns the first entry that loads. If none does, returns the first one's fault.
fn first_that_loads<'a>(
    entries: impl Iterator<Item = &'a DatEntry>,
    loads: impl Fn(&DatEntry) -> Result<(), Fault>,
) -> Result<&'a DatEntry, Option<Fault>> {
    let mut first_fault = None;
    for entry in entries {
        match loads(entry) {
            Ok(()) => return Ok(entry),
            Err(fault) => {
                log::debug!("passing over a dat.conf entry: {fault}");
                first_fault.get_or_insert(fault);
            }
        }
    }
    Err(first_fault)
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe that nobody writes to would wait for ever.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    input::read_limited(file, MOST_BYTES)
}
