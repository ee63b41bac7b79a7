//! Vector code, chosen at run time. Each function has a portable twin, and is tested against it.
//!
//! The smallest steps are inline assembly: an intrinsic cannot be inlined into code that was
//! built without its feature, and a call would cost more than the step saves.

#[cfg(target_arch = "x86_64")]
use std::arch::{asm, x86_64::*};

/// Whether the processor has the AVX-512 subsets used here (Ice Lake, Zen 4 and later).
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn has_avx512() -> bool {
    // Every processor with VBMI2 also has F, BW, CD, DQ and VL, both BMIs, LZCNT and POPCNT.
    is_x86_feature_detected!("avx512vbmi2")
}

/// Runs `work`, compiled for the widest vectors that the processor has. Mark the closure, and what
/// it calls, `#[inline(always)]`.
#[inline(always)]
pub fn widest<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,bmi1,bmi2,lzcnt,popcnt")]
        fn with_avx512<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        if has_avx512() {
            // SAFETY: the features are there.
            return unsafe { with_avx512(work) };
        } else if is_x86_feature_detected!("avx2") {
            // SAFETY: as above.
            return unsafe { with_avx2(work) };
        }
    }
    work()
}

/// Asks for `bytes[at]` to be brought into the cache. Any `at` is allowed.
#[inline(always)]
pub fn prefetch(bytes: &[u8], at: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and never faults.
    unsafe {
        _mm_prefetch::<_MM_HINT_T0>(bytes.as_ptr().wrapping_add(at).cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        let address = bytes.as_ptr().wrapping_add(at);
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = (bytes, at);
}

/// Prefetches many scattered places. A prefetch holds up the processor until its page is found, so
/// the searches overlap far better in a loop of their own than among the work that needs them.
#[inline(always)]
pub fn prefetch_all(bytes: &[u8], places: impl Iterator<Item = usize>) {
    places.for_each(|at| prefetch(bytes, at));
}

/// Copies `source`, which is no longer, to the start of `target`, and spoils the rest of `target`.
#[inline(always)]
pub fn copy_to_window(source: &[u8], target: &mut [u8; 64]) {
    if !copy_short(source, target) {
        target[..source.len()].copy_from_slice(source);
    }
}

const NOWHERE: &[u8; 64] = &[0; 64];

/// Copies `source` to the start of `target` without a branch on its length, if the processor can.
#[inline(always)]
pub(crate) fn copy_short(source: &[u8], target: &mut [u8; 64]) -> bool {
    #[cfg(target_arch = "x86_64")]
    if source.len() <= 64 && has_avx512() {
        // An empty slice may point nowhere. A load from there, even of nothing, takes a slow path.
        let from = std::hint::select_unpredictable(source.is_empty(), NOWHERE.as_ptr(), source.as_ptr());
        // SAFETY: the features are there; the mask limits the load to `source`, and the store is
        // exactly `target`. Registers from 16 up leave no state that slows SSE code.
        unsafe {
            asm!(
                "mov {mask}, -1",
                "bzhi {mask}, {mask}, {len}",
                "kmovq k1, {mask}",
                "vmovdqu8 zmm16 {{k1}}{{z}}, [{source}]",
                "vmovdqu8 [{target}], zmm16",
                mask = out(reg) _, len = in(reg) source.len(),
                source = in(reg) from, target = in(reg) target.as_mut_ptr(),
                out("k1") _, out("zmm16") _, options(nostack),
            );
        }
        return true;
    }
    let _ = (source, target, NOWHERE);
    false
}

/// The processor's instruction for gathering scattered bits, where that is quick.
#[derive(Clone, Copy, Debug)]
pub struct BitGather(());

impl BitGather {
    /// The instruction, if it is there.
    pub fn detect() -> Option<Self> {
        // AMD ran it in microcode before Zen 3, which brought VAES; only AMD has SSE4a.
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("bmi2")
            && (is_x86_feature_detected!("vaes") || !is_x86_feature_detected!("sse4a"))
        {
            return Some(Self(()));
        }
        None
    }

    /// The bits of `word` that `mask` selects, packed at the low end.
    #[inline(always)]
    pub fn gather(self, word: u64, mask: u64) -> u64 {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `self` exists only where BMI2 does.
        unsafe {
            let packed;
            asm!("pext {}, {}, {}", lateout(reg) packed, in(reg) word, in(reg) mask,
                options(pure, nomem, nostack, preserves_flags));
            packed
        }
        #[cfg(not(target_arch = "x86_64"))]
        unreachable!("detect refused to gather {word} by {mask}")
    }
}

/// A bit for each of the first 64 bytes that is not ASCII whitespace.
#[inline]
pub fn non_whitespace(bytes: &[u8]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if has_avx512() {
        // SAFETY: the features are there.
        return unsafe { non_whitespace_avx512(bytes) };
    }
    non_whitespace_portable(bytes)
}

fn non_whitespace_portable(bytes: &[u8]) -> u64 {
    !matches_portable(bytes, |byte| byte.is_ascii_whitespace()) & first_bits(bytes.len())
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,bmi2")]
fn non_whitespace_avx512(bytes: &[u8]) -> u64 {
    // Each whitespace byte stands at the index of its low four bits.
    let table = _mm512_broadcast_i32x4(_mm_setr_epi8(32, 0, 0, 0, 0, 0, 0, 0, 0, 9, 10, 0, 12, 13, 0, 0));
    let present = first_bits(bytes.len());
    // SAFETY: the mask limits the load to `bytes`.
    let window = unsafe { _mm512_maskz_loadu_epi8(present, bytes.as_ptr().cast()) };
    _mm512_mask_cmpneq_epi8_mask(present, _mm512_shuffle_epi8(table, window), window)
}

/// A bit for each of the first 64 bytes that is `separator`, and one for the end if it is among them.
#[inline(always)]
pub fn ends_of_cells(bytes: &[u8], separator: u8) -> u64 {
    let end = first_bits(bytes.len()).wrapping_add(1);
    #[cfg(target_arch = "x86_64")]
    if has_avx512() {
        // SAFETY: the features are there.
        return end | unsafe { equal_avx512(bytes, separator) };
    }
    end | equal_portable(bytes, separator)
}

fn equal_portable(bytes: &[u8], needle: u8) -> u64 {
    matches_portable(bytes, |byte| byte == needle)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,bmi2")]
#[inline]
fn equal_avx512(bytes: &[u8], needle: u8) -> u64 {
    let present = first_bits(bytes.len());
    // SAFETY: the mask limits the load to `bytes`.
    let window = unsafe { _mm512_maskz_loadu_epi8(present, bytes.as_ptr().cast()) };
    _mm512_mask_cmpeq_epi8_mask(present, window, _mm512_set1_epi8(needle as i8))
}

/// Whether `bytes` holds any of `needles`. It is made for short text.
#[inline(always)]
pub fn contains_any<const N: usize>(bytes: &[u8], needles: [u8; N]) -> bool {
    #[cfg(target_arch = "x86_64")]
    if has_avx512() {
        // SAFETY: the features are there.
        return unsafe { contains_any_avx512(bytes, needles) };
    }
    contains_any_portable(bytes, needles)
}

fn contains_any_portable<const N: usize>(bytes: &[u8], needles: [u8; N]) -> bool {
    bytes.iter().fold(false, |any, byte| any | is_among(*byte, needles))
}

#[inline(always)]
fn is_among<const N: usize>(byte: u8, needles: [u8; N]) -> bool {
    needles.iter().fold(false, |any, needle| any | (byte == *needle))
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,bmi2")]
fn contains_any_avx512<const N: usize>(bytes: &[u8], needles: [u8; N]) -> bool {
    let mut found = 0;
    for window in bytes.chunks(64) {
        for needle in needles {
            found |= equal_avx512(window, needle);
        }
    }
    found != 0
}

/// Appends `base + i` for every `i` at which `bytes` holds one of `needles`.
pub fn find_all<const N: usize>(bytes: &[u8], needles: [u8; N], base: u32, found: &mut Vec<u32>) {
    find_chosen(bytes, needles, base, found, |masks| masks.iter().fold(0, |any, mask| any | mask));
}

/// Takes `bytes` 64 at a time. `choose` gets a mask of the places of each needle, and returns the
/// places to append, as in [`find_all`].
#[inline(always)]
pub fn find_chosen<const N: usize>(
    bytes: &[u8],
    needles: [u8; N],
    base: u32,
    found: &mut Vec<u32>,
    choose: impl FnMut([u64; N]) -> u64,
) {
    #[cfg(target_arch = "x86_64")]
    if has_avx512() {
        // SAFETY: the features are there.
        return unsafe { find_chosen_avx512(bytes, needles, base, found, choose) };
    }
    find_chosen_portable(bytes, needles, base, found, choose);
}

fn find_chosen_portable<const N: usize>(
    bytes: &[u8],
    needles: [u8; N],
    base: u32,
    found: &mut Vec<u32>,
    mut choose: impl FnMut([u64; N]) -> u64,
) {
    for (window, base) in bytes.chunks(64).zip((base..).step_by(64)) {
        let mut mask = choose(needles.map(|needle| equal_portable(window, needle)));
        found.extend((0..mask.count_ones()).map(|_| {
            let at = base + mask.trailing_zeros();
            mask &= mask - 1;
            at
        }));
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512vbmi2,bmi1,bmi2,popcnt")]
fn find_chosen_avx512<const N: usize>(
    bytes: &[u8],
    needles: [u8; N],
    base: u32,
    found: &mut Vec<u32>,
    mut choose: impl FnMut([u64; N]) -> u64,
) {
    found.reserve(bytes.len() + 64);
    let indexes: [u8; 64] = std::array::from_fn(|i| i as u8);
    // SAFETY: the array has 64 bytes.
    let indexes = unsafe { _mm512_loadu_si512(indexes.as_ptr().cast()) };
    let (mut base, mut len) = (_mm512_set1_epi32(base as i32), found.len());
    for window in bytes.chunks(64) {
        let mut masks = [0; N];
        for (mask, needle) in masks.iter_mut().zip(needles) {
            *mask = equal_avx512(window, needle);
        }
        let mask = choose(masks);
        let (mut packed, count) = (_mm512_maskz_compress_epi8(mask, indexes), mask.count_ones() as usize);
        let mut stored = 0;
        loop {
            let positions = _mm512_add_epi32(_mm512_cvtepu8_epi32(_mm512_castsi512_si128(packed)), base);
            // SAFETY: there is room for 64 items for each window, and `stored + 16 <= 64`.
            unsafe { _mm512_storeu_si512(found.as_mut_ptr().add(len + stored).cast(), positions) };
            stored += 16;
            if stored >= count {
                break;
            }
            packed = _mm512_alignr_epi32::<4>(packed, packed);
        }
        len += count;
        base = _mm512_add_epi32(base, _mm512_set1_epi32(64));
    }
    // SAFETY: every item below `len` was stored above.
    unsafe { found.set_len(len) };
}

#[inline(always)]
fn first_bits(count: usize) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

/// A bit for each of the first 64 bytes that passes `test`, in a shape that compilers vectorise.
#[inline(always)]
fn matches_portable(bytes: &[u8], test: impl Fn(u8) -> bool) -> u64 {
    let window = bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut window = [0; 64];
        window[..bytes.len()].copy_from_slice(bytes);
        window
    });
    let flags = window.map(|byte| u8::from(test(byte)));
    // The product brings the low bit of each of eight bytes into the top byte.
    let pack = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |mask, eight| mask << 8 | pack(eight)) & first_bits(bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples() -> impl Iterator<Item = Vec<u8>> {
        let mut rng = fastrand::Rng::with_seed(2);
        (0..600).map(move |round| {
            let mut byte = || match round % 3 {
                0 => rng.u8(..),
                1 => rng.choice(*b" \t\n\x0b\x0c\r\0,a").unwrap(),
                _ => b',',
            };
            (0..round / 3).map(|_| byte()).collect()
        })
    }

    #[test]
    fn whitespace_twins_agree_with_the_standard_library() {
        for bytes in samples() {
            let bits = bytes.iter().take(64).rev().map(|byte| u64::from(!byte.is_ascii_whitespace()));
            let expected = bits.fold(0, |mask, bit| mask << 1 | bit);
            assert_eq!((non_whitespace(&bytes), non_whitespace_portable(&bytes)), (expected, expected));
        }
    }

    #[test]
    fn cell_twins_agree() {
        for bytes in samples() {
            let end = 1u64.checked_shl(bytes.len() as u32).unwrap_or(0);
            assert_eq!(ends_of_cells(&bytes, 0), equal_portable(&bytes, 0) | end);
        }
    }

    #[test]
    fn finding_twins_agree_with_a_loop() {
        let needles = *b",\n\0";
        for bytes in samples() {
            let expected: Vec<u32> =
                (7..).zip(&bytes).filter(|(_, b)| needles.contains(b)).map(|x| x.0).collect();
            let (mut chosen, mut portable) = (Vec::new(), Vec::new());
            find_all(&bytes, needles, 7, &mut chosen);
            find_chosen_portable(&bytes, needles, 7, &mut portable, |[a, b, c]| a | b | c);
            assert_eq!((&chosen, &portable), (&expected, &expected));
            let any = !expected.is_empty();
            assert_eq!((contains_any(&bytes, needles), contains_any_portable(&bytes, needles)), (any, any));
        }
    }

    #[test]
    fn gathers_the_selected_bits() {
        if let Some(bits) = BitGather::detect() {
            assert_eq!(bits.gather(0xabcd, 0x0f0f), 0xbd);
        }
    }
}
