//! Seeded inputs: the same kind, size and seed always give the same bytes.

use std::io::{self, Write};
use std::str::FromStr;

use fastrand::Rng;

/// A kind of input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Lines of words whose frequencies follow Zipf's law, with one different word in 400 bytes.
    Text,
    /// Lines of 100 bytes with random starts.
    Records,
    /// URLs with long shared starts, of which about three in five differ.
    Urls,
    /// `order,product,amount` without a header: about three rows for each order, and 10,000 products.
    Orders,
    /// `order,name` without a header: one row for each order of an `Orders` file of the same size.
    Customers,
}

impl FromStr for Kind {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let kinds = [Self::Text, Self::Records, Self::Urls, Self::Orders, Self::Customers];
        let found = kinds.into_iter().find(|kind| format!("{kind:?}").eq_ignore_ascii_case(name));
        found.ok_or("KIND is text, records, urls, orders or customers")
    }
}

/// Writes about `size` bytes of `kind`. `Customers` comes to half of that.
pub fn generate(kind: Kind, size: u64, seed: u64, out: &mut impl Write) -> io::Result<()> {
    let (mut rng, mut lines, mut written) = (Rng::with_seed(seed), Vec::new(), 0);
    let orders = (size / 64).max(1);
    for row in 0.. {
        match kind {
            Kind::Text => {
                for _ in 0..rng.u8(4..20) {
                    push_word(zipf(&mut rng, size / 400), &mut lines);
                    lines.push(b' ');
                }
                lines.pop();
            }
            Kind::Records => {
                lines.extend((0..10).map(|_| rng.alphanumeric() as u8));
                for len in [32, 32, 25] {
                    let digits = rng.u128(..);
                    lines.extend(
                        (0..len).map(|place| b"0123456789ABCDEF"[(digits >> (4 * place)) as usize % 16]),
                    );
                }
            }
            Kind::Urls => {
                let mut page = Rng::with_seed(rng.u64(..=size / 70) ^ seed.rotate_left(40));
                lines.extend(b"https://www.");
                push_word(zipf(&mut page, 50_000), &mut lines);
                lines.extend(b".example.org");
                for _ in 0..page.u8(2..5) {
                    lines.push(b'/');
                    push_word(zipf(&mut page, 2000), &mut lines);
                }
                write!(lines, "?page={}", page.u32(..1_000_000))?;
            }
            Kind::Orders => write!(
                lines,
                "o{},p{},{}.{:02}",
                rng.u64(..orders),
                rng.u16(..10_000),
                rng.u16(..1000),
                rng.u8(..100)
            )?,
            // Multiplying by a prime that is larger than their count shuffles the orders.
            Kind::Customers => write!(
                lines,
                "o{},customer-{:012x}",
                u128::from(row) * 1_000_000_000_039 % u128::from(orders),
                rng.u64(..1 << 48)
            )?,
        }
        lines.push(b'\n');
        let is_last =
            if kind == Kind::Customers { row + 1 == orders } else { written + lines.len() as u64 >= size };
        if is_last || lines.len() >= 1 << 16 {
            out.write_all(&lines)?;
            written += lines.len() as u64;
            lines.clear();
        }
        if is_last {
            break;
        }
    }
    Ok(())
}

/// A rank up to `most`, as likely as its inverse.
fn zipf(rng: &mut Rng, most: u64) -> u64 {
    (rng.f64() * (most.max(2) as f64).ln()).exp() as u64
}

/// The word of a rank. Rarer words are longer, and a few are much longer.
fn push_word(rank: u64, out: &mut Vec<u8>) {
    let mut spelling = Rng::with_seed(rank);
    let len = spelling.u32(2..6) + rank.ilog2() / 4 + if spelling.u8(..16) == 0 { 9 } else { 0 };
    out.extend((0..len).map(|_| spelling.lowercase() as u8));
}
