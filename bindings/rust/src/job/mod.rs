//! A job and its tasks.

mod options;
mod perform;

use std::path::Path;
use std::process::{ExitCode, Termination};
use std::time::Duration;
use std::{ptr, slice};

pub use options::JobOptions;

use crate::checkpoint::LOADED;
use crate::ffi::{borrow_bytes, c_path, c_text, count, duration, signed, Handle};
use crate::{sys, Checkpoint, Engine, Error, ErrorKind, Result};

/// What a [`Job`] asks for next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Task {
    /// Train for exactly one step.
    Train,
    /// Run an evaluation.
    Evaluate,
    /// Bring your blob and buffers up to date. Only with [`JobOptions::announce_saves`].
    PrepareSave,
    /// Take up the layers that have [come to this rank](Engine::layer_change). Only with
    /// [`JobOptions::announce_moves`].
    AdoptLayers,
    /// Leave the loop. The step that was reached is saved.
    End(Ending),
}

/// How a [`Job`] ended. Return it from `main` for the exit status: 0, or 128 plus the reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Ending {
    /// The last step is done.
    Done,
    /// A rank asked to stop before that, for this reason, such as a signal's number.
    Stopped(u8),
}

impl Termination for Ending {
    fn report(self) -> ExitCode {
        match self {
            Self::Done => ExitCode::SUCCESS,
            Self::Stopped(reason) => reason.saturating_add(128).into(),
        }
    }
}

/// The training loop around an engine. It resumes from its folder, says what to do next and with
/// which rows, logs, saves on schedule and stops cleanly. [`JobOptions::begin`] makes one.
///
/// While it lives, SIGINT and SIGTERM ask it to stop, and a second one kills the process. Dropping
/// it unlocks the folder, and saves nothing.
#[derive(Debug)]
pub struct Job<'engine> {
    handle: Handle<sys::headrace_job>,
    engine: &'engine mut Engine,
    /// That of the engine that the handle uses.
    engine_address: usize,
    options: JobOptions,
    resumed: Option<Checkpoint>,
    task: Option<Task>,
}

impl<'engine> Job<'engine> {
    fn begin(
        handle: Handle<sys::headrace_job>,
        engine: &'engine mut Engine,
        mut options: JobOptions,
    ) -> Result<Self> {
        let from = options.from.take();
        let mut job = Self {
            handle,
            engine_address: engine.handle.get() as usize,
            engine,
            options,
            resumed: None,
            task: None,
        };
        job.load(from.as_deref())?;
        Ok(job)
    }

    fn load(&mut self, from: Option<&Path>) -> Result<()> {
        let from = from.map(c_path).transpose()?;
        let from = from.as_ref().map_or(ptr::null(), |from| from.as_ptr());
        let job = self.with_engine()?;
        // SAFETY: A live handle whose engine is borrowed, and perhaps a new one.
        self.resumed = unsafe { Checkpoint::adopt(fetch!(headrace_job_begin(job, from))?) };
        self.task = None;
        Ok(())
    }

    /// The handle, for a call that uses its engine. One that was swapped out through `engine_mut`
    /// may have its memory on loan elsewhere.
    fn with_engine(&mut self) -> Result<*mut sys::headrace_job> {
        if self.engine.handle.get() as usize != self.engine_address {
            return Err(Error::new(
                ErrorKind::Order,
                "the job's engine has been replaced",
            ));
        }
        Ok(self.handle.get_mut())
    }

    /// The engine, for its counters and its topology.
    pub fn engine(&self) -> &Engine {
        self.engine
    }

    /// The engine, for runs, collectives and live controls.
    pub fn engine_mut(&mut self) -> &mut Engine {
        self.engine
    }

    /// The checkpoint that it resumed from or went back to, if any.
    pub fn resumed(&self) -> Option<&Checkpoint> {
        self.resumed.as_ref()
    }

    /// Goes back to one of the job's checkpoints, by its name or its path. Collective, between
    /// windows.
    pub fn go_back(&mut self, checkpoint: impl AsRef<Path>) -> Result<&Checkpoint> {
        self.load(Some(checkpoint.as_ref()))?;
        Ok(self.resumed().expect(LOADED))
    }

