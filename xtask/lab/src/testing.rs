//! Running a test on guests, and again on new ones if a guest crashed under it.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::{env, thread};

use crate::image::{Image, Kernel};
use crate::lab::Lab;
use crate::options::LabOptions;
use crate::process::or_panic;
use crate::skip::{self, in_ci};
use crate::{lock, locked, say};

/// Runs `test` on the two guests that all tests of this binary take turns on.
///
/// The guests boot on first use, with `programs` on their PATH, and are reset after each test.
/// Where [`available`] finds no lab, the test is reported as skipped.
pub fn on_shared_guests(programs: &[&Path], test: impl Fn(&Lab)) {
    static GUESTS: Mutex<Option<Lab>> = Mutex::new(None);
    // Held until the process ends, so that new guests do not have to queue for the machine again.
    static MACHINE: OnceLock<Arc<File>> = OnceLock::new();

    let Some(kernel) = available() else { return };
    MACHINE.get_or_init(|| or_panic(lock::acquire()));
    let path = programs.iter().map(|program| program.to_path_buf()).collect();
    run(&mut locked(&GUESTS), &LabOptions { kernel, path, ..LabOptions::default() }, test);
}

/// Runs `test` on guests that are booted for it alone.
pub fn on_own_guests(options: LabOptions, test: impl Fn(&Lab)) {
    let Some(kernel) = available() else { return };
    run(&mut None, &LabOptions { kernel, ..options }, test);
}

/// Runs `test`, and runs it once more if it failed and a guest had crashed. Any other failure is
/// final.
fn run(guests: &mut Option<Lab>, options: &LabOptions, test: impl Fn(&Lab)) {
    for is_last_try in [false, true] {
        let lab = guests.take().unwrap_or_else(|| or_panic(Lab::boot(options.clone())));
        or_panic(options.path.iter().try_for_each(|program| lab.add_program(program)));
        let outcome = catch_unwind(AssertUnwindSafe(|| test(&lab)));
        let crash = lab.crash();
        match lab.reset() {
            Ok(()) => *guests = Some(lab),
            Err(_) if crash.is_some() => {}
            Err(error) => say(&format!("The next lab test gets new guests: {error:#}")),
        }
        match (outcome, crash) {
            (Ok(()), _) => return,
            (Err(failure), None) => resume_unwind(failure),
            (Err(_), Some(crash)) if is_last_try => panic!("a guest crashed twice: {crash}"),
            (Err(_), Some(crash)) => {
                say(&format!("{crash}. Booting new guests to run {} again.", test_name()));
            }
        }
    }
}

fn test_name() -> String {
    format!("lab test {}", thread::current().name().unwrap_or("(unnamed)"))
}

/// The kernel to boot, which `RDMALENS_LAB_KERNEL` chooses. It installs nothing.
///
/// Where this machine lacks the lab, or `RDMALENS_LAB=skip`, it reports a skip and returns `None`.
/// A missing lab is a panic instead if `CI=true` or `RDMALENS_LAB=require`.
pub fn available() -> Option<Kernel> {
    let required = match env::var("RDMALENS_LAB").unwrap_or_default().as_str() {
        "" => in_ci(),
        "require" => true,
        "skip" => {
            skip::record(&test_name(), "RDMALENS_LAB=skip");
            return None;
        }
        other => panic!("RDMALENS_LAB is skip or require, not {other}"),
    };
    let kernel = match env::var("RDMALENS_LAB_KERNEL") {
        Ok(series) => or_panic(series.parse()),
        Err(_) => Kernel::default(),
    };

    static OBSTACLE: OnceLock<Option<String>> = OnceLock::new();
    let find_obstacle = || Image::find(kernel).err().map(|error| format!("{error:#}"));
    if let Some(why) = OBSTACLE.get_or_init(find_obstacle) {
        assert!(!required, "the lab is required, and this machine does not have it: {why}");
        skip::record(&test_name(), why);
        return None;
    }
    Some(kernel)
}
