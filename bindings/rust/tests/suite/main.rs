//! One program, since linking takes longer than any test.

mod checkpoints;
mod dlpack;
mod failures;
#[cfg(feature = "models")]
mod llama;
mod loading;
mod memory;
#[cfg(feature = "models")]
mod models;
mod planning;
mod processes;
mod runs;
mod setup;
mod support;
mod tensors;
mod work;
