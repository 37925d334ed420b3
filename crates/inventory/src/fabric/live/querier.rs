//! Sends queries a few at a time, and repeats those that get no answer.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use model::Fault;
use model::fabric::NoFabricAccess;
use rdma::umad::{Agent, Destination, LocalPort, Mad, MadPort};

use super::query::{Class, Query};

/// Management packets have no flow control, and a switch drops those that it cannot take at once.
/// This is opensm's own default.
const MOST_IN_FLIGHT: usize = 4;
/// How long each try of a query waits, in milliseconds.
const WAITS: [u64; 4] = [250, 250, 500, 1000];
/// The kernel reports each timeout. This only ends the wait if it does not.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);
/// A fabric may refuse queries by LID, with a key or a partition. Waiting for each of thousands
/// would take an hour, so the rest of a list is given up once this many in a row have failed.
const MOST_UNANSWERED_IN_A_ROW: u32 = 16;

/// The attribute that a node sent.
pub(super) type Answer = Vec<u8>;

/// The sender of one class of queries.
struct Sender {
    /// Which of the open ports it uses.
    port: usize,
    agent: Agent,
}

/// Asks one subnet, from one port of this machine.
pub(super) struct Querier {
    ports: Vec<MadPort>,
    senders: HashMap<u8, Sender>,
    /// The port from which queries go to LIDs.
    general: LocalPort,
    next_id: u32,
}

impl Querier {
    /// An XDR adapter has one device for subnet management and another for all else. On any other,
    /// `management` and `general` are the same port.
    pub fn open(management: &LocalPort, general: &LocalPort) -> Result<Self, NoFabricAccess> {
        let open = |port: &LocalPort| {
            MadPort::open(&port.name).map_err(|fault| match fault {
                Fault::Call { errno, .. } => NoFabricAccess::CannotOpen(port.name.clone(), errno),
                other => other.into(),
            })
        };
        let mut ports = vec![open(management)?];
        if management.name != general.name {
            ports.push(open(general)?);
        }
        let mut senders = HashMap::new();
        for class in [Class::DirectedRoute, Class::Performance, Class::Administration] {
            let port = if class == Class::DirectedRoute { 0 } else { ports.len() - 1 };
            match ports[port].register(class as u8, class.version()) {
                Ok(agent) => {
                    senders.insert(class as u8, Sender { port, agent });
                }
                Err(fault) if class == Class::DirectedRoute => {
                    log::debug!("{fault}");
                    return Err(NoFabricAccess::NoManagementQueue(management.name.clone()));
                }
                Err(fault) => log::debug!("no {class:?} queries can be sent: {fault}"),
            }
        }
        Ok(Self { ports, senders, general: general.clone(), next_id: 0 })
    }

    /// How many datagrams have been sent.
    pub fn sent(&self) -> u32 {
        self.next_id
    }

    pub fn ask(&mut self, query: Query) -> Result<Option<Answer>, Fault> {
        Ok(self.ask_all(&[query])?.pop().flatten())
    }

    /// The answer to each of `queries`, which must be of one class. It is `None` where the node
    /// was silent, or refused the query.
    pub fn ask_all(&mut self, queries: &[Query]) -> Result<Vec<Option<Answer>>, Fault> {
        self.ask_within(queries, &WAITS)
    }

    /// Sends a query `count` times, and says how many got no answer.
    pub fn count_lost(&mut self, query: Query, count: usize) -> Result<usize, Fault> {
        Ok(self
            .ask_within(&vec![query; count], &WAITS[..1])?
            .iter()
            .filter(|it| it.is_none())
            .count())
    }

    /// Tries each query once for each of `waits`.
    fn ask_within(
        &mut self,
        queries: &[Query],
        waits: &[u64],
    ) -> Result<Vec<Option<Answer>>, Fault> {
        let mut answers = vec![None; queries.len()];
        let Some(class) = queries.first().map(Query::class) else { return Ok(answers) };
        let Some(sender) = self.senders.get(&(class as u8)) else { return Ok(answers) };
        let port = &mut self.ports[sender.port];
        // Each entry is the index of a query, and how often it has been tried.
        let mut waiting: VecDeque<(usize, usize)> = (0..queries.len()).map(|it| (it, 0)).collect();
        let (mut in_flight, mut unanswered_in_a_row) = (HashMap::new(), 0);
        loop {
            while in_flight.len() < MOST_IN_FLIGHT
                && (class == Class::DirectedRoute || unanswered_in_a_row < MOST_UNANSWERED_IN_A_ROW)
                && let Some((index, tries)) = waiting.pop_front()
            {
                let query = &queries[index];
                let Some(&wait) = waits.get(tries) else {
                    log::debug!("no answer to {query:?}");
                    unanswered_in_a_row += 1;
                    continue;
                };
                self.next_id += 1;
                let (to, mad) = (destination(query, &self.general), query.datagram(self.next_id));
                match port.send(sender.agent, to, &mad, Duration::from_millis(wait)) {
                    Ok(()) => _ = in_flight.insert(self.next_id, (index, tries + 1)),
                    // The kernel refuses a query that cannot leave, as when the port has no LID.
                    Err(fault) => log::debug!("cannot send {query:?}: {fault}"),
                }
            }
            if in_flight.is_empty() {
                return Ok(answers);
            }
            let Some((mad, is_answer)) = port.receive(LONGEST_SILENCE)? else {
                in_flight.drain().for_each(|(_, lost)| waiting.push_front(lost));
                continue;
            };
            let id = u32::from_be_bytes([mad[12], mad[13], mad[14], mad[15]]);
            let Some((index, tries)) = in_flight.remove(&id) else { continue };
            if is_answer {
                unanswered_in_a_row = 0;
            }
            match status(&mad) {
                0 if is_answer => answers[index] = Some(mad[class.data_offset()..].to_vec()),
                refusal if is_answer && refusal & BUSY == 0 => {
                    log::debug!("status {refusal:#x} for {:?}", queries[index]);
                }
                _ => waiting.push_front((index, tries)),
            }
        }
    }
}

/// The bit of a status with which a node asks for the query to be sent again.
const BUSY: u16 = 1;

/// On a directed route, the top bit only says that this is the way back.
fn status(mad: &Mad) -> u16 {
    u16::from_be_bytes([mad[4], mad[5]]) & 0x7fff
}

fn destination(query: &Query, from: &LocalPort) -> Destination {
    let (lid, sl) = match *query {
        Query::Directed(..) => return Destination::Directed,
        Query::PerformanceAbilities { lid } | Query::PortCounters { lid, .. } => (lid, 0),
        Query::LinkRecord { .. } | Query::NodeRecord { .. } => from.manager,
    };
    Destination::Lid { lid, sl, pkey_index: from.default_pkey_index }
}
