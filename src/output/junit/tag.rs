//! A start tag, built in one buffer that is used again, as a file may have millions.

use std::time::Duration;

use quick_xml::escape::escape;
use quick_xml::events::BytesStart;

#[derive(Default)]
pub(super) struct Tag {
    content: String,
    name_bytes: usize,
}

impl Tag {
    #[inline]
    pub(super) fn begin(&mut self, name: &str) -> &mut Self {
        self.content.clear();
        self.content.push_str(name);
        self.name_bytes = name.len();
        self
    }

    #[inline]
    pub(super) fn text(&mut self, attribute: &str, value: &str) -> &mut Self {
        self.escaped(attribute, &escape(value))
    }

    /// Adds a value that is escaped already.
    #[inline(always)]
    pub(super) fn escaped(&mut self, attribute: &str, value: &str) -> &mut Self {
        self.open_value(attribute);
        self.content.push_str(value);
        self.content.push('"');
        self
    }

    #[inline]
    pub(super) fn number(&mut self, attribute: &str, number: usize) -> &mut Self {
        self.escaped(attribute, itoa::Buffer::new().format(number))
    }

    /// Adds `time` in seconds, to the nearest millisecond.
    pub(super) fn time(&mut self, time: Duration) -> &mut Self {
        let time = time.saturating_add(Duration::from_micros(500));
        let millis = time.subsec_millis();
        self.open_value("time");
        self.content.push_str(itoa::Buffer::new().format(time.as_secs()));
        self.content.push('.');
        for unit in [100, 10, 1] {
            self.content.push(char::from(b'0' + (millis / unit % 10) as u8));
        }
        self.content.push('"');
        self
    }

    pub(super) fn event(&self) -> BytesStart<'_> {
        BytesStart::from_content(&*self.content, self.name_bytes)
    }

    #[inline(always)]
    fn open_value(&mut self, attribute: &str) {
        self.content.push(' ');
        self.content.push_str(attribute);
        self.content.push_str("=\"");
    }
}
