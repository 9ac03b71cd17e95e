//! A plan as a Mermaid flowchart.

use crate::support::*;

#[test]
fn a_chain_has_an_arrow_between_neighbours() {
    let mut plan = plan();
    for name in ["read size", "scale-up", "größe_2"] {
        plan.step(name, |_| pass(0));
    }
    let expected = "flowchart LR\n    s0[\"read size\"]\n    s1[\"scale-up\"]\n    \
        s2[\"größe_2\"]\n    s0 --> s1\n    s1 --> s2\n";
    assert_eq!(plan.build().unwrap().to_mermaid(), expected);
}

#[test]
fn a_name_is_never_markup() {
    for (name, label) in [
        ("a\"] --> b", "a#34;#93;#32;#45;#45;#62;#32;b"),
        ("<b>&", "#60;b#62;#38;"),
        ("`_x_`", "#96;#95;x#95;#96;"),
        ("#35;", "#35;35#59;"),
        ("%%{init}", "#37;#37;#123;init#125;"),
        ("fa:fa-car", "fa#58;fa-car"),
        ("direction TB", "direction#32;TB"),
        ("a\nb", "a#92;nb"),
    ] {
        let mut plan = plan();
        plan.step(name, |_| pass(0));
        let expected = format!("flowchart LR\n    s0[\"{label}\"]\n");
        assert_eq!(plan.build().unwrap().to_mermaid(), expected);
    }
}
