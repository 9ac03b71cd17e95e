//! The rules of `docs/architecture.md` that the compiler does not check.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each module's path, such as `lane::moves::failing`, and its code without comments and tests.
fn modules() -> BTreeMap<String, String> {
    fn visit(dir: &Path, prefix: &str, found: &mut BTreeMap<String, String>) {
        for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
            let name = format!("{prefix}{}", path.file_stem().unwrap().to_str().unwrap());
            if path.is_dir() {
                visit(&path, &format!("{name}::"), found);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let text = fs::read_to_string(&path).unwrap();
                let lines = text.lines().take_while(|line| !line.starts_with("mod tests"));
                let code: Vec<_> = lines.filter(|line| !line.trim().starts_with("//")).collect();
                found.insert(name, code.join("\n"));
            }
        }
    }
    let mut found = BTreeMap::new();
    visit(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "", &mut found);
    found
}

/// The paths that a module's `use` lines name, from the crate's root.
fn imports(module: &str, code: &str) -> Vec<String> {
    let parent = module.rsplit_once("::").map_or("", |(parent, _)| parent);
    let mut paths = Vec::new();
    for (at, _) in code.match_indices("use ") {
        let tree: String = code[at + 4..].split(';').next().unwrap().split_whitespace().collect();
        let tree = match (tree.strip_prefix("crate::"), tree.strip_prefix("super::")) {
            (Some(rest), _) => rest.to_owned(),
            (_, Some(rest)) => format!("{parent}::{rest}"),
            _ => continue,
        };
        match tree.split_once('{') {
            Some((base, items)) => {
                paths.extend(items.split([',', '}']).map(|item| format!("{base}{item}")))
            }
            None => paths.push(tree),
        }
    }
    paths
}

/// What is left after taking away, again and again, whatever imports nothing that is left.
fn in_circles(mut edges: BTreeMap<&str, BTreeSet<&str>>) -> Vec<String> {
    let is_leaf = |edges: &BTreeMap<_, BTreeSet<_>>, from: &&str| {
        edges[from].iter().all(|to| to == from || !edges.contains_key(to))
    };
    while let Some(leaf) = edges.keys().copied().find(|from| is_leaf(&edges, from)) {
        edges.remove(leaf);
    }
    edges.into_keys().map(str::to_owned).collect()
}

#[test]
fn no_files_of_the_engine_import_each_other_in_a_circle() {
    let modules = modules();
    let is_of_engine = |module: &&String| {
        ["lane::", "cx::", "run::", "runtime::", "harness::", "report::", "analysis::"]
            .iter()
            .any(|it| module.starts_with(it))
    };
    let file_of = |path: &str| {
        let names = |module: &&String| format!("{path}::").starts_with(&format!("{module}::"));
        modules.keys().find(names).map(String::as_str)
    };
    let edges: BTreeMap<_, BTreeSet<_>> = (modules.keys().filter(is_of_engine))
        .map(|module| {
            let paths = imports(module, &modules[module]);
            (module.as_str(), paths.iter().filter_map(|path| file_of(path)).collect())
        })
        .collect();
    assert!(edges["lane::failure"].contains("lane::snapshot"));
    assert_eq!(in_circles(edges), [""; 0]);
}

#[test]
fn no_two_types_share_a_name() {
    let mut homes = BTreeMap::<String, Vec<String>>::new();
    for (module, code) in modules() {
        for line in code.lines().filter(|line| !line.starts_with(' ')) {
            let mut words = line.split(|c: char| !c.is_alphanumeric() && c != '_');
            if words.any(|word| ["struct", "enum", "trait", "type"].contains(&word)) {
                homes.entry(words.next().unwrap().to_owned()).or_default().push(module.clone());
            }
        }
    }
    assert_eq!(homes["Lane"], ["lane::state"]);
    homes.retain(|_, modules| modules.len() > 1);
    assert_eq!(homes, BTreeMap::new());
}

#[test]
fn only_the_driver_polls_or_drops_user_code() {
    for (module, code) in modules() {
        if module.starts_with("lane::") && !module.starts_with("lane::driver::") {
            for call in ["task::Context", ".poll(", "guard::discard"] {
                assert!(!code.contains(call), "{module} has {call}");
            }
        }
    }
}
