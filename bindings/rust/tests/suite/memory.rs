//! Giving memory back. Only an engine on a GPU makes requests, so there are none here.

use std::time::{Duration, Instant};

use headrace::{memory, ErrorKind, Result};

use crate::support::*;

#[test]
fn released_memory_is_allocated_anew() -> Result<()> {
    let mut engine = lone_engine(&[])?;
    engine.train(&queue(2)?, 2, &mut plain_stage())?;
    let kept = engine.counter("pool_bytes")?;
    engine.release_memory()?;
    assert!(engine.counter("pool_bytes")? < kept);
    let result = engine.train(&queue(2)?, 2, &mut plain_stage())?;
    // By the stepped weights: 0.5 * 3.5 + 2 * -2 * 2.
    assert_eq!(result.loss(), Some(-6.25));
    Ok(())
}

#[test]
fn a_wait_for_a_request_times_out_and_leaves_nothing_to_answer() -> Result<()> {
    let (start, timeout) = (Instant::now(), Duration::from_millis(50));
    assert_eq!(memory::await_request_timeout(timeout)?, None);
    assert!(start.elapsed() >= timeout);
    assert_fails(memory::answer_request(), ErrorKind::Order, "no request");
    Ok(())
}
