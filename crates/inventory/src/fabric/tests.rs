//! The readers of files, on synthetic text in each tool's form.

use std::collections::BTreeSet;
use std::fmt::Write;

use model::fabric::LaneSpeed;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SPEEDS: [(&str, &str); 5] = [
    ("DDR", "5.0 Gbps"),
    ("FDR10", "10.0 Gbps (FDR10)"),
    ("FDR", "14.0625 Gbps"),
    ("NDR", "106.25 Gbps"),
    ("XDR", "212.5 Gbps"),
];

/// A host's description, its link's width, and an index into `SPEEDS`.
type Host = (String, u8, usize);

/// One switch with the GUID and LID 1. Host N is on its port N + 4, and has the GUID and LID N + 1.
fn forms(hosts: &[Host]) -> [String; 4] {
    let [mut topology, mut ports, mut info, mut lines] = [const { String::new() }; 4];
    let (mut topology_end, mut info_end) = (String::new(), String::new());
    topology += "Switch\t36 \"S-0000000000000001\"\t\t# \"sw\" base port 0 lid 1 lmc 0\n";
    info += "Switch: 0x0000000000000001 sw:\n     1    1[  ] ==(                Down/ Polling)==>             [  ] \"\" ( )\n";
    for (id, (name, width, speed)) in (2..).zip(hosts) {
        let (port, (speed, signalling)) = (id + 3, SPEEDS[*speed]);
        let (guid, switch) = (format!("{id:#018x}"), "0x0000000000000001");
        _ = writeln!(
            topology,
            "[{port}]\t\"H-{id:016x}\"[1]({id:x}) \t\t# \"{name}\" lid {id} {width}x{speed}"
        );
        _ = writeln!(topology_end, "\nCa\t1 \"H-{id:016x}\"\t\t# \"{name}\"");
        _ = writeln!(
            topology_end,
            "[1]({id:x}) \t\"S-0000000000000001\"[{port}]\t\t# lid {id} lmc 0 \"sw\" lid 1 {width}x{speed}"
        );
        _ = writeln!(
            ports,
            "SW     1 {port} {switch} {width}x {speed} - CA {id}  1 {guid} ( 'sw' - '{name}' )"
        );
        _ = writeln!(
            ports,
            "CA {id}  1 {guid} {width}x {speed} - SW     1 {port} {switch} ( '{name}' - 'sw' )"
        );
        let link = format!("==( {width}X {signalling} Active/  LinkUp)==>");
        _ = writeln!(info, "   1 {port}[  ] {link}  {id}  1[  ] \"{name}\" ( )");
        _ = writeln!(info_end, "CA: {name}:\n  {guid} {id} 1[  ] {link}  1 {port}[  ] \"sw\" ( )");
        _ = writeln!(
            lines,
            "{switch} \"    sw\" 1 {port}[  ] {link}  {guid} {id} 1[  ] \"{name}\" ( )"
        );
        _ = writeln!(
            lines,
            "{guid} \"{name:>30}\" {id} 1[  ] {link}  {switch} 1 {port}[  ] \"sw\" ( )"
        );
    }
    [topology + &topology_end, ports, info + &info_end, lines]
}

fn links(fabric: &FabricResult) -> BTreeSet<(String, u8, Option<u8>, Option<LaneSpeed>)> {
    fabric.links.iter().map(|it| (it.from.name.clone(), it.to.port, it.width, it.speed)).collect()
}

