//! Text to symptoms.
