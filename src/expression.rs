//! Expressions over labels, such as `smoke & !(slow | gpu)`.

use std::fmt;

use crate::limits::MAX_NAME;
use crate::text::{Brief, Plain, first, last};

const OPERATORS: [char; 5] = ['&', '|', '!', '(', ')'];
const MAX_BYTES: usize = 64 << 10;

/// `!` binds most tightly, and `|` least.
#[derive(Clone, Debug)]
pub(crate) struct LabelExpression {
    text: String,
    /// In postfix order, so that no depth of nesting can overflow the stack.
    terms: Vec<ExpressionTerm>,
}

#[derive(Clone, Debug)]
enum ExpressionTerm {
    Label(String),
    Operator(char),
}

fn ends_label(letter: char) -> bool {
    letter.is_whitespace() || letter.is_control() || OPERATORS.contains(&letter)
}

/// Checks that an expression could name it.
pub(crate) fn check_label(label: &str) -> Result<(), String> {
    if label.is_empty() || label.len() > MAX_NAME || label.contains(ends_label) {
        return Err(format!(
            "'{}' cannot be a label, which has 1 to 1,024 bytes, no white space and none of `&|!()`",
            Brief(label, 100)
        ));
    }
    Ok(())
}

impl LabelExpression {
    /// The error shows the text, with a mark under the place that is wrong.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err("the expression is over the limit of 64 KiB".to_owned());
        }
        let (mut terms, mut pending) = (Vec::new(), Vec::<(char, usize)>::new());
        let (mut rest, mut wants_label) = (text.trim_start(), true);
        loop {
            let (at, next) = (text.len() - rest.len(), rest.chars().next());
            let mut close = |operators: &str| {
                while let Some((operator, _)) = pending.pop_if(|it| operators.contains(it.0)) {
                    terms.push(ExpressionTerm::Operator(operator));
                }
            };
            let mut length = 1;
            match (wants_label, next) {
                (true, Some(operator @ ('!' | '('))) => pending.push((operator, at)),
                (true, Some(letter)) if !ends_label(letter) => {
                    (length, wants_label) = (rest.find(ends_label).unwrap_or(rest.len()), false);
                    terms.push(ExpressionTerm::Label(rest[..length].to_owned()));
                }
                (true, _) => return Err(marked(text, at, "a label, `!` or `(` must come here")),
                (false, Some(operator @ ('&' | '|'))) => {
                    close(if operator == '&' { "!&" } else { "!&|" });
                    pending.push((operator, at));
                    wants_label = true;
                }
                (false, Some(')')) => {
                    close("!&|");
                    pending.pop().ok_or_else(|| marked(text, at, "this `)` closes nothing"))?;
                }
                (false, Some(_)) => return Err(marked(text, at, "`&` or `|` must come here")),
                (false, None) => {
                    close("!&|");
                    return match pending.pop() {
                        Some((_, at)) => Err(marked(text, at, "this `(` is not closed")),
                        None => Ok(Self { text: text.trim().to_owned(), terms }),
                    };
                }
            }
            rest = rest[length..].trim_start();
        }
    }

    pub(crate) fn holds(&self, has: impl Fn(&str) -> bool) -> bool {
        let mut values = Vec::new();
        for term in &self.terms {
            let mut operand = || values.pop() == Some(true);
            let value = match term {
                ExpressionTerm::Label(label) => has(label),
                ExpressionTerm::Operator('!') => !operand(),
                ExpressionTerm::Operator('&') => operand() & operand(),
                ExpressionTerm::Operator(_) => operand() | operand(),
            };
            values.push(value);
        }
        values == [true]
    }
}

impl fmt::Display for LabelExpression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", Brief(&self.text, 200))
    }
}

fn marked(text: &str, at: usize, why: &str) -> String {
    let shown = |text: &str| Plain(&text.replace(char::is_whitespace, " ")).to_string();
    let (before, after) = (shown(last(&text[..at], 60)), &text[at..]);
    let after = shown(first(after, 30));
    format!(
        "the expression is wrong: {why}\n  {before}{after}\n  {:1$}^",
        "",
        before.chars().count()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_bind_as_in_rust() {
        type Truth = fn(bool, bool, bool) -> bool;
        let cases: [(&str, Truth); 6] = [
            ("a|b&c", |a, b, c| a | (b & c)),
            ("a & b | c", |a, b, c| (a & b) | c),
            ("!a & b", |a, b, _| !a & b),
            ("a & !(b | c)", |a, b, c| a & !(b | c)),
            ("!(a) | !!b & ((c))", |a, b, c| !a | (b & c)),
            ("\ta\n", |a, _, _| a),
        ];
        for ((text, truth), bits) in cases.iter().flat_map(|it| (0..8).map(move |bits| (it, bits)))
        {
            let has = |label: &str| bits >> (label.as_bytes()[0] - b'a') & 1 == 1;
            let holds = LabelExpression::parse(text).unwrap().holds(has);
            assert_eq!(holds, truth(has("a"), has("b"), has("c")), "{text} with {bits:03b}");
        }
    }

    #[test]
    fn the_mark_is_under_what_is_wrong() {
        let cases = [
            ("", 0),
            ("a &", 3),
            ("a && b", 3),
            ("é b", 2),
            ("(a | (b)", 0),
            ("a)", 1),
            ("a !b", 2),
        ];
        for (text, column) in cases {
            let error = LabelExpression::parse(text).unwrap_err();
            assert!(error.ends_with(&format!("\n  {text}\n  {:column$}^", "")), "{error}");
        }
    }

    #[test]
    fn deep_nesting_overflows_no_stack() {
        let deep = format!("{}a{}", "!(".repeat(20_000), ")".repeat(20_000));
        assert!(LabelExpression::parse(&deep).unwrap().holds(|_| true));
        assert!(LabelExpression::parse(&deep.repeat(2)).unwrap_err().contains("64 KiB"));
    }
}
