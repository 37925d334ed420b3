//! One node as the coordinator knows it, and bringing it in.

use std::net::TcpStream;
use std::time::Duration;

use measure::PeerLink;
use model::cluster::NodeState;
use model::machine::Counters;
use model::placement::Placement;
use model::snapshot::Snapshot;
use model::{Fault, Finding, Interrupt, Job, Role};
use protocol::{Key, Message, out_of_turn};
use session::control::{ControlLink, greet_server};

pub(super) struct Member {
    /// As the user listed it.
    pub name: String,
    /// Without user, port or rank.
    pub host: String,
    /// Where it serves the other nodes.
    pub port: u16,
    /// Only while it is up.
    pub link: Option<ControlLink>,
    pub checkup: Option<Snapshot>,
    pub state: NodeState,
    /// Why it is not up.
    pub why: Option<Finding>,
    pub counters: Counters,
    pub placement: Placement,
}

/// A connection to a node's server, which must prove the key.
pub(super) fn greet(
    stream: TcpStream,
    key: &(Key, String),
    job: &Job,
    interrupt: &Interrupt,
) -> Result<ControlLink, Fault> {
    let timeout = Duration::from_nanos(job.timeout_ns);
    let greeted = greet_server(stream, || Ok(key.clone()), timeout, interrupt)?;
    if greeted.open {
        return Err(Fault::unsupported(
            "its server is open, and nodes send traffic only to one that proves the key",
        ));
    }
    // Not ours, since an interrupt must not look like a thousand lost nodes.
    ControlLink::new(greeted, timeout, Interrupt::default())
}

pub(super) fn ask(link: &ControlLink, message: &Message) -> Result<Message, Fault> {
    link.send(message)?;
    match link.receive()? {
        Message::Refused { fault } => Err(fault),
        answer => Ok(answer),
    }
}

impl Member {
    pub fn absent(name: &str, host: &str, why: Finding) -> Self {
        let (name, host) = (name.to_owned(), host.to_owned());
        Self {
            name,
            host,
            port: 0,
            link: None,
            checkup: None,
            state: NodeState::Absent,
            why: Some(why),
            counters: Counters::new(),
            placement: Placement::default(),
        }
    }

    pub fn enlist(
        name: &str,
        host: &str,
        port: u16,
        link: Result<ControlLink, Fault>,
        job: &Job,
    ) -> Self {
        let enlisted = link.and_then(|link| {
            link.keep_alive();
            ask(
                &link,
                &Message::Hello { version: model::VERSION.into(), timeout_ns: job.timeout_ns },
            )?;
            let Message::Examined { checkup } = ask(&link, &Message::Examine)? else {
                return Err(out_of_turn());
            };
            ask(&link, &Message::ClusterJob { job: Box::new(job.clone()) })?;
            Ok((link, *checkup))
        });
        match enlisted {
            Ok((link, checkup)) => Self {
                name: name.to_owned(),
                host: host.to_owned(),
                port,
                link: Some(link),
                checkup: Some(checkup),
                state: NodeState::Up,
                why: None,
                counters: Counters::new(),
                placement: Placement::default(),
            },
            Err(fault @ Fault::WrongKey { .. }) => {
                // The usual advice, to take the server's key, would lock out the other nodes.
                let next_steps = vec!["Give it the key that the others have: copy ~/.config/rdmalens/key there, or set RDMALENS_KEY.".into()];
                Self::absent(
                    name,
                    host,
                    Finding { next_steps, ..why(host, port, Role::Client, fault) },
                )
            }
            Err(fault) => Self::absent(name, host, why(host, port, Role::Client, fault)),
        }
    }

    pub fn drop_out(&mut self, state: NodeState, why: Finding) {
        if self.link.take().is_some() {
            (self.state, self.why) = (state, Some(why));
        }
    }

    pub fn lose(&mut self, fault: Fault) {
        self.drop_out(NodeState::Lost, why(&self.host, self.port, Role::Client, fault));
    }
}

pub(super) fn why(host: &str, port: u16, role: Role, fault: Fault) -> Finding {
    let context =
        diagnose::RunContext { server: Some((host, port)), ..diagnose::RunContext::default() };
    diagnose::explain_fault_in(&context, role, fault)
}
