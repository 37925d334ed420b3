//! `rdmalens dtestcm`: a drop-in for uDAPL's dtestcm, with that program's flags.

use std::process::ExitCode;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgAction, value_parser};
use dropins::dtestcm::{self, DEFAULT_PROVIDER, DtestcmOptions};
use model::connect::ConnectPlan;
use model::{QpType, units};
use protocol::dtestcm::{MOST_NAME_BYTES, is_sendable};

use crate::console::DropInConsole;
use crate::{progress, signals};

const MOST: i64 = ConnectPlan::MAX_COUNT as i64;
const EXAMPLES: &str = "\
Examples:
  dtestcm -P ofa-v2-ib0 -v -s      On one host, then
  dtestcm -P ofa-v2-ib0 -h HOST    on another";

/// uDAPL's connection test. Either end can be the stock program
#[derive(clap::Parser)]
#[command(name = "dtestcm", version, max_term_width = 100, before_help = EXAMPLES)]
// As with getopt, the last of a repeated flag counts; and -h names the host.
#[command(args_override_self = true, allow_negative_numbers = true, disable_help_flag = true)]
pub struct Dtestcm {
    /// Be the server, which is the default
    #[arg(short = 's', overrides_with = "host")]
    server: bool,
    /// Be the client of this server. The RDMA traffic may take another network
    #[arg(short = 'h', value_name = "HOST", value_parser = NonEmptyStringValueParser::new())]
    host: Option<String>,
    /// The entry of dat.conf. A client uses the server's entry instead, if it has one of that name
    #[arg(short = 'P', value_name = "NAME", default_value = DEFAULT_PROVIDER, value_parser = provider)]
    provider: String,
    /// Connections; the same at both ends
    #[arg(short = 'c', value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=MOST))]
    count: u32,
    /// Requests in flight, and with -m the number of listeners
    #[arg(short = 'b', value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..=MOST))]
    burst: u32,
    /// The connection qualifier: the RDMA port, not the side channel's TCP port 15828
    #[arg(short = 'p', value_name = "N", default_value_t = 45248, value_parser = value_parser!(u32).range(1..1 << 31))]
    port: u32,
    /// Use -b listeners, on the ports from -p up
    #[arg(short = 'm')]
    many_listeners: bool,
    /// Use UD endpoints
    #[arg(short = 'u')]
    datagrams: bool,
    /// Sleep on events instead of polling
    #[arg(short = 'w')]
    wait: bool,
    /// Keep the connections open this long before closing
    #[arg(short = 'd', value_name = "SECONDS", default_value = "0", value_parser = delay)]
    delay: Duration,
    /// Also print each phase, and the time of each step
    #[arg(short = 'v')]
    verbose: bool,
    /// Give up if the other end is silent for this long [default: 10s], or if no client comes in
    /// this time [default: wait for ever]
    #[arg(long, value_name = "TIME", value_parser = timeout)]
    timeout: Option<Duration>,
    /// Print help
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
}

fn provider(name: &str) -> Result<String, String> {
    match is_sendable(name) {
        true => Ok(name.to_owned()),
        false => Err(format!("a provider's name has 1 to {MOST_NAME_BYTES} bytes and no blanks")),
    }
}

fn delay(text: &str) -> Result<Duration, String> {
    const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);
    Some(units::parse_duration(text)?).filter(|&time| time <= MONTH).ok_or("at most 30 days".into())
}

pub(super) fn timeout(text: &str) -> Result<Duration, String> {
    const LEAST: Duration = Duration::from_millis(100);
    Some(delay(text)?).filter(|&time| time >= LEAST).ok_or("at least 100ms".into())
}

impl Dtestcm {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let options = DtestcmOptions {
            host: self.host.filter(|_| !self.server),
            provider: self.provider,
            qp_type: if self.datagrams { QpType::Ud } else { QpType::Rc },
            count: self.count,
            burst: self.burst,
            port: self.port,
            many_listeners: self.many_listeners,
            wait: self.wait,
            delay: self.delay,
            verbose: self.verbose,
            timeout: self.timeout,
        };
        options.validate().map_err(anyhow::Error::msg)?;
        let (interrupt, console) = (signals::interrupt()?, DropInConsole::default());
        let ended =
            progress::shown(|progress| dtestcm::run(&options, interrupt, progress, &console));
        Ok(console.conclude(ended))
    }
}
