//! What all launchers' modules need to read their variables.

/// This process's place among the ranks that take part in a run.
#[derive(Clone, Copy)]
pub struct Rank {
    /// Counted from 0.
    pub number: u32,
    /// How many ranks there are.
    pub of: u32,
}

/// An empty variable counts as unset, since a manifest's template often leaves one so.
pub fn text(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|it| !it.is_empty())
}

pub fn number(variable: &str) -> Option<u32> {
    text(variable)?.parse().ok()
}
