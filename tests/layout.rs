//! The rules of `docs/architecture.md` that the compiler does not check.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each file's path as a module, such as `lane::retry` or `lane::mod`, and its code without comments
/// and tests.
#[derive(Clone)]
struct Sources(BTreeMap<String, String>);

type Edges = BTreeMap<String, BTreeSet<String>>;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

impl Sources {
    fn read() -> Self {
        let src = root().join("src");
        let files = walkdir::WalkDir::new(&src).into_iter().map(|entry| entry.unwrap().into_path());
        let read = |path: std::path::PathBuf| {
            let name = path.strip_prefix(&src).unwrap().with_extension("");
            let name: Vec<_> = name.iter().map(|part| part.to_str().unwrap()).collect();
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|line| !line.starts_with("mod tests"));
            let code: Vec<_> = lines.filter(|line| !line.trim().starts_with("//")).collect();
            // An exported macro's paths are read in the user's crate.
            (name.join("::"), code.join("\n").replace("$crate::", ""))
        };
        Self(files.filter(|path| path.extension().is_some_and(|it| it == "rs")).map(read).collect())
    }

    fn with(&self, file: &str, line: &str) -> Self {
        let mut changed = self.clone();
        changed.0.get_mut(file).unwrap().push_str(line);
        changed
    }

    /// Every path that a file names by `crate::`, `super::` or `self::`, from the crate's root.
    fn paths(&self, file: &str) -> Vec<String> {
        let (code, module) = (&self.0[file], file.trim_end_matches("::mod"));
        let parent = module.rsplit_once("::").map_or("", |(parent, _)| parent);
        let mut paths = Vec::new();
        for (start, base) in [("crate::", ""), ("super::", parent), ("self::", module)] {
            for (at, _) in code.match_indices(start) {
                let mut rest = &code[at + start.len()..];
                expand(&mut rest, base, &mut paths);
            }
        }
        paths
    }

    /// The file that defines what a path names, seen through a folder's re-exports.
    fn file_of(&self, path: &str) -> Option<String> {
        let (module, item) = path.rsplit_once("::")?;
        let Some(exports) = self.0.get(&format!("{module}::mod")) else {
            return self
                .0
                .contains_key(module)
                .then(|| module.to_owned())
                .or_else(|| self.file_of(module));
        };
        if self.0.contains_key(path) {
            return Some(path.to_owned());
        }
        let mut exported = Vec::new();
        for (at, _) in exports.match_indices("use ") {
            expand(&mut exports[at + 4..].trim_start_matches("self::"), module, &mut exported);
        }
        let source = exported.iter().find(|it| it.ends_with(&format!("::{item}")) && *it != path);
        self.file_of(source?)
    }

    /// Which top-level modules each one imports.
    fn module_edges(&self) -> Edges {
        let top = |path: &str| path.split("::").next().unwrap().to_owned();
        let mut edges = Edges::new();
        // The program is a crate of its own, which sees only the public API.
        for file in self.0.keys().filter(|file| *file != "lib" && !file.starts_with("bin::")) {
            let imported = self.paths(file).into_iter().map(|path| top(&path));
            edges.entry(top(file)).or_default().extend(imported.filter(|it| *it != top(file)));
        }
        edges
    }

    /// Which files each one imports. A `mod.rs` may put its files' states together in one struct,
    /// which they then use, so what it defines itself makes no edge.
    fn file_edges(&self) -> Edges {
        let files = self.0.keys().filter(|file| !file.ends_with("::mod") && *file != "lib");
        let imports = |file: &String| {
            let imported = self.paths(file).into_iter().filter_map(|path| self.file_of(&path));
            (file.clone(), imported.filter(|it| it != file).collect())
        };
        files.map(imports).collect()
    }
}

/// Reads one path or `use` tree from the start of `text`.
fn expand(text: &mut &str, base: &str, paths: &mut Vec<String>) {
    let end = text.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).unwrap_or(text.len());
    let path = format!("{base}::{}", &text[..end]).trim_matches(':').replace("::self", "");
    *text = &text[end..];
    if !text.starts_with('{') {
        return paths.push(path);
    }
    while !text.starts_with('}') {
        *text = text[1..].trim_start();
        if !text.starts_with('}') {
            expand(text, &path, paths);
            *text = &text[text.find([',', '}']).unwrap()..];
        }
    }
    *text = &text[1..];
}

