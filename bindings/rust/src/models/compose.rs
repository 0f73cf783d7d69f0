use std::path::Path;

use super::Model;
use crate::ffi::{c_path, c_text, signed};
use crate::Result;

/// Each operation reads what the one before it gives, and a loss ends the model. One called `name`
/// has the parameters NAME.weight and NAME.bias, and operations of the same name share them.
impl Model {
    /// Looks up token ids in a table `[vocabulary, width]`. Only as the first operation.
    pub fn add_embedding(
        &mut self,
        name: &str,
        vocabulary: usize,
        width: usize,
    ) -> Result<&mut Self> {
        let (name, vocabulary, width) = (c_text(name)?, signed(vocabulary)?, signed(width)?);
        let model = self.handle.get_mut();
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_add_embedding(
                model,
                name.as_ptr(),
                vocabulary,
                width
            ))?
        };
        Ok(self)
    }

    /// Adds row t of a table `[positions, width]` to the token at position t.
    pub fn add_positions(
        &mut self,
        name: &str,
        positions: usize,
        width: usize,
    ) -> Result<&mut Self> {
        let (name, positions, width) = (c_text(name)?, signed(positions)?, signed(width)?);
        let model = self.handle.get_mut();
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_add_positions(
                model,
                name.as_ptr(),
                positions,
                width
            ))?
        };
        Ok(self)
    }

    /// x W + b, where W is `[inputs, outputs]`.
    pub fn add_linear(&mut self, name: &str, inputs: usize, outputs: usize) -> Result<&mut Self> {
        let (name, inputs, outputs) = (c_text(name)?, signed(inputs)?, signed(outputs)?);
        let model = self.handle.get_mut();
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_add_linear(
                model,
                name.as_ptr(),
                inputs,
                outputs
            ))?
        };
        Ok(self)
    }

    /// x Wᵀ + b, where W is `[outputs, inputs]`, as in PyTorch. Without `has_bias` there is no b.
    pub fn add_projection(
        &mut self,
        name: &str,
        inputs: usize,
        outputs: usize,
        has_bias: bool,
    ) -> Result<&mut Self> {
        let name = c_text(name)?;
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_add_projection(
                self.handle.get_mut(),
                name.as_ptr(),
                signed(inputs)?,
                signed(outputs)?,
                has_bias.into()
            ))?
        };
        Ok(self)
    }

    /// x Wᵀ, where W is `[vocabulary, width]`. Give it the embedding's name to tie the two.
    pub fn add_head(&mut self, name: &str, vocabulary: usize, width: usize) -> Result<&mut Self> {
        let (name, vocabulary, width) = (c_text(name)?, signed(vocabulary)?, signed(width)?);
        let model = self.handle.get_mut();
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_add_head(
                model,
                name.as_ptr(),
                vocabulary,
                width
            ))?
        };
        Ok(self)
    }

    /// Normalises over the last axis, then scales and shifts.
    pub fn add_layer_norm(&mut self, name: &str, width: usize, epsilon: f64) -> Result<&mut Self> {
        let (name, width) = (c_text(name)?, signed(width)?);
        let model = self.handle.get_mut();
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_add_layer_norm(
                model,
                name.as_ptr(),
                width,
                epsilon
            ))?
        };
        Ok(self)
    }

    /// Divides by the root mean square, then scales. If `width` is a part of what it reads, such as
    /// a head, each part is normalised alone.
    pub fn add_rms_norm(&mut self, name: &str, width: usize, epsilon: f64) -> Result<&mut Self> {
        let name = c_text(name)?;
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_add_rms_norm(
                self.handle.get_mut(),
                name.as_ptr(),
                signed(width)?,
                epsilon
            ))?
        };
        Ok(self)
    }

    /// Rotary positions for queries or keys, as in `transformers`.
    pub fn add_rotary(&mut self, head_width: usize, theta: f64) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_add_rotary(
                self.handle.get_mut(),
                signed(head_width)?,
                theta
            ))?
        };
        Ok(self)
    }

    /// The same with any frequencies, one for each pair of a head's columns, and with the result
    /// multiplied by `scale`.
    pub fn add_scaled_rotary(&mut self, frequencies: &[f64], scale: f64) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_add_scaled_rotary(
                self.handle.get_mut(),
                frequencies.as_ptr(),
                signed(frequencies.len())?,
                scale
            ))?
        };
        Ok(self)
    }

    /// GELU in its tanh form.
    pub fn add_gelu(&mut self) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe { call!(headrace_model_add_gelu(self.handle.get_mut()))? };
        Ok(self)
    }

    /// Causal self-attention, from `[rows, T, 3 * width]` to `[rows, T, width]`. Scores are
    /// multiplied by `scale`, or by 1 / sqrt(width / heads). In training, each attention weight is
    /// dropped with probability `dropout`.
    pub fn add_attention(
        &mut self,
        heads: usize,
        scale: Option<f64>,
        dropout: f64,
    ) -> Result<&mut Self> {
        let (heads, scale) = (signed(heads)?, scale.unwrap_or(0.0));
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_add_attention(
                self.handle.get_mut(),
                heads,
                scale,
                dropout
            ))?
        };
        Ok(self)
    }

    /// In training, drops each value with this probability and scales the rest up.
    pub fn add_dropout(&mut self, probability: f64) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_add_dropout(
                self.handle.get_mut(),
                probability
            ))?
        };
        Ok(self)
    }

    /// x + f(x), as one layer called `name`, where `branch` appends the operations of f. Residual
    /// connections do not nest.
    pub fn add_residual(
        &mut self,
        name: &str,
        branch: impl FnOnce(&mut Self) -> Result<&mut Self>,
    ) -> Result<&mut Self> {
        let name = c_text(name)?;
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_begin_residual(
                self.handle.get_mut(),
                name.as_ptr()
            ))?
        };
        branch(self)?;
        // SAFETY: A live handle.
        unsafe { call!(headrace_model_end_residual(self.handle.get_mut()))? };
        Ok(self)
    }

    /// Ends the model with a loss over integer "targets", in which -100 is ignored. It reports the
    /// metrics "CrossEntropy" and "Perplexity".
    pub fn add_cross_entropy(&mut self) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe { call!(headrace_model_add_cross_entropy(self.handle.get_mut()))? };
        Ok(self)
    }

    /// Ends the model with a loss over F32 "targets" in the shape of the predictions.
    pub fn add_mean_squared_error(&mut self) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe { call!(headrace_model_add_mean_squared_error(self.handle.get_mut()))? };
        Ok(self)
    }

    /// Weights that are appended from now on start with this standard deviation. With 0, the
    /// default, it is 1 / sqrt(inputs) for a linear and 0.02 for the rest.
    pub fn set_initial_deviation(&mut self, deviation: f64) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_set_initial_deviation(
                self.handle.get_mut(),
                deviation
            ))?
        };
        Ok(self)
    }

    /// Makes a finished model start from a safetensors file that has all its parameters.
    pub fn set_weights(&mut self, path: impl AsRef<Path>) -> Result<&mut Self> {
        let path = c_path(path.as_ref())?;
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_set_weights(
                self.handle.get_mut(),
                path.as_ptr()
            ))?
        };
        Ok(self)
    }
}
