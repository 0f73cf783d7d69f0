//! Jobs within one process. `processes` interrupts one.

use std::mem;

use headrace::{Batch, Ending, ErrorKind, JobOptions, Result, StageResult, Task, Tensor, UNNAMED};

use crate::support::*;

fn fill(batch: &mut Batch, _: &[usize], _: Task) -> StageResult {
    batch.set(UNNAMED, Tensor::new(&[1.0_f32, 2.0], &[2])?)?;
    Ok(())
}

#[test]
fn a_job_deals_rows_stops_and_resumes() -> Result<()> {
    let folder = Folder::new("job");
    let options = JobOptions::new(&folder.0)
        .leave_signals()
        .epochs(2)
        .rows(3)
        .no_shuffle();
    // More rows to evaluate than are made ahead.
    let options = options.evaluation(50, 0).fact("data", 1);
    let config = config(&[("train_micro_batch_size_per_gpu", "2")])?;
    let ranks = on_ranks(&config, 2, |world| {
        let mut dealt = Vec::new();
        let mut note = |batch: &mut Batch, rows: &[usize], task| {
            dealt.extend_from_slice(rows);
            fill(batch, rows, task)
        };
        let mut first = engine(&world, &config)?;
        if world.rank() == 1 {
            first.canceller().request_stop(15)?;
        }
        let mut job = options.clone().begin(&mut first)?;
        job.set_blob(b"mine")?;
        assert_eq!(job.run(&mut plain_stage(), &mut note)?, Ending::Stopped(15));
        drop(job);
        drop(first);

        let mut second = engine(&world, &config)?;
        let mut job = options.clone().begin(&mut second)?;
        assert_eq!(job.resumed().unwrap().blob(), b"mine");
        assert_eq!(
            (job.step(), job.last_step(), job.epoch(), job.rows_taken()),
            (1, 4, 0, 2)
        );
        assert_eq!(job.run(&mut plain_stage(), &mut note)?, Ending::Done);
        assert!(!job.training_time().is_zero());
        assert_eq!(job.engine().counter("samples")?, 6);
        let expected: Vec<usize> = (0..3).chain(0..3).chain(0..50).collect();
        assert_eq!(dealt, [expected, Vec::new()][world.rank()]);
        drop(job);
        assert!(options.clone().fact("data", 2).begin(&mut second).is_err());
        Ok(())
    });
    ranks.into_iter().collect()
}

#[test]
fn a_host_takes_the_tasks_and_goes_back() -> Result<()> {
    let (mut engine, folder) = (lone_engine(&[])?, Folder::new("tasks"));
    let options = JobOptions::new(&folder.0).leave_signals().announce_saves();
    let mut job = options.steps(5).begin(&mut engine)?;
    assert_eq!(job.next_task()?, Task::Train);
    assert_eq!(job.perform(&mut plain_stage(), fill)?.loss(), Some(LOSS));
    assert_fails(
        job.perform(&mut plain_stage(), fill),
        ErrorKind::Order,
        "neither",
    );
    job.request_save(Some("first"))?;
    assert_eq!(
        [job.next_task()?, job.next_task()?],
        [Task::PrepareSave, Task::Train]
    );
    job.perform(&mut plain_stage(), fill)?;
    job.go_back("first")?;
    assert_eq!(weights(job.engine_mut())?, STEPPED_WEIGHTS);

    let mut other = lone_engine(&[])?;
    mem::swap(job.engine_mut(), &mut other);
    assert_fails(job.go_back("first"), ErrorKind::Order, "replaced");
    mem::swap(job.engine_mut(), &mut other);

    let failed = job.run(&mut plain_stage(), |_, _, _| Err("no such row".into()));
    assert_fails(failed, ErrorKind::Host, "no such row");
    Ok(())
}
