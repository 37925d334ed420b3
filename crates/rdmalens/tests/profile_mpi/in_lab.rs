//! Two ranks in one guest, which talk through UCX on Soft-RoCE.

use lab::{Lab, LabOptions};

use crate::harness::BINARY;
use crate::{assert_right, patterns, take_turn};

/// UCX hangs on Soft-RoCE without the last three.
const OVER_RDMA: &str = "UCX_TLS=rc_verbs,ud_verbs UCX_NET_DEVICES=rxe0:1 UCX_UD_VERBS_ETH_DGID_CHECK=n \
                         UCX_UD_VERBS_TX_MIN_INLINE=0 UCX_UD_VERBS_TX_MIN_SGE=2";
const OVER_TCP: &str = "UCX_TLS=tcp UCX_NET_DEVICES=eth0";
const OPEN_MPI: (&str, &str) = (
    "openmpi",
    "mpirun.openmpi --allow-run-as-root --oversubscribe --mca pml ucx --mca pml_ucx_tls any \
     --mca pml_ucx_devices any --mca btl self --mca osc ^ucx --mca mtl ^psm,psm2,ofi",
);
const MPICH: (&str, &str) = ("mpich", "MPIR_CVAR_NOLOCAL=1 mpirun.mpich");

/// A pattern, the cause that must come first, and words of its summary.
type Case = (&'static str, &'static str, &'static [&'static str]);

const HALO: Case = ("halo", "load-imbalance", &["MPI_Waitall", "rank 1", "refine_mesh"]);
const COLLECTIVE: Case = ("collective", "driver-bound", &[]);
const DATATYPE: Case = ("datatype", "middleware-bound", &["packing datatypes"]);
const FRESH: Case = ("fresh", "registration-churn", &[]);

fn check(runs: &[((&str, &str), &str, &[Case])]) {
    let Some(_turn) = take_turn() else { return };
    let options = LabOptions { hosts: 1, path: vec![BINARY.into()], ..LabOptions::default() };
    lab::on_own_guests(options, |lab: &Lab| {
        for &((mpi, mpirun), settings, cases) in runs {
            let program = patterns(mpi);
            lab.add_program(&program).unwrap();
            let name = program.file_name().unwrap().display();
            for &(pattern, cause, words) in cases {
                let script = format!(
                    "cd /tmp; {settings} {mpirun} -np 2 rdmalens profile --save r%r.json -- {name} {pattern} 3"
                );
                let ran = lab.node(1).run(&script).success();
                let report =
                    lab.node(1).run("rdmalens report /tmp/r?.json --json").success().json();
                assert_right(&report, &ran.stdout, cause, words);
                let outside = Vec::from_iter(
                    [0, 1].map(|rank| &report["profile"]["parts"][rank]["has_outside"]),
                );
                assert_eq!(outside, [true, false]);
            }
        }
    });
}

#[test]
fn open_mpi_with_a_slow_rank_and_with_fresh_buffers() {
    check(&[(OPEN_MPI, OVER_RDMA, &[HALO, FRESH])]);
}

#[test]
fn the_other_patterns_mpich_and_a_fallback_to_tcp() {
    check(&[
        (OPEN_MPI, OVER_RDMA, &[COLLECTIVE, DATATYPE]),
        (MPICH, OVER_RDMA, &[HALO, COLLECTIVE, DATATYPE, FRESH]),
        (OPEN_MPI, OVER_TCP, &[("collective", "socket-fallback", &["TCP"])]),
    ]);
}
