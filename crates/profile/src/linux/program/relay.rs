//! Decides which of the signals that we get must be sent on, so that the program gets each once.

use std::collections::VecDeque;

use super::signals::ReceivedSignal;

/// A signal is held this long, to see whether the rest of the group gets it too. `timeout` signals
/// us first and then the group, and Slurm signals each process of a job in turn.
const HOLD_NS: u64 = 50_000_000;
/// If the watcher got a signal longer than this before we did, it was not the same signal.
const SAME_SIGNAL_NS: u64 = 2_000_000_000;
/// A program that has not stopped this long after a stop signal has chosen not to stop.
const TIME_TO_STOP_NS: u64 = 5_000_000_000;

#[derive(Default)]
pub(super) struct SignalRelay {
    held: VecDeque<ReceivedSignal>,
    in_group: Vec<ReceivedSignal>,
    asked_to_stop_ns: Option<u64>,
}

impl SignalRelay {
    pub fn received(&mut self, signal: ReceivedSignal) {
        // As in the kernel, a stop and a continue cancel each other while they wait.
        if signal.is_stop() {
            self.held.retain(|it| it.number != libc::SIGCONT);
            self.asked_to_stop_ns = Some(signal.at_ns);
        } else if signal.number == libc::SIGCONT {
            self.held.retain(|it| !it.is_stop());
            self.asked_to_stop_ns = None;
        }
        self.held.push_back(signal);
    }

    pub fn seen_in_group(&mut self, signals: impl Iterator<Item = ReceivedSignal>) {
        self.in_group.extend(signals);
    }

    pub fn next_due_ns(&self) -> Option<u64> {
        self.held.front().map(|signal| signal.at_ns + HOLD_NS)
    }

    /// Whether we should stop too, now that the program has. That is so only if we were sent a stop
    /// signal ourselves. A debugger that stops the program alone will also continue it alone.
    pub fn wants_stop(&self, now_ns: u64) -> bool {
        self.held.is_empty()
            && self.asked_to_stop_ns.is_some_and(|ns| now_ns < ns + TIME_TO_STOP_NS)
    }

    /// The signals to send to the program now. If it has left our process group, it has not had the
    /// group's signals, so those are sent too.
    pub fn due(&mut self, now_ns: u64, shares_our_group: bool) -> Vec<ReceivedSignal> {
        let mut to_send = Vec::new();
        while self.next_due_ns().is_some_and(|due_ns| due_ns <= now_ns) {
            let signal = self.held.pop_front();
            to_send.extend(signal.filter(|it| !(self.went_to_group(it) && shares_our_group)));
        }
        to_send
    }

    fn went_to_group(&mut self, signal: &ReceivedSignal) -> bool {
        self.in_group.retain(|it| it.at_ns + SAME_SIGNAL_NS > signal.at_ns);
        let is_same =
            |it: &ReceivedSignal| (it.number, it.sender) == (signal.number, signal.sender);
        let Some(place) = self.in_group.iter().position(is_same) else {
            return signal.is_from_a_terminal();
        };
        self.in_group.remove(place);
        if !signal.is_real_time() {
            // The kernel may have merged repeats of the signal for the watcher and not for us, or
            // the reverse.
            self.in_group.retain(|it| !is_same(it));
            self.held.retain(|it| !is_same(it));
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use libc::{SIGCONT, SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGUSR1};

    use super::*;

    const LATER_NS: u64 = 3 * SAME_SIGNAL_NS;

    fn from(sender: i64, number: i32) -> ReceivedSignal {
        let code = if sender == 0 { libc::SI_KERNEL } else { libc::SI_USER };
        ReceivedSignal { number, code, sender, value: 0, at_ns: SAME_SIGNAL_NS }
    }

    fn sent(ours: &[ReceivedSignal], groups: &[ReceivedSignal], is_in_group: bool) -> Vec<i32> {
        let mut relay = SignalRelay::default();
        ours.iter().for_each(|signal| relay.received(*signal));
        relay.seen_in_group(groups.iter().copied());
        assert_eq!(relay.due(SAME_SIGNAL_NS, is_in_group), []);
        relay.due(LATER_NS, is_in_group).iter().map(|signal| signal.number).collect()
    }

    #[test]
    fn a_signal_to_us_and_then_to_the_group_reaches_the_program_once() {
        let term = from(7, SIGTERM);
        assert_eq!(sent(&[term], &[], true), [SIGTERM]);
        assert_eq!(sent(&[term, term], &[term], true), [0; 0]);
        assert_eq!(sent(&[term, term], &[term], false), [SIGTERM]);
    }

    #[test]
    fn the_groups_signal_hides_none_of_another_kind_sender_or_time() {
        let ours = from(7, SIGUSR1);
        for other in [from(8, SIGUSR1), from(7, SIGTERM), ReceivedSignal { at_ns: 0, ..ours }] {
            assert_eq!(sent(&[ours], &[other], true), [SIGUSR1]);
        }
    }

    #[test]
    fn real_time_signals_are_counted() {
        let signal = from(7, libc::SIGRTMIN());
        assert_eq!(sent(&[signal; 3], &[signal], true), [signal.number; 2]);
    }

    #[test]
    fn a_terminals_keys_go_to_the_group_and_its_hangup_to_one_process() {
        assert_eq!(sent(&[from(0, SIGINT), from(0, SIGHUP)], &[], true), [SIGHUP]);
    }

    #[test]
    fn a_stop_is_never_sent_after_the_continue_that_followed_it() {
        let resume = from(8, SIGCONT);
        assert_eq!(sent(&[from(7, SIGTSTP), resume], &[resume], true), [0; 0]);
    }
}
