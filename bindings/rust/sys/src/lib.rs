//! Raw declarations of Headrace's C ABI, generated from its headers. Those document them, and the
//! crate `headrace` is the safe interface.
//!
//! The feature `models`, which is on by default, adds `libheadrace-models`.

#![allow(non_camel_case_types, non_upper_case_globals)]

/// Declares a type that only the library can make, move or look into.
macro_rules! opaque {
    ($name:ident) => {
        #[repr(C)]
        pub struct $name {
            _private: [u8; 0],
            _marker: std::marker::PhantomData<(*mut u8, std::marker::PhantomPinned)>,
        }
    };
}

#[macro_use]
mod loader;

mod dlpack;
#[rustfmt::skip]
mod engine;
#[cfg(feature = "models")]
#[rustfmt::skip]
mod models;

pub use dlpack::*;
pub use engine::*;
#[cfg(feature = "models")]
pub use models::*;
