use super::Model;
use crate::ffi::signed;
use crate::{sys, Result};

/// What an operation gives, for later ones of the same residual connection to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(i64);

/// Within a residual connection, operations can branch and meet. Every branch must be read in the
/// end.
impl Model {
    /// The value that the next operation would read.
    pub fn current_value(&self) -> Value {
        // SAFETY: A live handle.
        Value(unsafe { sys::headrace_model_current_value(self.handle.get()) })
    }

    /// Makes the next operation read `value`.
    pub fn branch_from(&mut self, value: Value) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe { call!(headrace_model_branch_from(self.handle.get_mut(), value.0))? };
        Ok(self)
    }

    /// The current value plus another.
    pub fn add_sum(&mut self, other: Value) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe { call!(headrace_model_add_sum(self.handle.get_mut(), other.0))? };
        Ok(self)
    }

    /// silu(gate) * up.
    pub fn add_swiglu(&mut self, gate: Value, up: Value) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_add_swiglu(
                self.handle.get_mut(),
                gate.0,
                up.0
            ))?
        };
        Ok(self)
    }

    /// Causal self-attention, in which the keys and values may have fewer heads than the queries.
    /// With a `window`, a token sees only that many, up to itself. `scale` and `dropout` are as for
    /// [`add_attention`](Self::add_attention).
    pub fn add_grouped_attention(
        &mut self,
        [queries, keys, values]: [Value; 3],
        head_width: usize,
        window: Option<usize>,
        scale: Option<f64>,
        dropout: f64,
    ) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_add_grouped_attention(
                self.handle.get_mut(),
                queries.0,
                keys.0,
                values.0,
                signed(head_width)?,
                signed(window.unwrap_or(0))?,
                scale.unwrap_or(0.0),
                dropout
            ))?
        };
        Ok(self)
    }
}
