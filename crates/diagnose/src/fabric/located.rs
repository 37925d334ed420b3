//! A finding, with the places in the fabric that it is about.

use model::Finding;

/// The numbers are indexes into the fabric's `switches` and `links`.
pub(super) struct Located {
    pub finding: Finding,
    pub switches: Vec<usize>,
    pub links: Vec<usize>,
    pub missing_links: Vec<[usize; 2]>,
}

impl From<Finding> for Located {
    fn from(finding: Finding) -> Self {
        Self { finding, switches: Vec::new(), links: Vec::new(), missing_links: Vec::new() }
    }
}

impl Located {
    pub fn at_links(finding: Finding, links: impl IntoIterator<Item = usize>) -> Self {
        Self { links: links.into_iter().collect(), ..finding.into() }
    }

    pub fn at_switches(finding: Finding, switches: impl IntoIterator<Item = usize>) -> Self {
        Self { switches: switches.into_iter().collect(), ..finding.into() }
    }

    pub fn with_places_of(mut self, other: Self) -> Self {
        self.switches.extend(other.switches);
        self.links.extend(other.links);
        self.missing_links.extend(other.missing_links);
        self
    }
}
