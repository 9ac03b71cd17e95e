/// A message of the engine's, with the phrases in it that are down to luck, such as how a wait's
/// probes happened to fall. Failures that differ only in those are alike.
#[derive(Debug, Default)]
pub(crate) struct Wording {
    text: String,
    incidental: Vec<String>,
}

impl Wording {
    /// `incidental` are phrases of `text`.
    pub(crate) fn new(text: String, incidental: Vec<String>) -> Self {
        Self { text, incidental }
    }

    pub(crate) fn incidental(phrase: String) -> Self {
        Self::new(phrase.clone(), vec![phrase])
    }

    #[must_use]
    pub(crate) fn then(mut self, more: impl Into<Self>) -> Self {
        let Self { text, incidental } = more.into();
        self.text += &text;
        self.incidental.extend(incidental);
        self
    }

    pub(super) fn into_parts(self) -> (String, Vec<String>) {
        (self.text, self.incidental)
    }
}

impl From<String> for Wording {
    fn from(text: String) -> Self {
        Self::new(text, Vec::new())
    }
}

impl From<&str> for Wording {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}
