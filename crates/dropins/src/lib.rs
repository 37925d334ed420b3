//! Replacements for dtestcm and the pingpong programs.

pub mod dtestcm;
pub mod pingpong;

/// Where a drop-in's words go, a line at a time and as they come.
pub trait Console {
    /// What the stock program prints to standard output.
    fn line(&self, text: &str);
    /// What it has no line for, such as a choice made for the user.
    fn note(&self, text: &str);
}
