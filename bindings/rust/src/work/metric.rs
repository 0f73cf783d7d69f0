//! Metrics, which any kind of item can report.

use crate::ffi::c_text;
use crate::{sys, Item, Result, Tensor};

/// How a metric's sums and weights, totalled over micro-batches and ranks, make its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Combination {
    /// sum / weight
    Mean,
    /// exp(sum / weight), as perplexity is
    ExpOfMean,
    /// sum
    Sum,
}

impl Combination {
    fn code(self) -> i32 {
        match self {
            Self::Mean => sys::HEADRACE_METRIC_MEAN,
            Self::ExpOfMean => sys::HEADRACE_METRIC_EXP_OF_MEAN,
            Self::Sum => sys::HEADRACE_METRIC_SUM,
        }
    }
}

impl<Kind> Item<'_, Kind> {
    /// Adds to a metric of this step or evaluation. One name always has the same combination. A
    /// name that begins with an underscore is in the result, but not in the monitors.
    pub fn report_metric(
        &self,
        name: &str,
        sum: f64,
        weight: f64,
        combination: Combination,
    ) -> Result<()> {
        let name = c_text(name)?;
        // SAFETY: A live item.
        unsafe {
            call!(headrace_work_report_metric(
                self.work,
                name.as_ptr(),
                sum,
                weight,
                combination.code()
            ))
        }
    }

    /// Like [`report_metric`](Self::report_metric), with tensors of one integer or real, on the CPU
    /// or the engine's GPU. Those on the GPU are read only when the run ends, so nothing waits.
    pub fn report_metric_tensors(
        &self,
        name: &str,
        sum: Tensor<'_>,
        weight: Tensor<'_>,
        combination: Combination,
    ) -> Result<()> {
        let (name, sum, weight) = (c_text(name)?, sum.as_dlpack(), weight.as_dlpack());
        // SAFETY: A live item, and tensors that are valid while they are copied.
        unsafe {
            call!(headrace_work_report_metric_tensors(
                self.work,
                name.as_ptr(),
                &sum,
                &weight,
                combination.code()
            ))
        }
    }
}
