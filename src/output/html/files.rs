//! Artifacts in the page: the content of each if there is room, and a link if it has a file.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::{HashMap, HashSet};
use serde::Serialize;

use super::marked::MarkedLog;
use crate::analysis::digest::Digest;
use crate::analysis::rows::RowTree;
use crate::output::artifacts::{FileIdentity, RealPaths, snapshot_owners};
use crate::output::budget::{Budget, Excerpt};
use crate::report::{Artifact, ComparedFile, Failure, LaneReport, Role};

/// The largest image or other binary that the page holds.
const LARGEST_BINARY: u64 = 1 << 20;

/// The images that are shown in place, by their first bytes. SVG is markup, so it stays text.
const IMAGES: [(&[u8], &str); 3] =
    [(b"\x89PNG", "image/png"), (b"\xff\xd8\xff", "image/jpeg"), (b"GIF8", "image/gif")];

/// The budget for logs with marked lines, beside that for all artifacts.
const MARKED: usize = 4 << 20;

/// The largest artifact that counts as small.
const SMALL: u64 = 64 << 10;
/// What an artifact costs beside its content.
const OVERHEAD: u64 = 16;

/// Each row's artifacts. A file that several rows list is held once.
pub(super) struct PageFiles<'a> {
    folder: PageFolder,
    reserve: Reserve,
    may_repeat: bool,
    /// The row that holds a file's content, and its position there.
    held: HashMap<FileIdentity<'a>, (usize, usize)>,
    /// What each parent's hooks took for a child's failure.
    of_parents: HashSet<(usize, FileIdentity<'a>)>,
    /// The setup whose hooks took a file for a lane's failure.
    of_setups: HashMap<FileIdentity<'a>, usize>,
    /// The logs that have marked lines, by name, and the room that is left for those.
    marked: HashMap<&'a str, Vec<(FileIdentity<'a>, &'a ComparedFile)>>,
    room_for_marked: usize,
}

impl<'a> PageFiles<'a> {
    /// Small files may reserve `reservable` bytes.
    pub(super) fn new(digest: &Digest<'a>, page: &Path, reservable: u64) -> Self {
        let Digest { report, tree, .. } = digest;
        let may_repeat = FileIdentity::may_repeat_in(report);
        let (mut of_parents, mut of_setups) = (HashSet::default(), HashMap::default());
        if may_repeat {
            let parents: HashSet<_> =
                tree.all().filter_map(|(row, _)| Some(tree.parent(row)?.0)).collect();
            for (row, lane) in tree.all() {
                for file in taken_for_others(lane).map(FileIdentity::of) {
                    of_parents.insert((row, file));
                    // The setup of child lanes is a child like them.
                    if lane.is_setup() || !parents.contains(&row) {
                        of_setups.entry(file).or_insert(row);
                    }
                }
            }
        }
        #[expect(clippy::mutable_key_type, reason = "content that can change is known by its path")]
        let mut seen = HashSet::default();
        let all = tree.all().flat_map(|(_, lane)| lane.artifacts());
        let distinct = all.filter(|one| !may_repeat || seen.insert(FileIdentity::of(one)));
        let reserve = Reserve::new(distinct.map(Artifact::size), reservable);
        let (folder, held) = (PageFolder::of(page), HashMap::default());
        let mut failed: Vec<_> = digest.differences().files.iter().collect();
        failed.sort_by_key(|&(&row, _)| tree.get(row).failure().map(Failure::order));
        let mut marked = HashMap::<_, Vec<_>>::default();
        for file in
            failed.into_iter().flat_map(|(_, files)| files).filter(|it| !it.marks.is_empty())
        {
            let artifact = &tree.get(file.place.0).artifacts()[file.place.1];
            marked.entry(artifact.name()).or_default().push((FileIdentity::of(artifact), file));
        }
        Self {
            folder,
            reserve,
            may_repeat,
            held,
            of_parents,
            of_setups,
            marked,
            room_for_marked: MARKED,
        }
    }

