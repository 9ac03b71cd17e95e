//! Names that any file system takes. The `laneway` program includes this file too, so it imports
//! nothing from the library.

/// A short, portable piece of a file name. It is not unique: the caller adds a number or a hash.
pub(crate) fn slug(name: &str) -> String {
    const LONGEST: usize = 60;
    // The end is kept because it holds the extension, or the number that tells lanes apart.
    let excess = name.chars().count().saturating_sub(LONGEST);
    let mut slug = String::new();
    for c in name.chars().skip(excess) {
        let lone_dot = c == '.' && !slug.is_empty() && !slug.ends_with('.');
        slug.push(if c.is_ascii_alphanumeric() || c == '-' || lone_dot { c } else { '_' });
    }
    if slug.is_empty() || slug.ends_with('.') {
        slug.push('_');
    }
    let stem = slug.find('.').unwrap_or(slug.len());
    if is_device(&slug[..stem]) {
        slug.insert(stem, '_');
    }
    slug
}

/// Whether Windows keeps this name for a device, whatever extension follows it.
pub(crate) fn is_device(stem: &str) -> bool {
    match stem.to_ascii_lowercase().as_bytes() {
        [port @ .., b'0'..=b'9'] => matches!(port, b"com" | b"lpt"),
        name => matches!(name, b"con" | b"prn" | b"aux" | b"nul"),
    }
}
