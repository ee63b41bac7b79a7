//! Memory: how much a job may hold ([`Budget`]), what it holds it in ([`Bytes`], [`Region`]), the
//! vector code that scans it ([`simd`]), and how borrowed data reaches other threads ([`lend`]).
//!
//! All of spillfold's unsafe code is in this crate, behind safe functions.

mod budget;
#[allow(unsafe_code)]
mod bytes;
#[allow(unsafe_code)]
mod code;
#[allow(unsafe_code)]
mod loan;
mod recycling;
#[allow(unsafe_code)]
mod region;
#[allow(unsafe_code)]
pub mod simd;
pub mod system;

pub use budget::{Budget, Reservation};
pub use bytes::{Bytes, PADDING};
pub use code::release_code;
pub use loan::{Loan, lend};
pub use recycling::recycling;
pub use region::{Region, trim_allocator};