    /// How many bytes small files have reserved.
    pub(super) fn reserved(&self) -> u64 {
        self.reserve.size
    }

    /// The link to its file, and its content. `place` is its row, and its position there.
    pub(super) fn show(
        &mut self,
        artifact: &'a Artifact,
        place: (usize, usize),
        budget: &mut Budget,
    ) -> (Option<Vec<String>>, ArtifactBody) {
        let (link, size) = (self.folder.link(artifact), artifact.size());
        let identity = self.may_repeat.then(|| FileIdentity::of(artifact));
        if let Some(&(row, position)) = identity.and_then(|identity| self.held.get(&identity)) {
            return (link, ArtifactBody::Same { row, position });
        }
        let mut reserved = self.reserve.take(size).then(|| Budget::for_artifact(size));
        let body = self.marked_log(artifact).unwrap_or_else(|| {
            ArtifactBody::of(artifact, link.is_some(), reserved.as_mut().unwrap_or(budget))
        });
        if !matches!(body, ArtifactBody::Absent { .. }) {
            self.held.extend(identity.map(|identity| (identity, place)));
        }
        (link, body)
    }

    fn marked_log(&mut self, log: &'a Artifact) -> Option<ArtifactBody> {
        let mut alike = self.marked.get(log.name()).filter(|_| self.room_for_marked > 0)?.iter();
        let (_, file) = alike.find(|(its, _)| *its == FileIdentity::of(log))?;
        let MarkedLog { text, is_whole, marks } = MarkedLog::read(log, file).ok()?;
        self.room_for_marked = self.room_for_marked.saturating_sub(text.len());
        let lead = file.kinds.first().map(|kind| kind.line);
        Some(ArtifactBody::Text { text, whole: is_whole, log: true, marks, lead })
    }

    /// The setup or ancestor whose hooks took an artifact that `row` lists.
    pub(super) fn taker(
        &self,
        tree: &RowTree<'a>,
        row: usize,
        artifact: &'a Artifact,
    ) -> Option<usize> {
        if self.of_parents.is_empty() || artifact.snapshot.is_none() {
            return None;
        }
        let file = FileIdentity::of(artifact);
        let ancestors = tree.ancestors(row).map(|(ancestor, _)| ancestor);
        let taker =
            ancestors.filter(|&ancestor| self.of_parents.contains(&(ancestor, file))).last();
        let is_other = |&setup: &usize| tree.get(setup).id() != tree.get(row).id();
        self.of_setups.get(&file).copied().filter(is_other).or(taker)
    }
}

/// The artifacts in those of the lane's snapshots that no failure of its own began.
fn taken_for_others(lane: &LaneReport) -> impl Iterator<Item = &Artifact> {
    let owners = snapshot_owners(lane);
    let is_for_other = move |at| {
        owners.get(&at).is_none_or(|failure| failure.facts.of_child || failure.role() == Role::Hook)
    };
    lane.artifacts().iter().filter(move |one| one.snapshot.is_some_and(&is_for_other))
}

/// What the page holds of an artifact.
#[derive(Serialize)]
#[serde(tag = "as", rename_all = "snake_case")]
pub(super) enum ArtifactBody {
    Text {
        text: String,
        whole: bool,
        log: bool,
        /// Each marked line's position in the text, and its number in the file.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        marks: Vec<(usize, u64)>,
        /// The number of the most telling of those.
        #[serde(skip_serializing_if = "Option::is_none")]
        lead: Option<u64>,
    },
    Image {
        url: String,
    },
    Download {
        url: String,
    },
    Absent {
        why: String,
    },
    /// That of an artifact which is listed in another row.
    Same {
        row: usize,
        position: usize,
    },
}

