//! The links of the manual, which must work both on a git host and in rustdoc.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let others = ["README.md", "CHANGELOG.md", "examples/README.md"].map(|it| root().join(it));
    docs.chain(others).filter(|path| path.is_file()).collect()
}

/// A page's text without its blocks of code.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap_or_else(|error| panic!("{page:?}: {error}"));
    text.split("```").step_by(2).collect()
}

fn between<'a>(text: &'a str, open: &str, close: char) -> Vec<&'a str> {
    text.split(open).skip(1).filter_map(|rest| Some(rest.split_once(close)?.0)).collect()
}

/// The label and the target of each line such as `[label]: target`.
fn definitions(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| line.strip_prefix('[')?.split_once("]: "))
}

fn anchors(page: &Path) -> Vec<String> {
    let text = prose(page).to_lowercase();
    let headings = text.lines().filter(|line| line.starts_with('#'));
    let is_dropped = |c: char| !c.is_alphanumeric() && !" -_".contains(c);
    headings.map(|line| line.replace(is_dropped, "").trim().replace(' ', "-")).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in pages() {
        let text = prose(&page);
        let defined = definitions(&text).map(|(_, target)| target);
        for target in defined.chain(between(&text, "](", ')')).filter(|it| !it.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_there = file.exists()
                && (anchor.is_empty() || anchors(&file).iter().any(|it| it == anchor));
            // The package leaves out the examples that are packages themselves.
            assert!(is_there || target.starts_with("kubernetes"), "{page:?} links to {target}");
        }
    }
}

#[test]
fn the_pages_in_rustdoc_link_by_labels_that_it_knows() {
    let listed = between(include_str!("../src/manual/mod.rs"), "\npages! {", '}')[0];
    let names = listed.lines().filter_map(|line| line.trim().split([' ', ',']).next());
    let mut used = BTreeSet::new();
    for name in names.filter(|name| !name.is_empty()).chain(["tutorial", "guide"]) {
        let text = prose(&root().join(format!("docs/{name}.md")));
        for target in between(&text, "](", ')') {
            assert!(target.starts_with('#') || target.contains("://"), "{name} has ({target})");
        }
        let labels: BTreeSet<_> = between(&text, "][", ']').into_iter().collect();
        assert_eq!(labels, definitions(&text).map(|(label, _)| label).collect(), "in {name}");
        used.extend(labels.into_iter().map(str::to_owned));
    }
    let known = definitions(include_str!("../src/manual/links.md"));
    assert_eq!(used, known.map(|(label, _)| label.to_owned()).collect());
}
