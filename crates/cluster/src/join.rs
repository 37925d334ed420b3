//! Brings one node into the run.

use std::net::TcpStream;
use std::time::Duration;

use diagnose::cluster::{Dropout, NodeFacts};
use measure::PeerLink;
use model::{Fault, Interrupt, Job};
use protocol::{Key, Message, out_of_turn};
use session::control::{ControlLink, greet_server};

/// A key, and words for where it came from.
pub(crate) type NamedKey = (Key, String);

/// A node that the coordinator has tried to bring in.
pub(crate) struct JoinedNode {
    pub facts: NodeFacts,
    /// `None` if the node could not join. `facts` then says why.
    pub link: Option<ControlLink>,
}

impl JoinedNode {
    /// Asks the node about its machine and gives it the job. `link` is the result of connecting to
    /// `host` and `port`.
    pub fn new(
        name: &str,
        host: &str,
        port: u16,
        link: Result<ControlLink, Fault>,
        job: &Job,
    ) -> Self {
        let mut facts = NodeFacts::new(name, host, port);
        let joined = link.and_then(|link| {
            link.keep_alive();
            let (version, timeout_ns) = (model::VERSION.into(), job.timeout_ns);
            ask(&link, &Message::Hello { version, timeout_ns })?;
            let Message::Examined { checkup } = ask(&link, &Message::Examine)? else {
                return Err(out_of_turn());
            };
            ask(&link, &job_message(job))?;
            facts.snapshot = Some(*checkup);
            Ok(link)
        });
        let link =
            joined.map_err(|it| facts.dropout = Some(Dropout::NotJoined(host.into(), it))).ok();
        Self { facts, link }
    }

    pub fn absent(facts: NodeFacts, why: Dropout) -> Self {
        Self { facts: NodeFacts { dropout: Some(why), ..facts }, link: None }
    }
}

/// Opens a control connection to a node's server, which must prove that it has the key.
pub(crate) fn greet(
    stream: TcpStream,
    key: &NamedKey,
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
    // The link does not watch the user's interrupt. If it did, Ctrl-C would break every link, and
    // every node would be reported as lost.
    ControlLink::new(greeted, timeout, Interrupt::default())
}

/// Sends a message and waits for the answer. A refusal is returned as its fault.
pub(crate) fn ask(link: &ControlLink, message: &Message) -> Result<Message, Fault> {
    link.send(message)?;
    match link.receive()? {
        Message::Refused { fault } => Err(fault),
        answer => Ok(answer),
    }
}

pub(crate) fn job_message(job: &Job) -> Message {
    Message::ClusterJob { job: Box::new(job.clone()) }
}
