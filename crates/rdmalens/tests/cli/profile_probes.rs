//! A program that looks up a verbs function must get the same answer with and without the profiler.

use crate::harness::{saved, shell};

const BUILD: &str = "set -e; source=$1/probes.c; mkdir unversioned versioned
    old='-shared -fPIC -DOLD_LIBRARY -Wl,-soname,libibverbs.so.1'
    echo 'IBVERBS_1.1 { ibv_get_device_list; }; IBVERBS_1.12 {};' > map
    cc $old $source -o unversioned/libibverbs.so.1
    cc $old $source -o versioned/libibverbs.so.1 -Wl,--version-script=map
    cc -DHOST $source -o host";

/// Returns what the program printed. Asserts that it prints the same without the profiler, and that
/// each call is counted.
#[track_caller]
fn probe(link: &str, library_folder: &str, command: &str) -> String {
    let (finished, folder) = shell(&format!(
        "{BUILD}; cc $source -o program {link}; cc -shared -fPIC $source -o plug-in {link}
         LD_LIBRARY_PATH={library_folder} {command} > alone
         $0 profile --save a.json -- env LD_LIBRARY_PATH={library_folder} {command} > watched
         diff alone watched >&2; cat watched"
    ));
    assert_eq!(finished.status, Some(0), "{link} {library_folder} {command}: {}", finished.stderr);
    let report = saved(&folder, "a.json");
    let counted = report["profile"]["parts"][0]["calls"]["calls"][0]["count"].as_u64();
    let made = finished.stdout.matches("calling").count() as u64;
    assert_eq!(counted.unwrap_or(0), made, "{link} {library_folder} {command}: {finished:#?}");
    finished.stdout
}

const COMMANDS: [&str; 2] = ["./program", "./host ./plug-in"];

#[test]
fn with_no_library_nothing_is_found() {
    for command in COMMANDS {
        let printed = probe("", "none", command);
        assert!(printed.contains("loaded: 0") && !printed.contains(": 1, error"), "{printed}");
    }
}

#[test]
fn the_systems_library_is_found_and_counted() {
    for command in COMMANDS {
        let printed = probe("-DLINKED -l:libibverbs.so.1", "none", command);
        assert!(printed.contains("default ibv_reg_dmabuf_mr: 1"), "{printed}");
        assert!(printed.contains("calling") && !printed.contains("rdma_connect: 1"), "{printed}");
    }
}

#[test]
fn an_older_library_lacks_what_it_lacks_and_is_counted() {
    let cases = [
        ("-DLINKED unversioned/libibverbs.so.1", "unversioned"),
        ("-DLINKED versioned/libibverbs.so.1", "versioned"),
        ("-DLINKED -l:libibverbs.so.1", "versioned"),
    ];
    for (link, folder) in cases {
        for command in COMMANDS {
            let printed = probe(link, folder, command);
            assert!(printed.contains("the old library was called"), "{printed}");
            assert!(!printed.contains("ibv_reg_dmabuf_mr: 1"), "{printed}");
        }
    }
}

#[test]
fn the_calls_of_a_newer_library_are_counted_and_get_all_their_arguments() {
    let (finished, folder) = shell(
        "set -e; echo 'IBVERBS_1.15 { global: ibv_reg_mr_ex; local: *; };' > libibverbs; echo 'MLX5_1.25 { global: mlx5dv_*; local: *; };' > libmlx5
         for name in libibverbs libmlx5; do
           cc -shared -fPIC -DLIBRARY $1/newer_calls.c -o $name.so.1 -Wl,-soname,$name.so.1,--version-script=$name
         done
         cc $1/newer_calls.c libibverbs.so.1 libmlx5.so.1 -o program
         $0 profile --save a.json -- env LD_LIBRARY_PATH=. ./program",
    );
    assert_eq!(&*finished.stdout, "1000\n200 5 6 7\n30 7 8 9\n", "{finished:#?}");
    let calls = &saved(&folder, "a.json")["profile"]["parts"][0]["calls"];
    let counted = |at: usize| {
        format!("{} {}", calls["calls"][at]["name"].as_str().unwrap(), calls["calls"][at]["count"])
    };
    assert_eq!([counted(0), counted(1)], ["ibv_reg_mr 1", "mlx5dv_reg_dmabuf_mr 2"]);
    assert_eq!(calls["registered_bytes"], 1230);
}

/// If we exported a function under a different symbol version than the real library, its calls
/// would not be counted. An older system lacks the newest functions.
#[test]
fn our_symbol_versions_are_the_libraries_own() {
    let (finished, _folder) = shell(
        "set -e; for name in libibverbs librdmacm libmlx5; do nm -D $(cc -print-file-name=$name.so.1); done > real
         $0 profile -- sh -c 'nm -D ${LD_PRELOAD%%:*}' | grep -oE '(ibv|rdma|mlx5dv)_.*' > ours
         wc -l < ours; while read symbol; do grep -q \" ${symbol%@*}@@${symbol#*@}$\" real || echo $symbol; done < ours",
    );
    let newest = ["ibv_reg_mr_ex@IBVERBS_1.15", "mlx5dv_reg_dmabuf_mr@MLX5_1.25"];
    let rest = Vec::from_iter(finished.stdout.lines().filter(|line| !newest.contains(line)));
    assert_eq!((finished.status, rest), (Some(0), vec!["41"]), "{finished:#?}");
}
