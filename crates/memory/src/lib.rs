//! Memory: how much a job may hold ([`Budget`]), what it holds it in ([`Bytes`], [`Region`]), and
//! the vector code that scans it ([`simd`]).
//!
//! All of spillfold's unsafe code is in this crate, behind safe functions.

mod budget;
#[allow(unsafe_code)]
mod bytes;
#[allow(unsafe_code)]
mod region;
#[allow(unsafe_code)]
pub mod simd;
pub mod system;

pub use budget::{Budget, Reservation};
pub use bytes::{Bytes, PADDING};
pub use region::{Region, trim_allocator};
