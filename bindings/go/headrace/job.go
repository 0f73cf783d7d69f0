package headrace

// #include <headrace/job.h>
import "C"

import (
	"context"
	"time"
	"unsafe"

	"headrace.invalid/headrace.git/bindings/go/internal/abi"
)

// A Job runs the training loop around an engine. It resumes from its folder, says what to do next
// and with which rows, logs, saves on schedule and stops cleanly.
//
// While it is open, SIGINT and SIGTERM ask it to stop, in place of reaching package signal, and a
// second one kills the process. A context that is done asks the same.
type Job struct {
	handle
	engine     *Engine
	options    JobOptions
	resumed    *Checkpoint
	task       Task // The latest, or 0 once it has been performed.
	stopReason int  // Kept here, so that it outlasts Close.
}

// JobOptions are a job's settings, which must be alike on all ranks.
type JobOptions struct {
	// The job ends at step Steps, or after Epochs passes over its rows, whichever is first. With
	// neither, it makes one pass.
	Steps, Epochs int

	// Rows of training data are dealt out, shuffled anew for each epoch unless NoShuffle is set. With
	// none, the program feeds what it likes, and finds its place by [Job.Step].
	Rows      int
	NoShuffle bool

	// The job evaluates on EvaluationRows rows every EvaluationInterval steps, or with only the rows,
	// after the last. With only the interval, the program feeds what it likes.
	EvaluationRows, EvaluationInterval int

	SaveInterval      int  // Steps between saves. The job also saves when it stops or is done.
	NoFinalCheckpoint bool // Do not save merely because the job is done.
	AnnounceSaves     bool // Give [TaskPrepareSave].
	AnnounceMoves     bool // Give [TaskAdoptLayers].
	LeaveSignals      bool // Leave SIGINT and SIGTERM to the program.

	Facts      map[string]string // What must be the same for the job to resume, such as a hash of its data.
	ResumeFrom string            // The name or path of one of its checkpoints, in place of the newest.
}

// A Task is what a job asks for next.
type Task int32

const (
	// TaskTrain asks for exactly one step.
	TaskTrain Task = C.HEADRACE_TASK_TRAIN
	// TaskEvaluate asks for an evaluation.
	TaskEvaluate Task = C.HEADRACE_TASK_EVALUATE
	// TaskPrepareSave lets the program bring its blob and buffers up to date.
	TaskPrepareSave Task = C.HEADRACE_TASK_PREPARE_SAVE
	// TaskAdoptLayers lets the program take up the layers that [Engine.LayerChange] says it has gained.
	TaskAdoptLayers Task = C.HEADRACE_TASK_ADOPT_LAYERS
	// TaskDone says that the last step is done and saved.
	TaskDone Task = C.HEADRACE_TASK_DONE
	// TaskStopped says that a rank asked to stop before that, and the step that was reached is saved.
	TaskStopped Task = C.HEADRACE_TASK_STOPPED
)

// IsEnd reports whether the task is [TaskDone] or [TaskStopped].
func (t Task) IsEnd() bool { return t == TaskDone || t == TaskStopped }

// BeginJob locks a folder that only rank 0 needs, and resumes if it has a checkpoint. Collective,
// after the parameters are set and the buffers added.
func (e *Engine) BeginJob(ctx context.Context, folder string, options JobOptions) (*Job, error) {
	job := &Job{engine: e, options: options}
	err := invoke(func(call *abi.Call) {
		var made *C.headrace_job
		check(C.headrace_job_new(e.in(call), text(folder), options.flags(), &made))
		abi.StopOf(e).Jobs.Add(1)
		abi.Adopt(job, "job", unsafe.Pointer(made), func() {
			C.headrace_job_free(made)
			abi.StopOf(e).Jobs.Add(-1)
		})
		options.applyTo(made)
		job.begin(ctx, call, textOrNull(options.ResumeFrom))
	})
	if err != nil {
		abi.Close(job)
		return nil, err
	}
	return job, nil
}

func (o JobOptions) flags() (flags C.uint32_t) {
	if !o.LeaveSignals {
		flags |= C.HEADRACE_JOB_CATCH_SIGNALS
	}
	if o.AnnounceSaves {
		flags |= C.HEADRACE_JOB_ANNOUNCE_SAVES
	}
	if o.AnnounceMoves {
		flags |= C.HEADRACE_JOB_ANNOUNCE_MOVES
	}
	if o.NoFinalCheckpoint {
		flags |= C.HEADRACE_JOB_NO_FINAL_CHECKPOINT
	}
	return flags
}

func (o JobOptions) applyTo(job *C.headrace_job) {
	check(C.headrace_job_set_length(job, C.int64_t(o.Steps), C.int64_t(o.Epochs)))
	check(C.headrace_job_set_save_interval(job, C.int64_t(o.SaveInterval)))
	if o.Rows != 0 {
		check(C.headrace_job_set_data(job, C.int64_t(o.Rows), truth(!o.NoShuffle)))
	}
	if o.EvaluationRows != 0 || o.EvaluationInterval != 0 {
		check(C.headrace_job_set_evaluation(job, C.int64_t(o.EvaluationRows), C.int64_t(o.EvaluationInterval)))
	}
	for name, value := range o.Facts {
		check(C.headrace_job_set_fact(job, text(name), text(value)))
	}
}

