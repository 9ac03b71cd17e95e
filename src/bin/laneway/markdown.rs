//! The Markdown of all a command's runs, as one comment that GitHub will take.

/// GitHub's limit on a comment's characters, of which a text has no more than it has bytes.
const MAX_BYTES: usize = 65_536;
/// Room for the line that counts the runs left out.
const FOOTER: usize = 100;
/// A run keeps this much, or else is left out.
const SHORTEST: usize = 1_000;

#[derive(Default)]
pub struct Comment {
    sections: Vec<CommentSection>,
}

struct CommentSection {
    text: String,
    is_markdown: bool,
    passed: bool,
}

impl Comment {
    /// Adds a run's plain text, to be shown as it is.
    pub fn add_text(&mut self, text: String, passed: bool) {
        self.sections.push(CommentSection { text, is_markdown: false, passed });
    }

    /// Adds a run's Markdown, which must be fit to cut after any line.
    pub fn add_markdown(&mut self, text: String, passed: bool) {
        self.sections.push(CommentSection { text, is_markdown: true, passed });
    }

    pub fn is_empty(&self) -> bool {
        self.sections.is_empty()
    }

    /// All that was added, if it fits. If not, the longest are cut, and runs that passed go last.
    pub fn finish(mut self) -> Option<String> {
        let sections = &mut self.sections;
        let fits = |sections: &[CommentSection], cap| {
            sections.iter().map(|section| section.render(cap).len()).sum::<usize>()
                <= MAX_BYTES - FOOTER
        };
        let mut cap = usize::MAX;
        if !fits(sections, cap) {
            sections.sort_by_key(|section| section.passed);
            let caps: Vec<_> = (SHORTEST..MAX_BYTES).step_by(100).collect();
            cap = caps[caps.partition_point(|&cap| fits(sections, cap)).saturating_sub(1)];
        }
        let mut comment = String::new();
        for (at, section) in sections.iter().enumerate() {
            let text = section.render(cap);
            if comment.len() + text.len() > MAX_BYTES - FOOTER {
                let rest = &sections[at..];
                let (all, failed) = (rest.len(), rest.iter().filter(|one| !one.passed).count());
                comment +=
                    &format!("Runs left out for room: {all}, of which {failed} did not pass.\n\n");
                break;
            }
            comment += &text;
        }
        // The line end that printing adds.
        comment.pop().map(|_| comment)
    }
}

impl CommentSection {
    /// With no more than `cap` bytes of its text.
    fn render(&self, cap: usize) -> String {
        let (mut text, mut mark) = (&*self.text, "");
        if text.len() > cap {
            let start = (0..=cap).rev().find_map(|end| text.get(..end)).unwrap_or_default();
            // Half a line of Markdown could leave a user's text outside its code span.
            text = if self.is_markdown { &start[..start.rfind('\n').unwrap_or(0)] } else { start };
            mark = "(Cut to fit a comment.)\n\n";
        }
        if self.is_markdown {
            return format!("{text}\n\n{mark}");
        }
        // A fence that nothing in the text can end.
        let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or_default();
        let fence = "`".repeat(longest.max(2) + 1);
        format!("{fence}text\n{text}\n{fence}\n\n{mark}")
    }
}
