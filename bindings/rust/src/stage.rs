use std::any::Any;
use std::error::Error;
use std::iter;
use std::panic::{self, AssertUnwindSafe};

use crate::{Backward, Forward, Item, Update, Work};

/// Any error of a [`Stage`]'s own. `?` and `.into()` make one from an error or a string.
pub type StageError = Box<dyn Error + Send + Sync>;

/// What a [`Stage`] returns.
pub type StageResult = Result<(), StageError>;

/// The mathematics of whichever layers this rank owns. [`Item::layer`] tells which is meant.
///
/// It is called on the thread that called [`Engine::train`](crate::Engine::train), so it need not
/// be `Send`. An error or a panic ends the job on every rank, with its message and this rank. The
/// panic then goes on unwinding.
pub trait Stage {
    /// Reads a layer's inputs and gives its outputs. The last layer reports the loss.
    fn forward(&mut self, work: &mut Forward<'_>) -> StageResult;

    /// Reads the gradients of a layer's outputs, gives those of its inputs, and adds to those of
    /// its parameters.
    fn backward(&mut self, work: &mut Backward<'_>) -> StageResult;

    /// Applies an optimizer of your own. It is called only if `optimizer.type` is "host". Leave
    /// alone a shard that [has no gradient](crate::Shard::has_gradient).
    fn update(&mut self, work: &mut Update<'_>) -> StageResult {
        let _ = work;
        Err("optimizer.type is \"host\", but the stage does not implement Stage::update".into())
    }
}

impl<S: Stage + ?Sized> Stage for Box<S> {
    fn forward(&mut self, work: &mut Forward<'_>) -> StageResult {
        (**self).forward(work)
    }

    fn backward(&mut self, work: &mut Backward<'_>) -> StageResult {
        (**self).backward(work)
    }

    fn update(&mut self, work: &mut Update<'_>) -> StageResult {
        (**self).update(work)
    }
}

impl Work<'_> {
    /// Has `stage` compute the item, and finishes it. If the stage fails or panics, so does the
    /// job, and [`Error::stage_error`](crate::Error::stage_error) has what it returned.
    pub fn compute<S: Stage + ?Sized>(self, stage: &mut S) -> crate::Result<()> {
        match self {
            Self::Forward(item) => settle(item, |item| stage.forward(item)),
            Self::Backward(item) => settle(item, |item| stage.backward(item)),
            Self::Update(item) => settle(item, |item| stage.update(item)),
        }
    }
}

fn settle<'run, Kind>(
    mut item: Item<'run, Kind>,
    compute: impl FnOnce(&mut Item<'run, Kind>) -> StageResult,
) -> crate::Result<()> {
    // The panic is resumed, so no broken state is seen that would not have been anyway.
    match panic::catch_unwind(AssertUnwindSafe(|| compute(&mut item))) {
        Ok(Ok(())) => item.finish(),
        Ok(Err(error)) => Err(item.fail(with_causes(&*error)).with_stage_error(error)),
        Err(payload) => {
            item.fail(format_args!(
                "the stage panicked: {}",
                panic_message(&*payload)
            ));
            panic::resume_unwind(payload)
        }
    }
}

/// Other ranks get only text, so it must hold the whole chain.
pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = iter::successors(Some(error), |&error| error.source());
    chain
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let literal = payload.downcast_ref::<&str>().copied();
    formatted.or(literal).unwrap_or("no message")
}
