//! The built-in layers and token files, in `libheadrace-models`. The layers compute in F32, unless
//! the config has `bf16.enabled` and the device has instructions for that.
//!
//! Each rank makes the same [`Model`], makes an engine from its graph, attaches the model to that,
//! and then passes it as the [`Stage`](crate::Stage).

mod branch;
mod compose;
mod dataset;
mod generator;
mod lora;
mod model;

pub use branch::Value;
pub use dataset::{Dataset, LongRecords, Row};
pub use generator::Generator;
pub use lora::Quantization;
pub use model::Model;

use crate::ffi::read_line;
use crate::Result;

/// One line that names the instructions that the kernels use on this CPU, such as
/// "fp32 with AVX-512, bf16 with AVX-512 BF16".
pub fn describe_kernels() -> Result<String> {
    // SAFETY: The library ends the line within the capacity.
    unsafe { read_line(|line, capacity| call!(headrace_model_describe_kernels(line, capacity))) }
}
