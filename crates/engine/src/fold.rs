//! Folds: summaries that are computed as values arrive, so that few of them need sorting.

mod exact_sum;

use std::marker::PhantomData;

use spillfold_buffer::{Accumulators, RawFold};
use spillfold_error::{Error, Result};
use spillfold_memory::Bytes;
use spillfold_record::Value;

pub use exact_sum::{ExactSum, ExactTotal};

/// Boils the values of each key down to one accumulator: in the map buffer, in the merge and at the end.
///
/// `merge` must be associative, since the engine chooses how values are grouped. Addition of floats
/// is not, quite: its last digits may change with memory and threads. [`ExactSum`] does not.
///
/// An accumulator whose encoding keeps its size is updated in place, which is the quickest. One may
/// grow to the size of a record; for more than that, use a reducer.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot fold values of type `{V}`",
    label = "not a fold of what the mapper emits",
    note = "`Sum` adds integers of 32 bits or more, `ExactSum` adds floats, and `Min` and `Max` take any number",
    note = "make a fold of a closure with `fold::with(|total, value| ...)`"
)]
pub trait Fold<V: Value>: Send + Sync {
    /// The accumulator, which is what the reducer gets.
    type Acc: Value;

    /// Whether the order of values does not matter. If false, they are folded in input order,
    /// which costs some speed.
    const COMMUTATIVE: bool = false;

    /// The accumulator for one value.
    fn start(&self, value: V::View<'_>) -> Self::Acc;

    /// Adds the accumulator of `later` values.
    fn merge(&self, acc: &mut Self::Acc, later: Self::Acc) -> Result<(), Overflow>;

    /// Adds one later value.
    #[inline(always)]
    fn add(&self, acc: &mut Self::Acc, value: V::View<'_>) -> Result<(), Overflow> {
        self.merge(acc, self.start(value))
    }
}

/// A fold's result does not fit its accumulator. It fails the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overflow;

#[cold]
fn overflow<Acc>(_: Overflow) -> Error {
    let cause = format!("the result does not fit in a {}; emit a wider type", std::any::type_name::<Acc>());
    Error::Task { during: "folding".into(), source: cause.into() }
}

/// The sum of integers. A sum that does not fit their type fails the job.
#[derive(Clone, Copy, Debug)]
pub struct Sum;

/// The least number. As in Java, -0.0 is less than 0.0 and NaN prevails.
#[derive(Clone, Copy, Debug)]
pub struct Min;

/// The greatest number. As in Java, 0.0 is greater than -0.0 and NaN prevails.
#[derive(Clone, Copy, Debug)]
pub struct Max;

macro_rules! number_fold {
    ($fold:ident, |$a:ident, $b:ident| $merge:expr, $($type:ty),*) => {$(
        impl Fold<$type> for $fold {
            type Acc = $type;
            const COMMUTATIVE: bool = true;

            #[inline(always)]
            fn start(&self, value: $type) -> $type {
                value
            }

            #[inline(always)]
            fn merge(&self, acc: &mut $type, $b: $type) -> Result<(), Overflow> {
                let $a = *acc;
                *acc = $merge;
                Ok(())
            }
        }
    )*};
}
number_fold!(Sum, |a, b| a.checked_add(b).ok_or(Overflow)?, u32, u64, u128, usize, i32, i64, i128);
number_fold!(Min, |a, b| a.min(b), u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128);
number_fold!(Max, |a, b| a.max(b), u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128);
number_fold!(
    Min,
    |a, b| if a.is_nan() || b.is_nan() { a + b } else { std::cmp::min_by(a, b, |a, b| a.total_cmp(b)) },
    f32,
    f64
);
number_fold!(
    Max,
    |a, b| if a.is_nan() || b.is_nan() { a + b } else { std::cmp::max_by(a, b, |a, b| a.total_cmp(b)) },
    f32,
    f64
);

/// The number of values.
#[derive(Clone, Copy, Debug)]
pub struct Count;

impl<V: Value> Fold<V> for Count {
    type Acc = u64;
    const COMMUTATIVE: bool = true;

    #[inline(always)]
    fn start(&self, _: V::View<'_>) -> u64 {
        1
    }

    #[inline(always)]
    fn merge(&self, count: &mut u64, later: u64) -> Result<(), Overflow> {
        *count += later;
        Ok(())
    }
}

/// The first value in input order. With `()` for values, it leaves each key once.
#[derive(Clone, Copy, Debug)]
pub struct First;

/// The last value in input order.
#[derive(Clone, Copy, Debug)]
pub struct Last;

macro_rules! choice_fold {
    ($fold:ident, $takes_later:expr) => {
        impl<V: Value> Fold<V> for $fold {
            type Acc = V;
            const COMMUTATIVE: bool = size_of::<V>() == 0;

            #[inline(always)]
            fn start(&self, value: V::View<'_>) -> V {
                V::own(value)
            }

            #[inline(always)]
            fn merge(&self, acc: &mut V, later: V) -> Result<(), Overflow> {
                if $takes_later {
                    *acc = later;
                }
                Ok(())
            }
        }
    };
}
choice_fold!(First, false);
choice_fold!(Last, true);

/// A fold whose accumulator is a value: `with(|total: &mut u32, n| *total |= n)`. It sees input order.
pub fn with<V: Value>(merge: impl Fn(&mut V, V) + Send + Sync) -> impl Fold<V, Acc = V> {
    Closure::<_, false>(merge)
}

/// As [`with`], for a `merge` to which the order of values does not matter.
pub fn commutative<V: Value>(merge: impl Fn(&mut V, V) + Send + Sync) -> impl Fold<V, Acc = V> {
    Closure::<_, true>(merge)
}

struct Closure<F, const COMMUTATIVE: bool>(F);

impl<V: Value, F: Fn(&mut V, V) + Send + Sync, const COMMUTATIVE: bool> Fold<V> for Closure<F, COMMUTATIVE> {
    type Acc = V;
    const COMMUTATIVE: bool = COMMUTATIVE;

    #[inline(always)]
    fn start(&self, value: V::View<'_>) -> V {
        V::own(value)
    }

    #[inline(always)]
    fn merge(&self, acc: &mut V, later: V) -> Result<(), Overflow> {
        (self.0)(acc, later);
        Ok(())
    }
}

/// A typed fold as the buffer runs it.
pub(crate) struct Encoded<F, V>(pub F, pub PhantomData<fn(V)>);

impl<V: Value, F: Fold<V>> RawFold for Encoded<F, V> {
    const COMMUTATIVE: bool = F::COMMUTATIVE;

    #[inline(always)]
    fn start(&self, value: &[u8], out: &mut Bytes) -> Result<()> {
        self.0.start(V::decode(value)?).store(out)
    }

    #[inline(always)]
    fn add(&self, encoded: &mut [u8], value: &[u8], scratch: &mut Bytes) -> Result<bool> {
        let mut acc = F::Acc::restore(encoded)?;
        self.0.add(&mut acc, V::decode(value)?).map_err(overflow::<F::Acc>)?;
        acc.overwrite(encoded, scratch)
    }

    #[inline(always)]
    fn merge(&self, first: &[u8], rest: &mut Accumulators<'_>, out: &mut Bytes) -> Result<()> {
        let mut acc = F::Acc::restore(first)?;
        for later in rest {
            self.0.merge(&mut acc, F::Acc::restore(later)?).map_err(overflow::<F::Acc>)?;
        }
        acc.store(out)
    }
}
