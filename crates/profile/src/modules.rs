//! Modules' names. Each tool spells them in its own way, and the layer map knows one spelling.

/// The module of kernel code that is not in a loadable module.
pub(crate) const KERNEL: &str = "kernel";
/// The module of an address that lies in no known file.
pub(crate) const UNKNOWN_MODULE: &str = "unknown";
const WINDOWS_KERNELS: [&str; 6] =
    ["ntoskrnl.exe", "ntkrnlmp.exe", "ntkrnlpa.exe", "ntkrla57.exe", "hal.dll", "ci.dll"];

/// The kernel module that perf's name for a mapping stands for. `None` if it is not the kernel's.
pub(crate) fn kernel_module(path: &str) -> Option<String> {
    let file = path.rsplit('/').next()?;
    let is_ending = |rest: &str| rest.is_empty() || rest.starts_with('.');
    let of_file = file.split_once(".ko").and_then(|(name, rest)| is_ending(rest).then_some(name));
    let bracketed = file.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    match of_file.or(bracketed) {
        _ if file.starts_with("[kernel") || file.starts_with("vmlinux") => Some(KERNEL.into()),
        Some("unknown" | "vdso" | "vsyscall" | "heap" | "stack" | "anon") | None => None,
        Some(name) => Some(name.replace('-', "_")),
    }
}

/// A Windows module's name as the layer map spells it, and whether it is the kernel's. `None` if
/// the name is not a Windows module's.
pub(crate) fn windows_module(name: &str) -> Option<(String, bool)> {
    let name = name.trim_matches(['"', ' ']).rsplit('\\').next()?.to_ascii_lowercase();
    match name.rsplit_once('.') {
        None if name == "unknown" => Some((UNKNOWN_MODULE.to_owned(), false)),
        Some((_, ending @ ("sys" | "dll" | "exe"))) => {
            let is_kernel = ending == "sys" || WINDOWS_KERNELS.contains(&&*name);
            Some((name, is_kernel))
        }
        _ => None,
    }
}

/// A function's name without quotes or an offset. A bare address gives an empty name, since it
/// would make a frame for every instruction.
pub(crate) fn function_name(name: &str) -> &str {
    let name = name.trim_matches(['"', ' ']);
    if name.starts_with("0x") { "" } else { name.split("+0x").next().unwrap_or(name) }
}
