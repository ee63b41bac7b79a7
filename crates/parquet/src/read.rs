//! Reading: from a footer to row groups, to pages, to rows.

mod column;
mod expand;
mod footer;
mod hive;
mod room;
mod rows;
mod selection;
mod window;

pub use footer::Footer;
pub use selection::Selection;