/// Each module's row in the architecture's table, from the top.
fn layers() -> BTreeMap<String, usize> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let section = page.split("## Modules").nth(1).unwrap().split("\n## ").next().unwrap();
    let rows = section.lines().filter_map(|line| line.strip_prefix("| `")?.split(" |").next());
    let names = |(row, cell): (usize, &str)| {
        cell.split(", ").map(|name| (name.trim_matches('`').to_owned(), row)).collect::<Vec<_>>()
    };
    rows.enumerate().flat_map(names).collect()
}

fn upward_imports(sources: &Sources) -> Vec<String> {
    let (layers, mut upward) = (layers(), Vec::new());
    for (module, imports) in sources.module_edges() {
        let row = layers.get(&module).unwrap_or_else(|| panic!("the table lacks `{module}`"));
        // What is not in the table is an export of `lib.rs`, which could come from anywhere.
        let above = imports.iter().filter(|it| layers.get(*it).is_none_or(|its| its < row));
        upward.extend(above.map(|it| format!("{module} imports {it}")));
    }
    upward
}

/// Those that reach themselves.
fn in_circles(edges: &Edges) -> Vec<&str> {
    let reaches_itself = |start: &&String| {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![*start]);
        while let Some(from) = pending.pop() {
            pending.extend(edges.get(from).into_iter().flatten().filter(|to| seen.insert(*to)));
        }
        seen.contains(start)
    };
    edges.keys().filter(reaches_itself).map(String::as_str).collect()
}

#[test]
fn no_module_imports_one_above_it() {
    assert_eq!(upward_imports(&Sources::read()), [""; 0]);
}

#[test]
fn no_modules_or_files_import_each_other_in_a_circle() {
    let sources = Sources::read();
    assert_eq!(in_circles(&sources.module_edges()), [""; 0]);
    assert_eq!(in_circles(&sources.file_edges()), [""; 0]);
}

#[test]
fn an_upward_import_is_noticed_however_it_is_written() {
    let sources = Sources::read();
    for line in
        ["use crate::lane::Lane;", "use crate::{text::Time, lane::{self}};", "crate::lane::f();"]
    {
        assert_eq!(upward_imports(&sources.with("report::verdict", line)), ["report imports lane"]);
    }
}

#[test]
fn a_circle_is_noticed_through_other_files_and_through_a_re_export() {
    let sources = Sources::read();
    for (file, line, partner) in [
        ("lane::jobs", "use super::{Lane, driver};", "lane::failure"),
        ("cx::scope", "use crate::cx::Recorder;", "cx::recorder"),
    ] {
        let edges = sources.with(file, line).file_edges();
        assert!(in_circles(&edges).contains(&file) && in_circles(&edges).contains(&partner));
    }
}

#[test]
fn no_two_types_share_a_name() {
    let mut homes = BTreeMap::<String, Vec<String>>::new();
    for (file, code) in Sources::read().0 {
        for line in code.lines().filter(|line| !line.starts_with(' ')) {
            let mut words = line.split(|c: char| !c.is_alphanumeric() && c != '_');
            if words.any(|word| ["struct", "enum", "trait", "type"].contains(&word)) {
                homes.entry(words.next().unwrap().to_owned()).or_default().push(file.clone());
            }
        }
    }
    assert_eq!(homes["Lane"], ["lane::mod"]);
    homes.retain(|_, files| files.len() > 1);
    assert_eq!(homes, BTreeMap::new());
}

#[test]
fn only_the_driver_polls_or_drops_user_code() {
    let is_checked =
        |file: &str| file.starts_with("lane::") && !["lane::driver", "lane::task"].contains(&file);
    for (file, code) in Sources::read().0.iter().filter(|(file, _)| is_checked(file)) {
        for call in ["task::Context", ".poll(", ".poll_unpin(", "guard::discard"] {
            assert!(!code.contains(call), "{file} has {call}");
        }
    }
}
