//! Globs as Hadoop writes them: `*`, `?`, `[a-c]`, `[^a]`, `{a,b}` and `\`, each within one name.

use glob::Pattern;

/// A pattern may stand for this many through its braces.
const MOST_ALTERNATIVES: usize = 100_000;

/// Whether `text` has anything special to a glob.
pub fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '[', '{', '\\'])
}

/// The patterns without braces that `pattern` stands for, or `None` if there are too many.
pub fn alternatives(pattern: &str) -> Option<Vec<String>> {
    let (mut open, mut done) = (vec![pattern.to_owned()], Vec::new());
    while let Some(pattern) = open.pop() {
        match first_braces(&pattern).as_deref() {
            Some(marks @ [first, .., last]) => open.extend(marks.windows(2).rev().map(|choice| {
                [&pattern[..*first], &pattern[choice[0] + 1..choice[1]], &pattern[last + 1..]].concat()
            })),
            _ => done.push(pattern),
        }
        if open.len() + done.len() > MOST_ALTERNATIVES {
            return None;
        }
    }
    Some(done)
}

/// The offsets of the first `{`, of the commas directly inside it, and of its `}`.
fn first_braces(pattern: &str) -> Option<Vec<usize>> {
    let (mut marks, mut depth, mut bytes) = (Vec::new(), 0, pattern.bytes().enumerate());
    while let Some((at, byte)) = bytes.next() {
        match (byte, depth) {
            (b'\\', _) => drop(bytes.next()),
            (b'{', 0) => (marks, depth) = (vec![at], 1),
            (b'{', _) => depth += 1,
            (b',', 1) => marks.push(at),
            (b'}', 1) => return Some([marks, vec![at]].concat()),
            (b'}', 2..) => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Compiles the pattern for one name.
pub fn compile(name: &str) -> Option<Pattern> {
    let (mut translated, mut chars) = (String::new(), name.chars());
    while let Some(char) = chars.next() {
        match char {
            '\\' => translated += &Pattern::escape(chars.next()?.encode_utf8(&mut [0; 4])),
            '^' if translated.ends_with('[') => translated.push('!'),
            '*' if translated.ends_with('*') => {}
            _ => translated.push(char),
        }
    }
    Pattern::new(&translated).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn braces_nest_and_can_be_escaped() {
        assert_eq!(
            alternatives(r"a{1,b/{x,y},}\{z}").unwrap(),
            [r"a1\{z}", r"ab/x\{z}", r"ab/y\{z}", r"a\{z}"]
        );
        assert_eq!(alternatives(&"{a,b}".repeat(40)), None);
    }

    #[test]
    fn classes_and_escapes_match_as_in_hadoop() {
        let pattern = compile(r"[^a]\**.tx?").unwrap();
        assert!(pattern.matches("b*1.txt") && !pattern.matches("a*1.txt") && !pattern.matches("b1.txt"));
    }
}
