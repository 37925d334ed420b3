//! The commands under test: how each is started, and how its output is read.

use std::fmt;

use clap::ValueEnum;
use lab::GuestOutput;
use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum Tool {
    Connect,
    Latency,
    Bandwidth,
    Check,
    Dtestcm,
    Pingpong,
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Length {
    Brief,
    /// A run with enough packets that a loss of 1% affects it.
    Medium,
    /// A run that is still going when a fault is injected from outside.
    Long,
}

/// A command, and the length of its run.
#[derive(Clone, Copy)]
pub struct ToolRun {
    pub tool: Tool,
    pub length: Length,
}

impl Tool {
    /// Returns whether this is dtestcm or pingpong. Their servers end after one client, and report
    /// a result of their own.
    pub fn is_drop_in(self) -> bool {
        matches!(self, Self::Dtestcm | Self::Pingpong)
    }

    pub fn tcp_port(self) -> u16 {
        match self {
            Self::Dtestcm => 15828,
            Self::Pingpong => 18515,
            _ => 18520,
        }
    }

    /// Returns the text that the server prints when it is ready for a client.
    pub fn ready(self) -> &'static str {
        match self {
            Self::Dtestcm => "waiting for client",
            Self::Pingpong => "Waiting for a client",
            _ => "rdmalens check",
        }
    }
}

impl ToolRun {
    fn count(self) -> u64 {
        match (self.tool, self.length) {
            (Tool::Check, _) => 200,
            (Tool::Connect | Tool::Dtestcm, Length::Brief | Length::Long) => 10,
            (Tool::Connect | Tool::Dtestcm, Length::Medium) => 60,
            (_, Length::Brief) => 40,
            (_, Length::Medium) => 400,
            (_, Length::Long) => 10_000_000,
        }
    }

    pub fn server(self) -> String {
        let (count, hold) = (self.count(), self.hold_seconds());
        match self.tool {
            Tool::Dtestcm => format!("rdmalens dtestcm -P ofa-v2-cma -c {count} -d {hold}"),
            Tool::Pingpong => format!("rdmalens pingpong -n {count}"),
            _ => "rdmalens serve".into(),
        }
    }

    pub fn client(self, host: &str) -> String {
        let (tool, count, hold) = (self.tool, self.count(), self.hold_seconds());
        let flags = match tool {
            Tool::Dtestcm => return format!("{} -h {host}", self.server()),
            Tool::Pingpong => return format!("{} {host}", self.server()),
            Tool::Check => String::new(),
            Tool::Connect if hold > 0 => format!("--count {count} --hold {hold}s"),
            Tool::Connect => format!("--count {count}"),
            Tool::Latency | Tool::Bandwidth => format!("--count {count} --size 4096 --warmup 0"),
        };
        format!("rdmalens {tool} {host} --json {flags}")
    }

    fn hold_seconds(self) -> u32 {
        if self.length == Length::Long { 8 } else { 0 }
    }

    /// Returns, for each figure in `output`, whether it covers all the operations that were
    /// requested.
    pub fn figures(self, output: &GuestOutput) -> Vec<bool> {
        let count = self.count();
        let lines = |marker: &str, whole: String| {
            let marked = output.stdout.lines().filter(|line| line.contains(marker));
            marked.map(|line| line.contains(&whole)).collect()
        };
        match self.tool {
            Tool::Pingpong => return lines("usec/iter", format!("{count} iters")),
            Tool::Dtestcm if output.label.contains(" -h ") => {
                return lines("Connections:", format!("Num={count}"));
            }
            Tool::Dtestcm => {
                let is_whole = output.contains(&format!("ALL {count} CONNECTED"));
                return output.stdout.matches("TOTAL").map(|_| is_whole).collect();
            }
            _ => {}
        }
        let report: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        let connect = &report["connect"];
        let rate = connect["per_second"].is_number();
        let mut figures =
            Vec::from_iter(rate.then(|| connect["established"] == count && connect["failed"] == 0));
        for (section, pointer) in [("latency", "/round_trip_ns/count"), ("bandwidth", "/messages")]
        {
            for row in report[section].as_array().into_iter().flatten() {
                figures.push(match self.tool {
                    // The parts of `check` run for a set time, so there is no count to compare.
                    Tool::Check => row["via"] == "tcp" || is_done(&report, section),
                    _ => row.pointer(pointer).is_some_and(|counted| *counted == count),
                });
            }
        }
        figures
    }
}

fn is_done(report: &Value, part: &str) -> bool {
    let mut parts = report["check"]["parts"].as_array().into_iter().flatten();
    parts.any(|it| it["name"] == part && it["state"] == "done")
}

/// Returns the causes that `output` names, the most important first.
pub fn causes(output: &GuestOutput) -> Vec<String> {
    let mut causes = Vec::new();
    if output.stderr.to_lowercase().contains("no space left on device") {
        causes.push("no space left".to_owned());
    }
    match serde_json::from_str::<Value>(&output.stdout) {
        Ok(report) => {
            let findings = report["findings"].as_array().into_iter().flatten();
            let weighty = findings.filter(|it| it["severity"] != "info");
            causes.extend(weighty.filter_map(|it| it["cause"].as_str().map(str::to_owned)));
        }
        Err(_) => {
            let words = output.stderr.split_whitespace();
            let tags = words.filter_map(|word| word.strip_prefix('[')?.strip_suffix([']', ',']));
            causes.extend(tags.map(str::to_owned));
        }
    }
    causes
}
