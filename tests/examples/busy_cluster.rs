use crate::example;

const NAME: &str = "busy_cluster";

#[test]
fn the_summary_names_the_step_that_the_failed_updates_overlapped() {
    let report = example(NAME).start(&[]).exits_with(1).report(NAME);
    assert!(
        report.to_string().contains(" lanes that overlapped 'tags/retag', and in "),
        "{report}"
    );
}

#[test]
fn a_lock_mends_it() {
    example(NAME).start(&["--lock"]).exits_with(0);
}
