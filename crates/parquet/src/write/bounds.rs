//! The least and greatest values of a column in one row group, by which readers skip groups.

use parquet::basic::Type as Physical;
use parquet::data_type::ByteArray;
use parquet::file::statistics::Statistics;
use spillfold_cell::Type;
use spillfold_memory::{Bytes, simd};
use spillfold_record::block::{load, low_bytes};

use crate::schema::physical;

/// Longer bounds would swell the footer, so a column with one has none.
const LONGEST: usize = 64;

/// There are bounds for text, and for all that is stored as an integer.
#[derive(Default)]
pub(super) struct Bounds {
    integers: Option<[i128; 2]>,
    texts: Option<[Vec<u8>; 2]>,
}

impl Bounds {
    /// Takes in the plain values that a page holds from `start` on.
    pub fn include(&mut self, kind: Type, page: &Bytes, start: usize) {
        let plain = &page[start..];
        let (fours, eights) = (plain.as_chunks().0.iter().copied(), plain.as_chunks().0.iter().copied());
        match (physical(kind), kind.is_unsigned()) {
            (Physical::INT32, false) => self.include_integers(fours.map(i32::from_le_bytes)),
            (Physical::INT32, true) => self.include_integers(fours.map(u32::from_le_bytes)),
            (Physical::INT64, false) => self.include_integers(eights.map(i64::from_le_bytes)),
            (Physical::INT64, true) => self.include_integers(eights.map(u64::from_le_bytes)),
            (Physical::BYTE_ARRAY, _) => self.include_texts(page, start),
            _ => {}
        }
    }

    fn include_integers<T: Copy + Ord + Into<i128>>(&mut self, values: impl Iterator<Item = T> + Clone) {
        let both = simd::widest(
            #[inline(always)]
            || values.clone().reduce(T::min).zip(values.reduce(T::max)),
        );
        let Some((least, greatest)) = both else { return };
        let held = self.integers.get_or_insert([least.into(); 2]);
        *held = [held[0].min(least.into()), held[1].max(greatest.into())];
    }

    fn include_texts(&mut self, page: &Bytes, mut at: usize) {
        // The first eight bytes of two texts that have been taken in. They nearly always decide.
        let (padded, mut low, mut high) = (page.padded(), u64::MAX, 0);
        while at < page.len() {
            let (start, len) = (at + 4, u32::from_le_bytes(load(padded, at)) as usize);
            let word = (u64::from_le_bytes(load(padded, start)) & low_bytes(len) as u64).swap_bytes();
            at = start + len;
            if word <= low || word >= high {
                (low, high) = (low.min(word), high.max(word));
                self.include_text(&padded[start..][..len.min(LONGEST + 1)]);
            }
        }
    }

    fn include_text(&mut self, text: &[u8]) {
        let [least, greatest] = self.texts.get_or_insert_with(|| [text.into(), text.into()]);
        if text < least.as_slice() {
            text.clone_into(least);
        } else if text > greatest.as_slice() {
            text.clone_into(greatest);
        }
    }

    pub fn into_statistics(self, kind: Type, nulls: usize) -> Statistics {
        let nulls = Some(nulls as u64);
        let [least, greatest] = [0, 1].map(|end| self.integers.map(|both| both[end]));
        match physical(kind) {
            Physical::INT32 => {
                Statistics::int32(least.map(|n| n as i32), greatest.map(|n| n as i32), None, nulls, false)
            }
            Physical::INT64 => {
                Statistics::int64(least.map(|n| n as i64), greatest.map(|n| n as i64), None, nulls, false)
            }
            Physical::BYTE_ARRAY => {
                let texts = self.texts.filter(|both| both.iter().all(|text| text.len() <= LONGEST));
                let [least, greatest] =
                    texts.map_or([None, None], |both| both.map(|text| Some(ByteArray::from(text))));
                Statistics::byte_array(least, greatest, None, nulls, false)
            }
            Physical::BOOLEAN => Statistics::boolean(None, None, None, nulls, false),
            Physical::INT96 => Statistics::int96(None, None, None, nulls, false),
            Physical::FLOAT => Statistics::float(None, None, None, nulls, false),
            Physical::DOUBLE => Statistics::double(None, None, None, nulls, false),
            Physical::FIXED_LEN_BYTE_ARRAY => {
                Statistics::fixed_len_byte_array(None, None, None, nulls, false)
            }
        }
    }
}
