use std::ptr;
use std::time::Duration;

use crate::ffi::{milliseconds, signed, Handle};
use crate::{sys, Engine, Graph, Queue, Result, RunResult, Stage, Work};

/// How long a run is, and what it keeps. A plain number converts to this, as the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct RunOptions {
    limit: usize,
    flags: u32,
}

impl RunOptions {
    /// A run of at most `limit` micro-batches a replica.
    pub fn new(limit: usize) -> Self {
        Self { limit, flags: 0 }
    }

    /// Only the last stage learns the loss. Without effect while a monitor is enabled.
    pub fn no_loss_broadcast(self) -> Self {
        self.with(sys::HEADRACE_RUN_NO_LOSS_BROADCAST)
    }

    /// The last stage's result has each micro-batch's loss.
    pub fn keep_losses(self) -> Self {
        self.with(sys::HEADRACE_RUN_KEEP_LOSSES)
    }

    /// In an evaluation: the last stage's result has the last layer's outputs.
    pub fn keep_outputs(self) -> Self {
        self.with(sys::HEADRACE_RUN_KEEP_OUTPUTS)
    }

    /// In an evaluation: no loss is computed.
    pub fn no_loss(self) -> Self {
        self.with(sys::HEADRACE_RUN_NO_LOSS)
    }

    /// In training, between windows: a trial that times each layer, for
    /// [`RunResult::write_costs`]. Its gradients are dropped, and it counts no step or sample.
    pub fn trial(self) -> Self {
        self.with(sys::HEADRACE_RUN_TRIAL)
    }

    fn with(mut self, flag: u32) -> Self {
        self.flags |= flag;
        self
    }
}

impl From<usize> for RunOptions {
    fn from(limit: usize) -> Self {
        Self::new(limit)
    }
}

type Begin = unsafe extern "C" fn(
    *mut sys::headrace_engine,
    *mut sys::headrace_queue,
    i64,
    u32,
) -> *mut sys::headrace_error;

/// All ranks begin a run with the same options. Only the owner of layer 0 reads the queue; others
/// may pass `None`. If ranks disagree, all get an error, and the engines stay usable.
impl Engine {
    /// Trains on some micro-batches, which `stage` computes on this thread. With a limit of
    /// [`accumulation_steps`](Self::accumulation_steps), that is one step. Collective.
    pub fn train<'queue>(
        &mut self,
        queue: impl Into<Option<&'queue Queue>>,
        options: impl Into<RunOptions>,
        stage: &mut (impl Stage + ?Sized),
    ) -> Result<RunResult> {
        self.begin_training(queue, options)?.complete(stage)
    }

    /// Like [`train`](Self::train), but runs only forwards, and changes no training state.
    pub fn evaluate<'queue>(
        &mut self,
        queue: impl Into<Option<&'queue Queue>>,
        options: impl Into<RunOptions>,
        stage: &mut (impl Stage + ?Sized),
    ) -> Result<RunResult> {
        self.begin_evaluation(queue, options)?.complete(stage)
    }

    /// Times the layers in a trial, which changes no training state, and writes their costs into
    /// `graph`. An engine that is then made of it plans by them. Give it three micro-batches or
    /// more, since the first is slow. Collective, between windows.
    pub fn time_layers<'queue>(
        &mut self,
        queue: impl Into<Option<&'queue Queue>>,
        limit: usize,
        stage: &mut (impl Stage + ?Sized),
        graph: &mut Graph,
    ) -> Result<()> {
        self.train(queue, RunOptions::new(limit).trial(), stage)?
            .write_costs(graph)
    }

    /// Like [`train`](Self::train), but does not block, and leaves the loop to you.
    pub fn begin_training<'queue>(
        &mut self,
        queue: impl Into<Option<&'queue Queue>>,
        options: impl Into<RunOptions>,
    ) -> Result<Run<'_>> {
        self.begin(
            sys::headrace_engine_begin_training,
            queue.into(),
            options.into(),
        )
    }

    /// Like [`evaluate`](Self::evaluate), but does not block, and leaves the loop to you.
    pub fn begin_evaluation<'queue>(
        &mut self,
        queue: impl Into<Option<&'queue Queue>>,
        options: impl Into<RunOptions>,
    ) -> Result<Run<'_>> {
        self.begin(
            sys::headrace_engine_begin_evaluation,
            queue.into(),
            options.into(),
        )
    }

    fn begin(
        &mut self,
        begin: Begin,
        queue: Option<&Queue>,
        options: RunOptions,
    ) -> Result<Run<'_>> {
        let queue = queue.map_or(ptr::null_mut(), |queue| queue.0.shared());
        let limit = signed(options.limit)?;
        // SAFETY: Live handles. The engine keeps the queue's contents alive, not its handle.
        unsafe { crate::Error::check(begin(self.handle.get_mut(), queue, limit, options.flags))? };
        Ok(Run { engine: self })
    }

    /// Lets the run go on until it has an item, is done or the time is up. Gives null but for the
    /// first.
    pub(crate) fn advance(&mut self, timeout: Option<Duration>) -> Result<*mut sys::headrace_work> {
        let (engine, mut ticket) = (self.handle.get_mut(), 0);
        // SAFETY: A live handle.
        let work = unsafe { fetch!(headrace_engine_next(engine, milliseconds(timeout))) };
        // SAFETY: A live handle.
        while unsafe { sys::headrace_engine_take_released(engine, &mut ticket) } != 0 {
            self.holdings.release(ticket);
        }
        work
    }
}

/// One pass of the schedule, from which you take the work an item at a time.
///
/// Dropping it before it is done cancels the job, so that no peer is left waiting.
#[derive(Debug)]
#[must_use = "dropping a run cancels the job"]
pub struct Run<'engine> {
    engine: &'engine mut Engine,
}

impl Run<'_> {
    /// Waits for the next item. There is none once the run is done.
    pub fn next_work(&mut self) -> Result<Option<Work<'_>>> {
        self.next_within(None)
    }

    /// Like [`next_work`](Self::next_work), but there is also none when the time is up.
    /// [`is_done`](Self::is_done) tells which.
    pub fn next_work_timeout(&mut self, timeout: Duration) -> Result<Option<Work<'_>>> {
        self.next_within(Some(timeout))
    }

    fn next_within(&mut self, timeout: Option<Duration>) -> Result<Option<Work<'_>>> {
        let work = self.engine.advance(timeout)?;
        if work.is_null() {
            return Ok(None);
        }
        // SAFETY: The engine has just offered this item.
        unsafe { Work::new(work, self.engine).map(Some) }
    }

    /// Whether the run has ended, well or badly.
    pub fn is_done(&self) -> bool {
        !self.engine.is_running()
    }

    /// The engine, for its counters and its topology.
    pub fn engine(&self) -> &Engine {
        self.engine
    }

    /// Has `stage` compute all the rest.
    pub fn complete(mut self, stage: &mut (impl Stage + ?Sized)) -> Result<RunResult> {
        while let Some(work) = self.next_work()? {
            work.compute(stage)?;
        }
        self.into_result()
    }

    /// What the run did. Fails unless it is done.
    pub fn into_result(self) -> Result<RunResult> {
        // SAFETY: A live handle, and a new one.
        unsafe {
            let result = fetch!(headrace_engine_result(self.engine.handle.get()))?;
            Ok(RunResult(Handle::new(result, sys::headrace_result_free)))
        }
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if !self.is_done() {
            // The run ends when it next advances. Its error is the one that later calls repeat.
            let _ = self.engine.canceller().cancel();
            let _ = self.engine.advance(Some(Duration::ZERO));
        }
    }
}
