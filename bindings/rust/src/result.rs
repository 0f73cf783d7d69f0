use std::fmt;
use std::ptr;
use std::time::Duration;

use crate::ffi::{borrow_text, c_text, count, duration, real, signed, Handle, TensorName};
use crate::{sys, Graph, Result, Tensor};

/// One micro-batch's loss, as the last layer reported it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Loss {
    /// The sum over the micro-batch.
    pub sum: f64,
    /// What the sum is over, such as the labelled tokens.
    pub weight: f64,
}

/// A named part of the loss.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct LossTerm<'a> {
    /// The name that a layer gave it.
    pub name: &'a str,
    /// Its total, divided by the loss's weight.
    pub mean: f64,
}

/// A metric of a step or an evaluation, over all micro-batches and ranks.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Metric<'a> {
    /// The name that a layer gave it.
    pub name: &'a str,
    /// Its sums and weights, combined as the layer asked.
    pub value: f64,
    /// The total of its weights.
    pub weight: f64,
}

/// A point for a logger.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The series, such as "Train/Samples/train_loss".
    pub tag: &'a str,
    /// The series' value.
    pub value: f64,
    /// The samples so far for a tag in `Train/Samples/`, and otherwise the step.
    pub position: usize,
}

const LISTED: &str = "the library has an entry for every index below its count";

/// What one run did. It does not change, and outlives its engine.
pub struct RunResult(pub(crate) Handle<sys::headrace_result>);

impl RunResult {
    /// Whether every replica was at the end of its data, so that nothing ran.
    pub fn is_end_of_data(&self) -> bool {
        // SAFETY: A live handle.
        unsafe { sys::headrace_result_is_end_of_data(self.0.get()) != 0 }
    }

    /// Whether the run closed a window.
    pub fn is_step(&self) -> bool {
        // SAFETY: A live handle.
        unsafe { sys::headrace_result_is_step(self.0.get()) != 0 }
    }

    /// Whether the step made no update, because a gradient was not finite or the weight was zero.
    pub fn is_skipped(&self) -> bool {
        // SAFETY: A live handle.
        unsafe { sys::headrace_result_is_skipped(self.0.get()) != 0 }
    }

    /// The largest reason that any rank has given to [`crate::Canceller::request_stop`].
    pub fn stop_reason(&self) -> Option<u8> {
        // SAFETY: A live handle.
        let reason = unsafe { sys::headrace_result_stop_reason(self.0.get()) };
        u8::try_from(reason).ok().filter(|&reason| reason != 0)
    }

    /// The steps counted so far, this one included.
    pub fn step(&self) -> usize {
        // SAFETY: A live handle.
        count(unsafe { sys::headrace_result_step(self.0.get()) })
    }

    /// The micro-batches that this replica ran.
    pub fn micro_batches(&self) -> usize {
        // SAFETY: A live handle.
        count(unsafe { sys::headrace_result_micro_batches(self.0.get()) })
    }

    /// The mean loss over all replicas, loss terms included. There is none while a window is open,
    /// when the weight is zero, or, without loss broadcast, anywhere but on the last stage.
    pub fn loss(&self) -> Option<f64> {
        let result = self.0.get();
        // SAFETY: A live handle.
        unsafe {
            (sys::headrace_result_has_loss(result) != 0).then(|| sys::headrace_result_loss(result))
        }
    }

    /// The total weight behind the loss, if this rank knows it.
    pub fn weight(&self) -> Option<f64> {
        // SAFETY: A live handle.
        real(unsafe { sys::headrace_result_weight(self.0.get()) })
    }

    /// A step's gradient norm before clipping. In a skipped step it may be infinite or NaN.
    pub fn gradient_norm(&self) -> Option<f64> {
        // SAFETY: A live handle.
        let norm = unsafe { sys::headrace_result_gradient_norm(self.0.get()) };
        self.is_step().then_some(norm)
    }

    /// A step's learning rate.
    pub fn learning_rate(&self) -> Option<f64> {
        // SAFETY: A live handle.
        real(unsafe { sys::headrace_result_learning_rate(self.0.get()) })
    }

    /// A step's loss scale.
    pub fn loss_scale(&self) -> Option<f64> {
        // SAFETY: A live handle.
        real(unsafe { sys::headrace_result_loss_scale(self.0.get()) })
    }

