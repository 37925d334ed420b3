//! Turns the linker's names of functions back into those in the source.

/// A symbol's name without its mangling. `is_fortran` allows the rules that would spoil a C name.
pub(crate) fn demangled(symbol: &str, is_fortran: bool) -> String {
    let symbol = symbol.split('@').next().unwrap_or_default();
    if let Ok(of_rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{of_rust:#}");
    }
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let of_cpp = || {
        let plain = without_copy_suffix(symbol);
        cpp_demangle::Symbol::new(plain).ok()?.demangle_with_options(&options).ok()
    };
    let found = if symbol.starts_with("_Z") { of_cpp() } else { of_fortran(symbol, is_fortran) };
    found.unwrap_or_else(|| symbol.to_owned())
}

/// A module's procedure becomes `module::procedure`, as debuggers write it.
fn of_fortran(symbol: &str, is_fortran: bool) -> Option<String> {
    let plain = without_copy_suffix(symbol);
    let of_gfortran = || plain.strip_prefix("__")?.split_once("_MOD_");
    let of_flang = || plain.strip_prefix("_QM")?.split_once('P');
    let of_intel = || plain.strip_suffix('_').filter(|_| is_fortran)?.split_once("_mp_");
    if let Some((module, procedure)) = of_gfortran().or_else(of_flang).or_else(of_intel) {
        return Some(format!("{module}::{procedure}"));
    }
    match plain {
        // The name in the `program` statement is only in the debug information.
        "MAIN__" | "_QQmain" => Some("main program".to_owned()),
        _ => plain.strip_suffix('_').filter(|_| is_fortran).map(str::to_owned),
    }
}

/// The function that the compiler made a copy of, as in `solve.constprop.0` and `solve._omp_fn.1`.
pub(crate) fn without_copy_suffix(name: &str) -> &str {
    const SUFFIXES: [&str; 7] =
        ["constprop", "isra", "part", "cold", "lto_priv", "llvm", "_omp_fn"];
    let is_suffix = |rest: &str| {
        let word = rest.split('.').next().unwrap_or_default();
        SUFFIXES.contains(&word) || (!word.is_empty() && word.bytes().all(|it| it.is_ascii_digit()))
    };
    name.split_once('.').filter(|(_, rest)| is_suffix(rest)).map_or(name, |(plain, _)| plain)
}

/// The name by which a program calls this function of a communication library, if it is one of
/// those that programs call. Every binding of an MPI function gives the C name.
pub(crate) fn public_call(function: &str) -> Option<String> {
    const PREFIXES: [&str; 9] =
        ["ibv_", "rdma_", "mlx5dv_", "fi_", "ucp_", "uct_", "ucc_", "nccl", "dat_"];
    if let Some(wrapped) = function.strip_prefix("interpose::data_path::") {
        return Some(format!("ibv_{}", wrapped.split_once("::ours")?.0));
    }
    let name = function.trim_start_matches('_');
    let name = name.strip_prefix('p').filter(|it| it.starts_with("nccl")).unwrap_or(name);
    mpi_call(name)
        .or_else(|| PREFIXES.iter().any(|it| name.starts_with(it)).then(|| name.to_owned()))
}

fn mpi_call(function: &str) -> Option<String> {
    let lower = function.to_ascii_lowercase();
    let lower = lower.trim_end_matches('_');
    let of_fortran = || lower.strip_prefix("ompi_")?.strip_suffix("_f");
    let name = lower.strip_prefix("mpi_").or(lower.strip_prefix("pmpi_")).or_else(of_fortran)?;
    let mut letters = name.split("_f08").next()?.chars();
    Some(format!("MPI_{}{}", letters.next()?.to_ascii_uppercase(), letters.as_str()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        let cases = [
            ("_ZN4mesh4Halo8exchangeEi", false, "mesh::Halo::exchange"),
            ("_ZN4mesh4Halo8exchangeEi.isra.0", false, "mesh::Halo::exchange"),
            ("_Z4swapIdEvRT_", false, "swap<double>"),
            ("__solver_MOD_swap_edges", true, "solver::swap_edges"),
            ("solver_mp_swap_edges_", true, "solver::swap_edges"),
            ("_QMsolverPswap_edges", true, "solver::swap_edges"),
            ("relax_.constprop.0", true, "relax"),
            ("MAIN__", true, "main program"),
            ("get_mp_value_", false, "get_mp_value_"),
            ("memcpy@GLIBC_2.14", false, "memcpy"),
        ];
        for (symbol, is_fortran, wanted) in cases {
            assert_eq!(demangled(symbol, is_fortran), wanted);
        }
    }

    #[test]
    fn every_binding_of_a_call_has_one_name() {
        for name in "MPI_Waitall PMPI_Waitall mpi_waitall_ MPI_WAITALL pmpi_waitall__ ompi_waitall_f mpi_waitall_f08_ mpi_waitall_f08ts".split(' ') {
            assert_eq!(public_call(name).unwrap(), "MPI_Waitall", "{name}");
        }
        assert_eq!(public_call("interpose::data_path::poll_cq::ours").unwrap(), "ibv_poll_cq");
        assert_eq!(public_call("pncclAllReduce").unwrap(), "ncclAllReduce");
        assert_eq!([public_call("ompi_mpi_init"), public_call("0x1f00")], [None, None]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_symbol_is_read_and_a_call_has_its_final_name(symbol in "(_Z|__|_QM|p?mpi_|nccl)?(_MOD_|_mp_|_f08|P|\\.1|é|[a-z_]){0,9}") {
            prop_assert!(demangled(&symbol, true).len() <= 20 * symbol.len());
            prop_assert!(public_call(&symbol).is_none_or(|call| !call.starts_with(['p', 'P'])));
        }
    }
}
