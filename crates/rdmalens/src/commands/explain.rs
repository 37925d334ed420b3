use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use render::Detail;
use session::explain::{Code, Explainer};

use crate::output::{self, Output};

#[derive(clap::Args)]
#[command(before_help = EXAMPLES)]
pub struct Explain {
    /// Logs, plain or gzip; give both ends', or every rank's [default: standard input]
    #[arg(value_name = "FILE|CODE", allow_negative_numbers = true)]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    codes: Codes,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
#[command(next_help_heading = "A bare code (decimal, or hex after 0x)")]
struct Codes {
    /// A work completion's status
    #[arg(long, value_name = "N", value_parser = number)]
    status: Option<u32>,
    /// A vendor error
    #[arg(long, value_name = "N", value_parser = number)]
    vendor_err: Option<u32>,
    /// A connection's reject reason
    #[arg(long, value_name = "N", value_parser = number)]
    reject: Option<u32>,
    /// A uDAPL return code, event or transfer status
    #[arg(long, value_name = "N", value_parser = number)]
    dat: Option<u32>,
    /// A NetworkDirect status
    #[arg(long, value_name = "N", value_parser = number, allow_negative_numbers = true)]
    nd: Option<u32>,
}

const EXAMPLES: &str = "\
Examples:
  rdmalens explain job.out node*.log.gz
  dmesg | rdmalens explain
  rdmalens explain --status 12 --vendor-err 129";

fn number(text: &str) -> Result<u32, &'static str> {
    Code::number(text).ok_or("write a number like 129 or 0x81")
}

impl Explain {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        self.output.check(&self.inputs)?;
        let Codes { status, vendor_err, reject, dat, nd } = self.codes;
        let flagged = [
            status.map(Code::Status),
            vendor_err.map(Code::VendorError),
            reject.map(Code::RejectReason),
            dat.map(Code::Dat),
            nd.map(Code::NetworkDirect),
        ];
        let mut explainer = Explainer::default();
        explainer.codes(flagged.into_iter().flatten());
        if let Some(codes) = self.as_codes() {
            explainer.codes(codes);
        } else if self.inputs.is_empty() && flagged.iter().all(Option::is_none) {
            read(&mut explainer, Path::new("-"))?;
        } else {
            // Ahead of a long read, so that a slip in the last name is told at once.
            for path in self.inputs.iter().filter(|path| *path != Path::new("-")) {
                path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
            }
            self.inputs.iter().try_for_each(|path| read(&mut explainer, path))?;
        }
        self.output.deliver(&explainer.finish(), Detail::Full)
    }

    /// A file comes first, even one called `12`.
    fn as_codes(&self) -> Option<Vec<Code>> {
        let words = self.inputs.iter().map(|path| path.to_str().filter(|_| !path.is_file()));
        Code::parse(&words.collect::<Option<Vec<_>>>()?.join(" "))
    }
}

fn read(explainer: &mut Explainer, path: &Path) -> anyhow::Result<()> {
    if path == Path::new("-") {
        if io::stdin().is_terminal() {
            output::complain(&format!("Paste the log, then press {}.", crate::os::END_OF_INPUT));
        }
        return explainer.typed("-", io::stdin().lock()).context("cannot read standard input");
    }
    let name = path.to_string_lossy();
    let read = File::open(path).and_then(|file| explainer.log(&name, file));
    read.with_context(|| format!("cannot read {name}"))
}
