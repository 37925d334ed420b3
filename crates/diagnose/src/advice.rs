//! Pieces of advice that several families of rules share.

use model::fault::soname;

/// Who reads the advice. A step may name only the flags that its reader has.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Audience {
    /// The user of one of our own commands, such as `rdmalens bandwidth`.
    #[default]
    OurCommand,
    /// The user of a drop-in, which takes the flags of dtestcm or of the pingpong programs.
    DropIn,
}

/// The step that follows the advice to raise the limit on locked memory.
pub(crate) const KEEP_MEMLOCK: &str = "To keep it: `* - memlock unlimited` in /etc/security/limits.conf, LimitMEMLOCK=infinity in a systemd unit, or --ulimit memlock=-1 for a container";

/// The Debian packages that provide the library with this soname.
pub(crate) fn package(library: &str) -> &'static str {
    match library {
        soname::DAT => "libdapl2",
        soname::UMAD => "libibumad3",
        soname::CM => "librdmacm1",
        _ => "libibverbs1 ibverbs-providers",
    }
}