    /// Logs the last task, saves if that is due, and gives the next. Fails if the last was not
    /// done. Collective.
    pub fn next_task(&mut self) -> Result<Task> {
        let job = self.with_engine()?;
        // SAFETY: A live handle whose engine is borrowed.
        let task = match unsafe { fetch!(headrace_job_next(job))? } {
            sys::HEADRACE_TASK_TRAIN => Task::Train,
            sys::HEADRACE_TASK_EVALUATE => Task::Evaluate,
            sys::HEADRACE_TASK_PREPARE_SAVE => Task::PrepareSave,
            sys::HEADRACE_TASK_ADOPT_LAYERS => Task::AdoptLayers,
            sys::HEADRACE_TASK_DONE => Task::End(Ending::Done),
            sys::HEADRACE_TASK_STOPPED => {
                // SAFETY: A live handle.
                let reason = unsafe { sys::headrace_job_stop_reason(job) };
                Task::End(Ending::Stopped(signed(reason)?))
            }
            code => {
                let message = format!("the Rust binding knows no task {code}");
                return Err(Error::new(ErrorKind::Other, message));
            }
        };
        self.engine.follow_moves()?;
        self.task = Some(task);
        Ok(task)
    }

    /// The limit with which one run does the task.
    pub fn limit(&self) -> usize {
        self.figure(sys::headrace_job_limit)
    }

    /// The micro-batches that this rank is to push for the task: 0 unless it has layer 0.
    pub fn micro_batches(&self) -> usize {
        self.figure(sys::headrace_job_micro_batches)
    }

    /// The indices of the rows that make one of those micro-batches.
    pub fn rows(&mut self, micro_batch: usize) -> Result<Vec<usize>> {
        rows_of(&mut self.handle, micro_batch)
    }

    /// Has the job save once the present step and its evaluation are over. A checkpoint with a name
    /// is kept. All ranks must call it alike.
    pub fn request_save(&mut self, name: Option<&str>) -> Result<()> {
        let name = name.map(c_text).transpose()?;
        let name = name.as_ref().map_or(ptr::null(), |name| name.as_ptr());
        // SAFETY: A live handle.
        unsafe { call!(headrace_job_request_save(self.handle.get_mut(), name)) }
    }

    /// Gives your own state, of up to 32 MiB, for every later checkpoint. Rank 0's counts.
    pub fn set_blob(&mut self, blob: &[u8]) -> Result<()> {
        let (job, size) = (self.handle.get_mut(), signed(blob.len())?);
        // SAFETY: A live handle, and the blob has that size.
        unsafe { call!(headrace_job_set_blob(job, blob.as_ptr().cast(), size)) }
    }

    /// The steps that were done when the job began or gave its latest task.
    pub fn step(&self) -> usize {
        self.figure(sys::headrace_job_step)
    }

    /// The step after which the job is done.
    pub fn last_step(&self) -> usize {
        self.figure(sys::headrace_job_last_step)
    }

    /// The next step's epoch, from 0.
    pub fn epoch(&self) -> usize {
        self.figure(sys::headrace_job_epoch)
    }

    /// How many rows of that epoch all replicas have taken.
    pub fn rows_taken(&self) -> usize {
        self.figure(sys::headrace_job_rows_taken)
    }

    /// The time that its steps have taken in this process.
    pub fn training_time(&self) -> Duration {
        // SAFETY: A live handle.
        duration(unsafe { sys::headrace_job_seconds(self.handle.get()) })
    }

    /// On rank 0: the warnings that came with the latest task, which the job has printed already
    /// unless `headrace.print_log` is false.
    pub fn warnings(&self) -> Vec<String> {
        // SAFETY: The text belongs to the handle. It quotes paths, which need not be UTF-8.
        let text = unsafe { borrow_bytes(sys::headrace_job_warnings(self.handle.get())) };
        let text = String::from_utf8_lossy(text);
        text.lines().map(str::to_owned).collect()
    }

    fn figure(&self, read: unsafe extern "C" fn(*const sys::headrace_job) -> i64) -> usize {
        // SAFETY: A live handle.
        count(unsafe { read(self.handle.get()) })
    }
}

fn rows_of(job: &mut Handle<sys::headrace_job>, micro_batch: usize) -> Result<Vec<usize>> {
    let (job, index, mut rows) = (job.get_mut(), signed(micro_batch)?, ptr::null());
    // SAFETY: A live handle, which lends the rows. A micro-batch has at least one.
    let rows = unsafe {
        let length = fetch!(headrace_job_rows(job, index, &mut rows))?;
        slice::from_raw_parts(rows, count(length))
    };
    Ok(rows.iter().map(|&row| count(row)).collect())
}