func (j *Job) begin(ctx context.Context, call *abi.Call, from *C.char) {
	var loaded *C.headrace_checkpoint
	check(C.headrace_job_begin(j.watched(ctx, call), from, &loaded))
	j.resumed, j.task = takeCheckpoint(loaded), 0
}

func (j *Job) in(call *abi.Call) *C.headrace_job {
	return (*C.headrace_job)(abi.Use(call, j))
}

// watched is `in` for a collective call, which uses the engine too.
func (j *Job) watched(ctx context.Context, call *abi.Call) *C.headrace_job {
	j.engine.watched(ctx, call)
	return j.in(call)
}

// Close unlocks the folder, and gives the signals back. It saves nothing.
func (j *Job) Close() error {
	abi.Close(j)
	return nil
}

// Resumed returns the checkpoint that the job resumed from or went back to, or nil.
func (j *Job) Resumed() *Checkpoint { return j.resumed }

// GoBack returns to one of the job's checkpoints, by its name or its path. Collective, between windows.
func (j *Job) GoBack(ctx context.Context, checkpoint string) (*Checkpoint, error) {
	return obtain(func(call *abi.Call) *Checkpoint {
		j.begin(ctx, call, text(checkpoint))
		return j.resumed
	})
}

// Next logs the last task, saves if that is due, and returns the next. It fails if the last was not
// done. Collective.
func (j *Job) Next(ctx context.Context) (Task, error) {
	return obtain(func(call *abi.Call) Task {
		var task C.int32_t
		job := j.watched(ctx, call)
		check(C.headrace_job_next(job, &task))
		j.engine.followMoves(call)
		j.task, j.stopReason = Task(task), int(C.headrace_job_stop_reason(job))
		if j.task == TaskStopped {
			abi.StopOf(j.engine).Forget()
		}
		return j.task
	})
}

// Limit returns the limit with which one run does the task.
func (j *Job) Limit() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_job_limit(j.in(call)) })
}

// MicroBatches returns how many this rank is to push for the task: 0 unless it has layer 0.
func (j *Job) MicroBatches() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_job_micro_batches(j.in(call)) })
}

// Rows returns the indices of the rows that make one of those micro-batches.
func (j *Job) Rows(microBatch int) ([]int, error) {
	return obtain(func(call *abi.Call) []int {
		var first *C.int64_t
		var count C.int64_t
		check(C.headrace_job_rows(j.in(call), C.int64_t(microBatch), &first, &count))
		rows := unsafe.Slice(first, count)
		return abi.List(len(rows), func(index int) int { return int(rows[index]) })
	})
}

// RequestSave has the job save once the present step and its evaluation are over. A checkpoint whose
// name is not "" is kept. All ranks must call it alike.
func (j *Job) RequestSave(name string) error {
	return invoke(func(call *abi.Call) { check(C.headrace_job_request_save(j.in(call), textOrNull(name))) })
}

// SetBlob gives the program's own state, of up to 32 MiB, for every later checkpoint. Rank 0's counts.
func (j *Job) SetBlob(blob []byte) error {
	return invoke(func(call *abi.Call) {
		check(C.headrace_job_set_blob(j.in(call), blobBytes(blob), C.int64_t(len(blob))))
	})
}

// Step returns the steps that were done when the job began or gave its latest task.
func (j *Job) Step() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_job_step(j.in(call)) })
}

// LastStep returns the step after which the job is done.
func (j *Job) LastStep() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_job_last_step(j.in(call)) })
}

// Epoch returns the next step's epoch, from 0.
func (j *Job) Epoch() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_job_epoch(j.in(call)) })
}

// RowsTaken returns how many rows of that epoch all replicas have taken.
func (j *Job) RowsTaken() int {
	return askInt(func(call *abi.Call) C.int64_t { return C.headrace_job_rows_taken(j.in(call)) })
}

// TrainingTime returns the time that the job's steps have taken in this process.
func (j *Job) TrainingTime() time.Duration {
	return abi.Ask(-1, func(call *abi.Call) time.Duration {
		return duration(float64(C.headrace_job_seconds(j.in(call))), time.Second)
	})
}

// StopReason returns the reason that a rank gave for stopping, or 0. A context gives the number of
// SIGINT, or if its deadline has passed, of SIGTERM.
func (j *Job) StopReason() int { return j.stopReason }

// Warnings returns, on rank 0, the lines that came with the latest task. The job has printed them,
// unless headrace.print_log is false.
func (j *Job) Warnings() string {
	return askText(func(call *abi.Call) *C.char { return C.headrace_job_warnings(j.in(call)) })
}

// ExitStatus returns 128 plus the reason if the job has stopped, and otherwise 0.
func (j *Job) ExitStatus() int {
	if j.task != TaskStopped {
		return 0
	}
	return min(128+j.stopReason, 255)
}
