//! Opens what users bring.
