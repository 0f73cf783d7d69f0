use std::iter::FusedIterator;
use std::marker::PhantomData;

use super::Model;
use crate::ffi::{signed, Handle};
use crate::{sys, Engine, Result};

/// The tokens that follow a prompt. Taking one is collective, so all ranks must take the same ones.
///
/// It ends after an end token, after all that it may give, or after an error.
#[derive(Debug)]
#[must_use = "a generator computes nothing until a token is taken"]
pub struct Generator<'a> {
    handle: Handle<sys::headrace_generator>,
    has_failed: bool,
    /// The handle points to both, and computes with them.
    borrowed: PhantomData<(&'a mut Model, &'a mut Engine)>,
}

impl Model {
    /// Continues `prompt` on the engine to which the model is attached. It takes the likeliest
    /// token each time, and ends with the `eos_token_id` of the model's folder.
    pub fn generate<'a>(
        &'a mut self,
        engine: &'a mut Engine,
        prompt: &[i64],
        max_new_tokens: usize,
    ) -> Result<Generator<'a>> {
        // SAFETY: Live handles, which stay borrowed, and a new one.
        let handle = unsafe {
            let generator = fetch!(headrace_generator_new(
                self.handle.get_mut(),
                engine.handle.get_mut(),
                prompt.as_ptr(),
                signed(prompt.len())?,
                signed(max_new_tokens)?
            ))?;
            Handle::new(generator, sys::headrace_generator_free)
        };
        Ok(Generator {
            handle,
            has_failed: false,
            borrowed: PhantomData,
        })
    }
}

impl Generator<'_> {
    /// Draws each token from the softmax of the logits over `temperature`, among the fewest
    /// likeliest tokens whose probabilities add up to `top_p`.
    pub fn with_sampling(mut self, temperature: f64, top_p: f64, seed: u64) -> Result<Self> {
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_generator_set_sampling(
                self.handle.get_mut(),
                temperature,
                top_p,
                seed
            ))?
        };
        Ok(self)
    }

    /// Replaces the tokens with which it ends. There may be none.
    pub fn with_end_tokens(mut self, tokens: &[i64]) -> Result<Self> {
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_generator_set_end_tokens(
                self.handle.get_mut(),
                tokens.as_ptr(),
                signed(tokens.len())?
            ))?
        };
        Ok(self)
    }
}

impl Iterator for Generator<'_> {
    type Item = Result<i64>;

    fn next(&mut self) -> Option<Self::Item> {
        // SAFETY: A live handle.
        let is_done = unsafe { sys::headrace_generator_is_done(self.handle.get()) != 0 };
        if is_done || self.has_failed {
            return None;
        }
        // SAFETY: A live handle, which has the only use of its model and engine.
        let token = unsafe { fetch!(headrace_generator_next(self.handle.get_mut())) };
        self.has_failed = token.is_err();
        Some(token)
    }
}

impl FusedIterator for Generator<'_> {}