    /// The named parts of the loss, in order of name.
    pub fn loss_terms(&self) -> impl ExactSizeIterator<Item = LossTerm<'_>> {
        // SAFETY: A live handle.
        let terms = unsafe { sys::headrace_result_loss_term_count(self.0.get()) };
        (0..terms).map(|index| {
            let mut name = ptr::null();
            // SAFETY: A live handle, to which the text belongs.
            unsafe {
                let mean = fetch!(headrace_result_loss_term(self.0.get(), index, &mut name));
                LossTerm {
                    name: borrow_text(name),
                    mean: mean.expect(LISTED),
                }
            }
        })
    }

    /// The metrics, in order of name.
    pub fn metrics(&self) -> impl ExactSizeIterator<Item = Metric<'_>> {
        // SAFETY: A live handle.
        let metrics = unsafe { sys::headrace_result_metric_count(self.0.get()) };
        (0..metrics).map(|index| {
            let (mut name, mut value) = (ptr::null(), 0.0);
            // SAFETY: A live handle, to which the text belongs.
            unsafe {
                let weight = fetch!(headrace_result_metric(
                    self.0.get(),
                    index,
                    &mut name,
                    &mut value
                ));
                Metric {
                    name: borrow_text(name),
                    value,
                    weight: weight.expect(LISTED),
                }
            }
        })
    }

    /// The value of the metric called `name`.
    pub fn metric(&self, name: &str) -> Option<f64> {
        self.metrics()
            .find(|metric| metric.name == name)
            .map(|metric| metric.value)
    }

    /// On the last stage, with [`keep_losses`](crate::RunOptions::keep_losses): the loss of one of
    /// this replica's micro-batches.
    pub fn micro_batch_loss(&self, micro_batch: usize) -> Result<Loss> {
        let (index, mut sum) = (signed(micro_batch)?, 0.0);
        // SAFETY: A live handle.
        let weight = unsafe {
            fetch!(headrace_result_micro_batch_loss(
                self.0.get(),
                index,
                &mut sum
            ))?
        };
        Ok(Loss { sum, weight })
    }

    /// On the last stage, with [`keep_outputs`](crate::RunOptions::keep_outputs): lends an output
    /// of the last layer.
    pub fn output(&self, micro_batch: usize, name: &str) -> Result<Tensor<'_>> {
        let (index, name) = (signed(micro_batch)?, TensorName::new(name)?);
        // SAFETY: The tensor belongs to the handle, and never changes.
        unsafe {
            Tensor::from_dlpack(&fetch!(headrace_result_output(
                self.0.get(),
                index,
                name.as_ptr()
            ))?)
        }
    }

    /// After a [`trial`](crate::RunOptions::trial): gives each layer of a graph like the engine's
    /// the median of its times.
    pub fn write_costs(&self, graph: &mut Graph) -> Result<()> {
        // SAFETY: Live handles.
        unsafe { call!(headrace_result_write_costs(self.0.get(), graph.0.get_mut())) }
    }

    /// On rank 0: the points that the monitors get, whether or not one is enabled.
    pub fn records(&self) -> impl ExactSizeIterator<Item = Record<'_>> {
        // SAFETY: A live handle.
        let records = unsafe { sys::headrace_result_record_count(self.0.get()) };
        (0..records).map(|index| {
            let (mut tag, mut value) = (ptr::null(), 0.0);
            // SAFETY: A live handle, to which the text belongs.
            unsafe {
                let position = fetch!(headrace_result_record(
                    self.0.get(),
                    index,
                    &mut tag,
                    &mut value
                ));
                Record {
                    tag: borrow_text(tag),
                    value,
                    position: count(position.expect(LISTED)),
                }
            }
        })
    }

    /// On rank 0: a rank's time on a timer since timers were last reported, if they are reported at
    /// this step and `headrace.timer_ranks` chooses that rank.
    pub fn timer(&self, rank: usize, name: &str) -> Option<Duration> {
        let (rank, name) = (rank.try_into().ok()?, c_text(name).ok()?);
        // SAFETY: A live handle.
        let milliseconds = unsafe { sys::headrace_result_timer(self.0.get(), rank, name.as_ptr()) };
        Some(duration(real(milliseconds)? / 1e3))
    }

    /// On rank 0: lines for standard output, which the engine has printed already unless
    /// `headrace.print_log` is false.
    pub fn log(&self) -> &str {
        // SAFETY: The text belongs to the handle.
        unsafe { borrow_text(sys::headrace_result_log(self.0.get())) }
    }

    /// Like [`log`](Self::log), for standard error.
    pub fn warnings(&self) -> &str {
        // SAFETY: The text belongs to the handle.
        unsafe { borrow_text(sys::headrace_result_warnings(self.0.get())) }
    }
}

impl fmt::Debug for RunResult {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("RunResult")
            .field("step", &self.step())
            .field("loss", &self.loss())
            .field("micro_batches", &self.micro_batches())
            .field("is_step", &self.is_step())
            .field("is_skipped", &self.is_skipped())
            .field("is_end_of_data", &self.is_end_of_data())
            .field("gradient_norm", &self.gradient_norm())
            .field("learning_rate", &self.learning_rate())
            .field("metrics", &self.metrics().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}
