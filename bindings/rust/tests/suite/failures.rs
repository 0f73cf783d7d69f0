//! However a rank goes wrong, every rank hears why, and none is left waiting.

use std::panic::{self, AssertUnwindSafe};
use std::{io, mem, thread};

use headrace::{Backward, Batch, Engine, Error, ErrorKind, Forward, Queue, Result, World};

use crate::support::*;

/// Rank 0 trains as usual, while rank 1 does `misdeed`. Both must end with the same cause.
fn check_job_ends(kind: ErrorKind, words: &str, misdeed: impl Fn(&World, &mut Engine) + Sync) {
    let config = config(&[]).unwrap();
    let errors = on_ranks(&config, 2, |world| -> Error {
        let trained = engine(&world, &config).and_then(|mut engine| {
            if world.rank() == 1 {
                misdeed(&world, &mut engine);
            }
            engine.train(&queue(2)?, 2, &mut plain_stage())
        });
        trained.unwrap_err()
    });
    for error in errors {
        assert_eq!(error.rank(), Some(1), "{error}");
        assert!(error.to_string().starts_with("rank 1: "), "{error}");
        assert_eq!(error.to_string().matches("rank 1: ").count(), 1, "{error}");
        assert_fails(Result::<()>::Err(error), kind, words);
    }
}

#[test]
fn a_panic_in_a_stage_fails_every_rank_and_goes_on_unwinding() {
    check_job_ends(
        ErrorKind::Host,
        "the stage panicked: broken in layer 1",
        |_, engine| {
            let mut broken = stage(forward, |work: &mut Backward| {
                panic!("broken in layer {}", work.layer())
            });
            let payload =
                panic::catch_unwind(AssertUnwindSafe(|| engine.train(None, 2, &mut broken)));
            assert_eq!(
                payload.unwrap_err().downcast_ref::<String>().unwrap(),
                "broken in layer 1"
            );
        },
    );
}

#[test]
fn a_panic_in_a_loop_of_ones_own_fails_every_rank() {
    check_job_ends(ErrorKind::Host, "the stage panicked", |_, engine| {
        let unwound = panic::catch_unwind(AssertUnwindSafe(|| {
            let mut run = engine.begin_training(None, 2).unwrap();
            let _work = run.next_work().unwrap();
            panic!("broken");
        }));
        assert!(unwound.is_err());
    });
}

#[test]
fn an_error_in_a_stage_fails_every_rank_and_is_kept() {
    check_job_ends(ErrorKind::Host, "the disk\\0 is gone", |_, engine| {
        let lost = || io::Error::new(io::ErrorKind::NotFound, "the disk\0 is gone");
        let mut broken = stage(|_: &mut Forward| Err(lost().into()), backward);
        let error = engine.train(None, 2, &mut broken).unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Host, Some(1)));
        let cause: &io::Error = error.stage_error().unwrap().downcast_ref().unwrap();
        assert_eq!(cause.kind(), io::ErrorKind::NotFound);
    });
}

#[test]
fn an_item_that_lacks_its_loss_fails_every_rank() {
    check_job_ends(ErrorKind::Host, "reported no loss", |_, engine| {
        let error = engine
            .train(None, 2, &mut stage(|_: &mut Forward| Ok(()), backward))
            .unwrap_err();
        let descriptions = error.message().matches("the forward of layer 1");
        assert_eq!(descriptions.count(), 1, "{error}");
    });
}

#[test]
fn dropping_an_item_fails_every_rank() {
    check_job_ends(
        ErrorKind::Host,
        "dropped without being finished",
        |_, engine| {
            drop(engine.begin_training(None, 2).unwrap().next_work());
        },
    );
}

#[test]
fn dropping_a_run_cancels_the_job() {
    check_job_ends(ErrorKind::Cancelled, "cancelled", |_, engine| {
        drop(engine.begin_training(None, 2));
    });
}

#[test]
fn aborting_the_world_fails_every_rank() {
    check_job_ends(ErrorKind::Host, "enough", |world, _| {
        world.abort("enough").unwrap()
    });
}

#[test]
fn another_thread_can_cancel_a_wait_even_after_the_engine_is_gone() -> Result<()> {
    let (mut engine, empty) = (lone_engine(&[])?, Queue::new(1)?);
    let canceller = engine.canceller();
    let run = engine.begin_training(&empty, 1)?;
    thread::scope(|scope| {
        scope.spawn(|| canceller.cancel().unwrap());
        assert_fails(
            run.complete(&mut plain_stage()),
            ErrorKind::Cancelled,
            "cancelled",
        );
    });
    drop(engine);
    canceller.cancel()
}

#[test]
fn a_push_to_a_full_queue_gives_the_cause_of_a_failure() -> Result<()> {
    let (mut engine, queue) = (lone_engine(&[])?, queue(1)?);
    let mut broken = stage(|_: &mut Forward| Err("no more coal".into()), backward);
    assert_fails(
        engine.train(&queue, 1, &mut broken),
        ErrorKind::Host,
        "coal",
    );
    let mut batch = Batch::new()?;
    let pushed = (0..2).try_for_each(|_| queue.push(&mut batch));
    assert_fails(pushed, ErrorKind::Cancelled, "no more coal");
    Ok(())
}

#[test]
fn a_host_optimizer_needs_an_update_method() -> Result<()> {
    let trained =
        lone_engine(&[("optimizer.type", "host")])?.train(&queue(1)?, 1, &mut plain_stage());
    assert_fails(trained, ErrorKind::Host, "Stage::update");
    Ok(())
}

#[test]
fn ranks_that_disagree_can_try_again() -> Result<()> {
    let config = config(&[])?;
    let losses = on_ranks(&config, 2, |world| -> Result<_> {
        let (mut engine, queue) = (engine(&world, &config)?, queue(2)?);
        let trained = engine.train(&queue, 1 + world.rank(), &mut plain_stage());
        assert_fails(trained, ErrorKind::Mismatch, "limit");
        Ok(engine.train(&queue, 2, &mut plain_stage())?.loss())
    });
    assert_eq!(
        losses.into_iter().collect::<Result<Vec<_>>>()?,
        [Some(LOSS); 2]
    );
    Ok(())
}

#[test]
fn a_leaked_run_exposes_no_parameter() -> Result<()> {
    let mut engine = lone_engine(&[])?;
    mem::forget(engine.begin_training(&queue(1)?, 1)?);
    assert_fails(engine.parameter("w0"), ErrorKind::Order, "in progress");
    assert_fails(engine.parameter_mut("w0"), ErrorKind::Order, "in progress");
    Ok(())
}

#[test]
fn every_rank_hears_one_ranks_request_to_stop() {
    let config = config(&[]).unwrap();
    let reasons = on_ranks(&config, 2, |world| {
        let mut engine = engine(&world, &config).unwrap();
        if world.rank() == 1 {
            engine.canceller().request_stop(15).unwrap();
        }
        let result = engine.train(&queue(2).unwrap(), 2, &mut plain_stage());
        result.unwrap().stop_reason()
    });
    assert_eq!(reasons, [Some(15), Some(15)]);
}
