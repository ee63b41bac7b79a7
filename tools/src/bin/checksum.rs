//! Checks huge results without holding them: `checksum lines|amounts [ascending|strict] < FILE`.
//!
//! It prints a sum that does not depend on the order of lines. With `lines` that is their count and
//! the sum of their hashes. With `amounts` it is the sum of the hash of each line's first cell times
//! the digits of its last, which grouping by the first and summing the last leaves the same.

use std::error::Error;
use std::hash::BuildHasher;
use std::io::{self, BufRead, BufReader};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (by_amount, order) = match &arguments[..] {
        [kind, order @ ..] if kind == "lines" || kind == "amounts" => (kind == "amounts", order.first()),
        _ => return Err("usage: checksum lines|amounts [ascending|strict] < FILE".into()),
    };
    let (hasher, is_strict) =
        (foldhash::quality::FixedState::default(), order.is_some_and(|order| order == "strict"));
    let (mut input, mut line, mut before) =
        (BufReader::with_capacity(1 << 20, io::stdin()), Vec::new(), Vec::new());
    let (mut count, mut sum) = (0u64, 0u64);
    while input.read_until(b'\n', &mut line)? > 0 {
        let mut weight = 1;
        if by_amount {
            let digits = line
                .rsplit(|byte| *byte == b',')
                .next()
                .into_iter()
                .flatten()
                .filter(|byte| byte.is_ascii_digit());
            weight = digits.fold(0, |number, digit| number * 10 + u64::from(digit - b'0'));
            line.truncate(line.iter().position(|byte| *byte == b',').ok_or("a line has one cell")?);
        }
        if order.is_some() && count > 0 && (line < before || is_strict && line == before) {
            return Err(format!("line {} is out of order", count + 1).into());
        }
        (count, sum) = (count + 1, sum.wrapping_add(hasher.hash_one(&line).wrapping_mul(weight)));
        std::mem::swap(&mut line, &mut before);
        line.clear();
    }
    println!("{sum:016x}{}", if by_amount { String::new() } else { format!(" in {count} lines") });
    Ok(())
}
