use crate::ffi::{c_text, signed};
use crate::{sys, Engine, Result};

/// Live controls. All ranks must set them alike, between windows, or their next run or save is
/// refused. Checkpoints hold them.
impl Engine {
    /// Makes `rate` that of every later update, in place of the config's rate and scheduler. A
    /// parameter group's `lr_scale` still applies.
    pub fn set_learning_rate(&mut self, rate: f64) -> Result<()> {
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_engine_set_learning_rate(
                self.handle.get_mut(),
                rate
            ))
        }
    }

    /// Goes back to the config's rate and scheduler, which has kept count meanwhile.
    pub fn unset_learning_rate(&mut self) -> Result<()> {
        // SAFETY: A live handle.
        unsafe { call!(headrace_engine_unset_learning_rate(self.handle.get_mut())) }
    }

    /// The rate that the next update will have.
    pub fn learning_rate(&self) -> f64 {
        // SAFETY: A live handle.
        unsafe { sys::headrace_engine_learning_rate(self.handle.get()) }
    }

    /// Replaces `scheduler.params.total_num_steps`. Fails if the scheduler has no length.
    pub fn set_scheduler_length(&mut self, steps: usize) -> Result<()> {
        let (engine, steps) = (self.handle.get_mut(), signed(steps)?);
        // SAFETY: A live handle.
        unsafe { call!(headrace_engine_set_scheduler_length(engine, steps)) }
    }

    /// Freezes or unfreezes the parameter `name`, on whichever stage it is; or if there is none,
    /// all that match it as a shell wildcard. A frozen parameter keeps its optimizer state.
    pub fn set_frozen(&mut self, name: &str, frozen: bool) -> Result<()> {
        let (engine, name) = (self.handle.get_mut(), c_text(name)?);
        // SAFETY: A live handle, and nothing is on loan.
        unsafe {
            call!(headrace_engine_set_frozen(
                engine,
                name.as_ptr(),
                frozen.into()
            ))
        }
    }

    /// Whether a parameter of any stage is frozen now.
    pub fn is_frozen(&self, name: &str) -> Result<bool> {
        let (engine, name) = (self.handle.get(), c_text(name)?);
        // SAFETY: A live handle.
        Ok(unsafe { fetch!(headrace_engine_is_frozen(engine, name.as_ptr()))? } != 0)
    }
}
