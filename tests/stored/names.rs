//! No name or stored path leads out of the folder, or to another's file.

use std::collections::HashSet;

use crate::files::*;
use crate::support::*;

fn hostile() -> Vec<String> {
    let fixed = [
        "..",
        ".",
        "../../out",
        "..\\..\\out",
        "a/b",
        "a_b",
        "A_B",
        "a\\b",
        "C:\\out",
        "CON",
        "nul.txt",
        "a.",
        "a ",
        " ",
        "a\0b",
        "line\nbreak",
        "\"quoted\"",
        "*?<>|",
        "é",
        "e\u{301}",
        "É",
        "report.json",
    ];
    let long = ["a", "b"].map(|tip| format!("{tip}{}", "語".repeat(300)));
    fixed.map(String::from).into_iter().chain(long).collect()
}

#[test]
fn every_artifact_gets_a_portable_file_of_its_own_inside_the_folder() {
    let dir = temp();
    let folder = dir.path().join("deep/down/folder");
    let absolute = dir.path().join("absolute").display().to_string();
    let names = [hostile(), hostile(), vec![absolute, String::new()]].concat();
    let mut run = Run::new("..").report_dir(&folder);
    for plan in ["..", "plan", "PLAN"] {
        let (mut plan, names) = (Plan::<usize>::builder(plan), names.clone());
        plan.step("../step", async move |cx| {
            for (at, name) in
                names.iter().enumerate().filter(|(at, _)| *at == 0 || *cx.target() == 0)
            {
                cx.attach(name, format!("{} {at}", cx.lane()));
            }
            Ok(())
        });
        run = run.named_lanes(&plan.build().unwrap(), hostile().into_iter().zip(0..));
    }
    let ran = run.go();
    ran.assert_passed();

    let loaded = Report::load(&folder).unwrap();
    assert_eq!(json(&loaded), json(&ran));
    let mut count = 0;
    for lane in loaded.lanes() {
        for (at, artifact) in lane.artifacts().iter().enumerate() {
            assert_eq!(artifact.name(), names[at]);
            assert_eq!(artifact.read().unwrap(), format!("{} {at}", lane.id()).as_bytes());
            count += 1;
        }
    }
    let files = tree(dir.path());
    assert_eq!(
        HashSet::<_>::from_iter(files.iter().map(|file| file.to_lowercase())).len(),
        count + 2
    );
    for file in &files {
        let inside = file.strip_prefix("deep/down/folder/").unwrap();
        assert!(inside.len() < 200, "{file}");
        for part in inside.split('/') {
            let stem = part.split('.').next().unwrap().to_lowercase();
            assert!(!part.ends_with('.') && !["", "con", "nul"].contains(&&*stem), "{file}");
            assert!(part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)), "{file}");
        }
    }
}

#[test]
fn a_stored_path_that_leads_out_of_the_folder_is_refused() {
    for path in ["../out", "artifacts/../../out", "/out", "C:/out", "..\\out", "", "a\0"] {
        for file in FILES {
            let error = load_as(file, with_field(file, "path", path)).unwrap_err();
            assert_says(error, &[file, "outside its folder"]);
        }
    }
}

#[cfg(unix)]
#[test]
fn a_link_that_leads_out_of_the_folder_is_neither_read_nor_copied() {
    let dir = temp();
    let (folder, outside) = (dir.path().join("folder"), dir.path().join("outside"));
    std::fs::write(&outside, "private").unwrap();
    let file = failing("").lanes(1).report_dir(&folder).go().first().artifacts()[0].path().unwrap();
    std::fs::remove_file(&file).unwrap();
    std::os::unix::fs::symlink(&outside, &file).unwrap();

    let loaded = Report::load(&folder).unwrap();
    assert_says(
        loaded.lanes()[0].artifacts()[0].read().unwrap_err(),
        &["inside the report folder"],
    );
    let _ = loaded.save(dir.path().join("copy"));
    let private = |file: &String| std::fs::read(dir.path().join(file)).unwrap() == b"private";
    assert!(!tree(dir.path()).iter().filter(|file| file.starts_with("copy/")).any(private));
}
