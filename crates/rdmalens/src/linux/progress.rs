//! A progress line on standard error, for runs long enough to need one.

use std::io::IsTerminal;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use measure::Progress;

/// The line is redrawn rarely, so that drawing does not disturb a measurement.
const REFRESH: Duration = Duration::from_millis(250);

/// The progress line, while it is on the screen.
fn line() -> MutexGuard<'static, Option<ProgressBar>> {
    static LINE: Mutex<Option<ProgressBar>> = Mutex::new(None);
    LINE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Erases the progress line while `write` prints, so that the two do not mix. `write` must not log.
pub fn hidden<T>(write: impl FnOnce() -> T) -> T {
    match &*line() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Runs `work`, showing its progress if standard error is a terminal.
pub fn shown<T>(work: impl FnOnce(&Progress) -> T) -> T {
    let progress = &Progress::default();
    if !std::io::stderr().is_terminal() {
        return work(progress);
    }
    let (running, finished) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        // If no thread can be started, the run goes on without the line.
        let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
            while finished.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
                draw(progress);
            }
            line().take().inspect(|bar| bar.finish_and_clear());
        });
        let result = work(progress);
        drop(running);
        result
    })
}

fn draw(progress: &Progress) {
    let (stage, done, total) = progress.snapshot();
    // The bar shrinks so that the line does not wrap. The time and the percentage take 12 columns.
    let columns = terminal_size::terminal_size_of(std::io::stderr()).map_or(80, |it| it.0.0);
    let length = usize::from(columns).saturating_sub(stage.len() + 12).min(30);
    let ending = format!(" {{bar:{length}}} {{percent}}%");
    let template = format!("{{elapsed:>4}} {{msg}}{}", if total == 0 { "" } else { &ending });
    let mut line = line();
    let bar = line.get_or_insert_with(ProgressBar::no_length);
    bar.set_style(ProgressStyle::with_template(&template).expect("the template is valid"));
    bar.update(|state| {
        state.set_len(total);
        state.set_pos(done);
    });
    bar.set_message(model::text::printable(&stage).into_owned());
}
