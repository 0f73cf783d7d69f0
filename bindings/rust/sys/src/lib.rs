//! Raw declarations of Headrace's C ABI, one module a header. The headers document them, and the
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

mod api;
mod batch;
mod checkpoint;
mod config;
#[cfg(feature = "models")]
mod dataset;
mod dlpack;
mod engine;
mod error;
mod graph;
mod library;
mod memory;
#[cfg(feature = "models")]
mod model;
mod plan;
mod queue;
mod result;
mod tensor;
mod work;
mod world;

pub use api::*;
pub use batch::*;
pub use checkpoint::*;
pub use config::*;
#[cfg(feature = "models")]
pub use dataset::*;
pub use dlpack::*;
pub use engine::*;
pub use error::*;
pub use graph::*;
pub use library::*;
pub use memory::*;
#[cfg(feature = "models")]
pub use model::*;
pub use plan::*;
pub use queue::*;
pub use result::*;
pub use tensor::*;
pub use work::*;
pub use world::*;
