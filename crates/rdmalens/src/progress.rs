//! A progress line on standard error, for runs long enough to need one.

use std::io::IsTerminal;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use session::Progress;

/// Rare enough not to disturb a measurement.
const REFRESH: Duration = Duration::from_millis(250);

/// Runs `work`, showing its progress if standard error is a terminal.
pub fn shown<T>(work: impl FnOnce(&Progress) -> T) -> T {
    let progress = &Progress::default();
    if !std::io::stderr().is_terminal() {
        return work(progress);
    }
    let (running, finished) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        // With no thread to spare, the run goes on without the line.
        let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
            let bar = ProgressBar::no_length();
            while finished.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
                draw(&bar, progress);
            }
            bar.finish_and_clear();
        });
        let result = work(progress);
        drop(running);
        result
    })
}

fn draw(bar: &ProgressBar, progress: &Progress) {
    let (stage, done, total) = progress.snapshot();
    let template =
        if total == 0 { "{elapsed:>4} {msg}" } else { "{elapsed:>4} {msg} {bar:30} {percent}%" };
    bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
    bar.update(|state| {
        state.set_len(total);
        state.set_pos(done);
    });
    bar.set_message(model::text::printable(&stage).into_owned());
}