impl ArtifactBody {
    fn of(artifact: &Artifact, is_linked: bool, budget: &mut Budget) -> Self {
        let absent = |why: &str| Self::Absent { why: why.to_owned() };
        let log = artifact.is_log();
        let body = budget.excerpt(artifact).and_then(|excerpt| match excerpt {
            Excerpt::Text { text, is_whole } => {
                Ok(Self::Text { text, whole: is_whole, log, marks: Vec::new(), lead: None })
            }
            Excerpt::OverBudget => Ok(absent("Left out, to keep this page small.")),
            Excerpt::Binary => {
                let start = artifact.read_start(4)?;
                let image = IMAGES.iter().find(|(magic, _)| start.starts_with(magic));
                if image.is_none() && is_linked {
                    return Ok(absent("Not text."));
                }
                let size = artifact.size();
                if size > LARGEST_BINARY || !budget.afford(size as usize / 3 * 4) {
                    return Ok(absent("Too large for this page."));
                }
                let bytes = BASE64_STANDARD.encode(artifact.read_start(size)?);
                Ok(match image {
                    Some((_, kind)) => Self::Image { url: format!("data:{kind};base64,{bytes}") },
                    None => Self::Download {
                        url: format!("data:application/octet-stream;base64,{bytes}"),
                    },
                })
            }
        });
        body.unwrap_or_else(|error| absent(&format!("Its file cannot be read: {}.", error.kind())))
    }
}

/// The folder of the page, from which links start.
struct PageFolder {
    folder: Option<PathBuf>,
    files: RealPaths,
}

impl PageFolder {
    fn of(page: &Path) -> Self {
        let page = std::path::absolute(page).ok();
        let folder = page.and_then(|page| page.parent()?.canonicalize().ok());
        Self { folder, files: RealPaths::default() }
    }

    /// The parts of the relative path to the artifact's file, if that is there.
    fn link(&self, artifact: &Artifact) -> Option<Vec<String>> {
        let path = pathdiff::diff_paths(self.files.of(artifact)?, self.folder.as_ref()?)?;
        let parts = path.iter().map(|part| part.to_str().map(str::to_owned));
        parts.collect::<Option<_>>().filter(|_| path.is_relative())
    }
}

/// Room that is set aside for small artifacts, so that large logs cannot crowd them out.
struct Reserve {
    /// Every artifact below this size has room.
    below: u64,
    /// What is left for those of exactly that size.
    spare: u64,
    /// The size of the artifacts that it has room for, before escapes and base64.
    size: u64,
}

impl Reserve {
    /// Room for as many of the smallest as fit in `most` bytes.
    fn new(sizes: impl Iterator<Item = u64>, most: u64) -> Self {
        let mut sizes: Vec<_> = sizes.filter(|&size| size <= SMALL).collect();
        sizes.sort_unstable();
        let mut size = 0;
        for alike in sizes.chunk_by(PartialEq::eq) {
            let cost = (alike[0] + OVERHEAD) * alike.len() as u64;
            if size + cost > most {
                return Self { below: alike[0], spare: most - size, size: most };
            }
            size += cost;
        }
        Self { below: SMALL + 1, spare: 0, size }
    }

    /// Whether there is room for an artifact of that size, which then has it.
    fn take(&mut self, size: u64) -> bool {
        if size == self.below && self.spare >= size + OVERHEAD {
            self.spare -= size + OVERHEAD;
            return true;
        }
        size < self.below
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_have_room_whenever_they_ask_and_equals_in_turn() {
        let sizes = [900, 400, 400, 400, 83];
        let mut reserve = Reserve::new(sizes.into_iter(), 1000);
        assert_eq!(sizes.map(|size| reserve.take(size)), [false, true, true, false, true]);
    }

    #[test]
    fn it_holds_no_more_than_the_small_ones_need() {
        let mut reserve = Reserve::new([83, SMALL + 1].into_iter(), 1 << 20);
        assert_eq!((reserve.size, reserve.take(SMALL + 1)), (83 + OVERHEAD, false));
    }
}
