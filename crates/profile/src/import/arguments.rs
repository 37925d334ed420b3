//! Removes arguments from the command lines that other tools use as names. They may hold passwords.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// The program's name alone. samply names a process by its program and, with `--include-args`, its
/// arguments. The program's name may hold spaces, so it is looked for among the profile's `files`.
pub(super) fn program_of<'a>(name: &'a str, files: impl Iterator<Item = &'a str>) -> &'a str {
    let is_start = |file: &&str| {
        name.strip_prefix(file).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
    };
    let first_word = name.split(' ').next().unwrap_or(name);
    files
        .filter(is_start)
        .fold(first_word, |best, it| std::cmp::max_by_key(best, it, |it| it.len()))
}

/// Removes the arguments from one of py-spy's folded stacks.
///
/// They start with a frame such as `process 12:"python train.py --token x"` for each process from
/// the first down. An argument may hold quotes and semicolons, so everything up to the last quote
/// is dropped, except the name of the first program.
pub(super) fn out_of_stack(stack: &str) -> Cow<'_, str> {
    static COMMANDS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^(process [0-9]+:"[^ "]*)(?:.*"|.*)"#).expect("our own"));
    if stack.starts_with("process ") { COMMANDS.replace(stack, "$1\"") } else { stack.into() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_argument_is_left(arguments in r#"[a-c ;"'.=]{1,20}"#) {
            let files = ["libc.so.6", "my solver.exe", "my"];
            for program in ["my solver.exe", "unlisted"] {
                let name = format!("{program} {arguments}");
                prop_assert_eq!(program_of(&name, files.into_iter()), program);
            }
            let stack = format!(r#"process 1:"python {arguments}";process 2:"sh {arguments}";main"#);
            prop_assert_eq!(out_of_stack(&stack), r#"process 1:"python";main"#);
        }
    }
}
