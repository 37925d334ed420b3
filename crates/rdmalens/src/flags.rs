//! The flags that mean the same in every measuring command, and running the job that they describe.

use std::process::ExitCode;
use std::str::FromStr;
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use model::gate::Gates;
use model::job::DEFAULT_PORT;
use model::path::{DeviceRequest, EndRequest, Service};
use model::port_list::PortList;
use model::{Job, PathRequest, Test, Via, units};
use render::Detail;
use session::client::OverSsh;
use session::ssh::Ssh;

use crate::gates::GateFlags;
use crate::output::Output;
use crate::{progress, signals};

#[derive(clap::Args)]
pub struct Measurement {
    /// Where `rdmalens serve` runs; the RDMA path is chosen apart from it [default: this machine]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    host: Option<String>,
    /// Show the layers that both ends' time goes to, in the timed part
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    path: PathFlags,
    #[command(flatten)]
    control: ControlFlags,
    #[command(flatten)]
    gates: GateFlags,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Path (chosen for you unless given)")]
pub struct PathFlags {
    /// rdma_cm, queue pairs joined by hand, uDAPL, or sockets
    #[arg(long, default_value = "auto", ignore_case = true, value_parser = via())]
    via: std::option::Option<Via>,
    /// This end's port; or several, each in turn: A,B or `all` (the rails) or '^A,B' (the rails but these)
    #[arg(long, value_name = "NAME[:PORT],...")]
    device: Option<PortList>,
    /// The other end's device
    #[arg(long, value_name = "NAME[:PORT]")]
    peer_device: Option<DeviceRequest>,
    /// This end's GID
    #[arg(long, value_name = "N")]
    gid_index: Option<u8>,
    /// The other end's GID
    #[arg(long, value_name = "N")]
    peer_gid_index: Option<u8>,
    /// Path MTU: 256, 512, 1024, 2048 or 4096
    #[arg(long, value_name = "BYTES", value_parser = mtu)]
    mtu: Option<u32>,
    /// InfiniBand partition, by its key and not its index: 0x8001
    #[arg(long, value_name = "KEY", value_parser = pkey)]
    pkey: Option<u16>,
    /// Service level, 0 to 15
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..16))]
    sl: Option<u8>,
    /// Traffic class: the DSCP times 4, plus the ECN bits
    #[arg(long, value_name = "N")]
    tclass: Option<u8>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Control connection")]
struct ControlFlags {
    /// Start the other end through ssh, for this run only; HOST may be user@host or an alias
    #[arg(long, requires = "host")]
    ssh: bool,
    /// The same, with this program and options [default: $RDMALENS_SSH, or ssh]
    #[arg(long, value_name = "CMD", requires = "host", value_parser = NonEmptyStringValueParser::new())]
    ssh_command: Option<String>,
    /// The server's TCP port [default: 18520, or with --ssh a free one]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// The longest silence from the other end
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = units::parse_duration)]
    timeout: Duration,
    /// Measure from this node's server to HOST, instead of from here
    #[arg(long, value_name = "NODE", requires = "host", value_parser = NonEmptyStringValueParser::new())]
    from: Option<String>,
}

impl ControlFlags {
    fn ssh(&self) -> Option<Ssh> {
        (self.ssh || self.ssh_command.is_some())
            .then(|| Ssh::attended(self.ssh_command.clone(), self.timeout, crate::output::complain))
    }
}

impl Measurement {
    pub fn via(&self) -> Option<Via> {
        self.path.via
    }

    /// A brief run is `check`'s, which shows TCP beside RDMA. One with no tests is `doctor`'s.
    pub fn run(mut self, tests: Vec<Test>, detail: Detail) -> anyhow::Result<ExitCode> {
        let ports = self.path.take_ports();
        let examine =
            tests.is_empty() || (detail == Detail::Brief && self.path.via.is_none_or(Via::is_rdma));
        let ssh = self.control.ssh();
        let job = Job {
            host: self.host,
            port: self.control.port.unwrap_or(if ssh.is_some() { 0 } else { DEFAULT_PORT }),
            ssh: None,
            ssh_command: None,
            from: None,
            timeout_ns: units::nanos(self.control.timeout),
            path: self.path.into(),
            tests,
            every_rail: false,
            named_ports: Vec::new(),
            excluded_ports: Vec::new(),
            beside_tcp: detail == Detail::Brief,
            examine,
            profile: self.profile,
        }
        .with_ports(ports);
        job.validate().map_err(anyhow::Error::msg)?;
        self.gates.check(&job.tests)?;
        self.output.check(&[])?;
        let interrupt = &signals::interrupt()?;
        // Ahead of the progress line, which would write over ssh's prompts.
        let over_ssh =
            ssh.map(|ssh| OverSsh::start(&ssh, &job, self.control.from.as_deref(), interrupt));
        let mut report = progress::shown(|progress| {
            if let Some(over_ssh) = over_ssh {
                return over_ssh.run(interrupt, progress);
            }
            session::run(&job, self.control.from.as_deref(), interrupt, progress)
        });
        let gates = self.gates.gates();
        diagnose::judge(&gates, &mut report);
        if gates != Gates::default() {
            diagnose::refuse_tcp_fallback(&mut report);
        }
        self.output.deliver(&report, detail)
    }
}

impl PathFlags {
    /// `--device`, which is the job's to hold since it may stand for several paths.
    pub fn take_ports(&mut self) -> PortList {
        self.device.take().unwrap_or_default()
    }
}

impl From<PathFlags> for PathRequest {
    fn from(flags: PathFlags) -> Self {
        Self {
            via: flags.via,
            client: EndRequest { device: None, gid_index: flags.gid_index },
            server: EndRequest { device: flags.peer_device, gid_index: flags.peer_gid_index },
            pkey: flags.pkey,
            service: Service { mtu_bytes: flags.mtu, sl: flags.sl, tclass: flags.tclass },
        }
    }
}

/// One of `names`, which the help then lists.
pub fn one_of<T>(names: impl IntoIterator<Item = &'static str>) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = String> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| name.parse())
}

/// `auto` is `None`. The field's type is spelled in full so that clap does not take it as optional.
fn via() -> impl TypedValueParser<Value = Option<Via>> {
    let names = ["auto"].into_iter().chain(Via::ALL.iter().map(|via| via.name()));
    PossibleValuesParser::new(names).map(|name| name.parse().ok())
}

pub fn mtu(text: &str) -> Result<u32, String> {
    match units::parse_size(text)? {
        bytes @ (256 | 512 | 1024 | 2048 | 4096) => Ok(bytes as u32),
        _ => Err("an RDMA path MTU is 256, 512, 1024, 2048 or 4096".into()),
    }
}

fn pkey(text: &str) -> Result<u16, String> {
    let key = match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u16::from_str_radix(digits, 16),
        None => text.parse(),
    };
    key.ok()
        .filter(|key| key & 0x7fff != 0)
        .ok_or("write a partition key like 0x8001 or 0xffff".into())
}
