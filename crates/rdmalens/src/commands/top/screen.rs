//! The terminal while `top` has it: its keys, its size, and leaving it as it was.

use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::Context;
use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use crossterm::terminal::{
    self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen,
    LeaveAlternateScreen,
};
use crossterm::{execute, queue};
use model::Interrupt;
use render::TopView;
use signal_hook::consts::{SIGQUIT, SIGTSTP};

/// The terminal is restored when this is dropped.
pub struct Screen {
    events: Receiver<Event>,
    /// It is set when the user quits, or the terminal is gone.
    quit: Interrupt,
    has_colour: bool,
}

impl Screen {
    pub fn open(quit: Interrupt) -> anyhow::Result<Self> {
        signal_hook::flag::register(SIGQUIT, quit.clone()).context("cannot handle signals")?;
        let (sender, events) = channel();
        let has_colour =
            anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
        let screen = Self { events, quit, has_colour };
        enter().context("cannot use the terminal")?;
        // A thread of its own, because crossterm never returns from reading a terminal that has hung up.
        let read = move || while event::read().is_ok_and(|it| sender.send(it).is_ok()) {};
        std::thread::Builder::new().spawn(read).context("cannot start a thread")?;
        Ok(screen)
    }

    pub fn draw(&mut self, view: &mut TopView) {
        if self.write(view).is_err() {
            self.quit.store(true, Relaxed);
        }
    }

    fn write(&self, view: &mut TopView) -> io::Result<()> {
        let ((columns, rows), mut frame) = (size(), Vec::new());
        let mut lines = view.screen(columns.into(), rows.into()).into_iter();
        for row in 0..rows {
            let line = lines.next().unwrap_or_default();
            queue!(frame, MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            match self.has_colour {
                true => write!(frame, "{line}")?,
                false => write!(frame, "{}", anstream::adapter::strip_str(&line))?,
            }
        }
        io::stdout().write_all(&frame).and_then(|()| io::stdout().flush())
    }

    /// Waits at most `time` for a key or a new size, and acts on it.
    pub fn take_keys(&mut self, time: Duration, view: &mut TopView) {
        match self.events.recv_timeout(time) {
            Ok(Event::Key(key)) => self.act(key, view),
            Ok(_) => {}
            Err(RecvTimeoutError::Timeout) => return,
            Err(RecvTimeoutError::Disconnected) => self.quit.store(true, Relaxed),
        }
        self.draw(view);
    }

    fn act(&self, key: KeyEvent, view: &mut TopView) {
        let page = usize::from(size().1).saturating_sub(6).max(1);
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char('q' | 'Q'), false) | (KeyCode::Char('c' | 'd'), true) => {
                self.quit.store(true, Relaxed)
            }
            (KeyCode::Esc, _) if !view.shows_findings => self.quit.store(true, Relaxed),
            (KeyCode::Char('f') | KeyCode::Esc, false) => {
                (view.shows_findings, view.scrolled) = (!view.shows_findings, 0)
            }
            (KeyCode::Char('z'), true) => {
                leave();
                // This returns when the shell lets us go on.
                let resumed = signal_hook::low_level::raise(SIGTSTP).and_then(|()| enter());
                self.quit.fetch_or(resumed.is_err(), Relaxed);
            }
            (KeyCode::Down | KeyCode::Char('j'), _) => view.scrolled += 1,
            (KeyCode::Up | KeyCode::Char('k'), _) => {
                view.scrolled = view.scrolled.saturating_sub(1)
            }
            (KeyCode::PageDown | KeyCode::Char(' '), _) => view.scrolled += page,
            (KeyCode::PageUp, _) => view.scrolled = view.scrolled.saturating_sub(page),
            (KeyCode::Home, _) => view.scrolled = 0,
            (KeyCode::End, _) => view.scrolled = u32::MAX as usize,
            _ => {}
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        leave();
    }
}

/// Columns and rows. A serial console, or a container's new terminal, does not know its size.
fn size() -> (u16, u16) {
    terminal_size::terminal_size_of(io::stdout())
        .map_or((80, 24), |(width, height)| (width.0, height.0))
}

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, Hide, DisableLineWrap)
}

/// It fails only if the terminal is gone.
fn leave() {
    let _ = execute!(io::stdout(), EnableLineWrap, Show, LeaveAlternateScreen);
    let _ = terminal::disable_raw_mode();
}