fn hosts() -> impl Strategy<Value = Vec<Host>> {
    let host = (
        r##"[a-z][a-zµ0-9 #"'\[\]():;]{0,12}[a-z]"##,
        prop::sample::select(&[1, 2, 4, 12][..]),
        0..SPEEDS.len(),
    );
    prop::collection::vec(host, 1..6)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_form_gives_the_same_links_however_it_was_pasted(hosts in hosts()) {
        let link = |(port, (name, width, speed)): (u8, &Host)| (name.clone(), port, Some(*width), SPEEDS[*speed].0.parse().ok());
        let expected: BTreeSet<_> = (5..).zip(&hosts).map(link).collect();
        for text in forms(&hosts) {
            let quoted: String = text.lines().map(|it| format!("> {}\n", it.replace('\t', "\u{a0} ").replace("( '", "( ‘"))).collect();
            let prompted = format!("[root@head ~]# ibnetdiscover\nibwarn: [77] mad_rpc: failed\n{text}[root@head ~]# ");
            for pasted in [text.trim_end(), &quoted, &prompted, &text.repeat(2)] {
                let fabric = read_text(pasted).unwrap();
                prop_assert_eq!((&links(&fabric), fabric.switches.len(), fabric.adapters.len()), (&expected, 1, hosts.len()), "{}", pasted);
                prop_assert!(fabric.gaps.is_empty(), "{:?} in {}", fabric.gaps, pasted);
            }
        }
    }

    #[test]
    fn a_cut_file_gives_no_link_that_the_whole_lacks(hosts in hosts(), at in any::<prop::sample::Index>()) {
        for text in forms(&hosts) {
            let whole = read_text(&text).unwrap();
            let cut: String = text.chars().take(at.index(text.chars().count())).collect();
            for link in read_text(&cut).map(|it| it.links).unwrap_or_default() {
                let is_same = |it: &&model::fabric::Link| it.to.port == link.to.port;
                let known = whole.links.iter().find(is_same).map(|it| it.rate());
                prop_assert!(known.is_some() && (link.rate().is_none() || Some(link.rate()) == known), "{:?} in {}", link, cut);
            }
        }
    }

    #[test]
    fn damage_never_panics(hosts in hosts(), at in any::<prop::sample::Index>(), noise in r##"[0-9x \[\]"'()#=>\n\\é-]{0,6}"##) {
        let slurm = "SwitchName=a Nodes=n[1-4]\nSwitchName=b Switches=a\n".to_owned();
        for text in forms(&hosts).into_iter().chain([slurm, "0x1 \"a\"\n".into()]) {
            let mut letters: Vec<char> = text.chars().collect();
            let at = at.index(letters.len());
            letters.splice(at..(at + 3).min(letters.len()), noise.chars());
            let damaged = String::from_iter(letters);
            prop_assert!(read_text(&damaged).map_or(0, |it| it.links.len()) <= 2 * hosts.len());
            prop_assert!(read_slurm_topology(&damaged).map_or(0, |it| it.len()) <= 2);
            _ = NodeNameMap::parse(&damaged);
        }
    }

    #[test]
    fn slurm_lists_are_read_in_any_spelling(last in 2..300usize, gap in " {0,2}", is_lower in any::<bool>()) {
        let text = format!("# leaves\nSwitchName{gap}={gap}a LinkSpeed=9 \\\n Nodes{gap}={gap}n[1-{last}] # rack\nSwitchName=top Level=1 Nodes=n[1-{last}] Switches=a\n");
        let switches = read_slurm_topology(&if is_lower { text.to_lowercase() } else { text }).unwrap();
        let read: Vec<_> = switches.iter().map(|it| (&*it.name, it.nodes.len(), it.switches.len())).collect();
        prop_assert_eq!(read, [("a", last, 0), ("top", 0, 1)]);
    }
}

#[test]
fn a_topology_that_cannot_be_used_says_why() {
    for (text, reason) in [
        ("SwitchName=a Nodes=n1\nSwitchName=b Switches=a,c", "names c"),
        ("BlockName=b1 Nodes=n[1-4]", "Blocks are not switches"),
        ("\nSwitchName=a Nodes=n[4-", "line 2"),
        ("SwitchName=a Nodes=n1\nInclude more.conf", "scontrol show topology"),
    ] {
        assert!(
            is_slurm_topology(text) && read_slurm_topology(text).unwrap_err().contains(reason),
            "{text}"
        );
    }
}

#[test]
fn iblinkinfo_tells_what_both_ends_support_and_which_ports_are_silent() {
    let text = r#"Switch: 0x0000000000000001 sw:
        1  5[  ] ==( 1X  25.78125 Gbps Initialize/  LinkUp)==>  2  1[  ] "a" (Could be 12X Could be 53.125 Gbps)
        1  6[  ] ==( 4X  25.78125 Gbps Active/  LinkUp)==>      "Port not available"
        "#;
    let fabric = read_text(text).unwrap();
    let link = &fabric.links[0];
    assert_eq!(
        (link.supported.unwrap().to_string(), link.is_active),
        ("4x HDR".into(), Some(false))
    );
    assert_eq!(fabric.unanswered[0].at.port, 6);
}
