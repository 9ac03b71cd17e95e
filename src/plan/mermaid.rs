//! A plan's graph as a Mermaid flowchart.

use std::fmt::{self, Display, Write};

use super::compiled::Plan;
use crate::text::{Plain, displayed};

impl<T> Plan<T> {
    /// The plan's graph as a [Mermaid](https://mermaid.js.org) flowchart, with an arrow from each
    /// step to those that wait for it. GitHub and GitLab draw it in a `mermaid` code block.
    ///
    /// Punctuation in names is written as entity codes, so a name is never read as markup.
    ///
    /// ```
    /// let mut plan = laneway::Plan::<()>::builder("cluster");
    /// plan.step("network", async |_cx| Ok(()));
    /// plan.step("disks", async |_cx| Ok(())).needs_nothing();
    /// plan.step("boot", async |_cx| Ok(()));
    ///
    /// let chart = r#"flowchart LR
    ///     s0["network"]
    ///     s1["disks"]
    ///     s2["boot"]
    ///     s0 --> s2
    ///     s1 --> s2
    /// "#;
    /// assert_eq!(plan.build()?.to_mermaid(), chart);
    /// # Ok::<(), laneway::PlanError>(())
    /// ```
    pub fn to_mermaid(&self) -> String {
        let outline = &self.compiled.outline;
        let chart = displayed(|f| {
            writeln!(f, "flowchart LR")?;
            for (step, name) in outline.steps.iter().enumerate() {
                writeln!(f, "    s{step}[\"{}\"]", NodeLabel(&Plain(name).to_string()))?;
            }
            outline
                .graph
                .edges()
                .try_for_each(|(need, step)| writeln!(f, "    s{need} --> s{step}"))
        });
        chart.to_string()
    }
}

/// Quotes are not enough: Mermaid finds HTML, Markdown, icons, maths and directives inside them.
struct NodeLabel<'a>(&'a str);

impl Display for NodeLabel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, c) in self.0.char_indices() {
            let (before, after) = (&self.0[..at], &self.0[at + c.len_utf8()..]);
            let joins_words = matches!(c, ' ' | '-' | '_')
                && before.ends_with(char::is_alphanumeric)
                && after.starts_with(char::is_alphanumeric)
                // A line that holds `direction LR` anywhere is taken for that statement.
                && !before.ends_with("direction");
            if c.is_alphanumeric() || joins_words {
                f.write_char(c)?;
            } else {
                write!(f, "#{};", u32::from(c))?;
            }
        }
        Ok(())
    }
}
