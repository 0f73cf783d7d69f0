use std::process::{self, Command};
use std::{env, mem};

use headrace::{Engine, ErrorKind, Forward, OwnedTensor, Restore, Result, World};

use crate::support::*;

fn add_tally(engine: &mut Engine) -> Result<()> {
    engine.add_buffer("tally", OwnedTensor::new(vec![0_i64], &[1])?)
}

#[test]
fn a_checkpoint_of_two_stages_loads_on_one() -> Result<()> {
    let folder = Folder::new("checkpoints");
    let config = config(&[("headrace.seed", "9")])?;
    let counting = |work: &mut Forward| {
        let mut tally = work.buffer_mut("tally")?;
        assert_fails(work.buffer_mut("tally"), ErrorKind::Busy, "tally");
        tally.as_mut_slice::<i64>()?[0] += 1;
        forward(work)
    };
    let saves = on_ranks(&config, 2, |world| {
        let mut engine = engine(&world, &config)?;
        add_tally(&mut engine)?;
        engine.buffer_mut("tally")?.into_slice()?[0] = 10_i64;
        engine.train(&queue(3)?, 3, &mut stage(counting, backward))?;
        engine.save(&folder.0, b"epoch\x001")?;
        engine.await_save()
    });
    saves.into_iter().collect::<Result<()>>()?;

    for (restore, steps) in [(Restore::Everything, 1), (Restore::WeightsOnly, 0)] {
        let mut engine = lone_engine(&[])?;
        add_tally(&mut engine)?;
        let checkpoint = engine.load(&folder.0, restore)?;
        assert_eq!(weights(&mut engine)?, STEPPED_WEIGHTS);
        assert_eq!(engine.buffer("tally")?.as_slice::<i64>()?, [13]);
        assert_eq!(engine.counter("steps")?, steps);
        drop(engine);
        assert_eq!(
            (checkpoint.blob(), checkpoint.seed()),
            (&b"epoch\x001"[..], 9)
        );
        assert_eq!(checkpoint.path().parent(), Some(&*folder.0));
        assert!(checkpoint.warnings().is_empty());
    }
    Ok(())
}

#[test]
fn a_checkpoint_with_another_attribute_is_refused() -> Result<()> {
    let (folder, config) = (Folder::new("attributes"), config(&[])?);
    let with_heads = |heads: usize| {
        let world = World::local(&config, 1)?.remove(0);
        Engine::new(&world, &config, graph()?.set_attribute("heads", heads)?)
    };
    with_heads(4)?.save(&folder.0, &[])?;
    with_heads(4)?.load(&folder.0, Restore::Everything)?;
    let loaded = with_heads(2)?.load(&folder.0, Restore::Everything);
    assert_fails(loaded, ErrorKind::Mismatch, "heads");
    Ok(())
}

/// Enough that a process would end long before it was written.
const LARGE_BLOB_BYTES: usize = 16 << 20;

fn save_and_end(ending: &str) -> Result<()> {
    let mut engine = lone_engine(&[])?;
    engine.train(&queue(1)?, 1, &mut plain_stage())?;
    engine.save(".", &vec![7; LARGE_BLOB_BYTES])?;
    match ending {
        "exit" => process::exit(0),
        "panic" => panic!("broken"),
        "leak" => mem::forget(engine),
        _ => {}
    }
    Ok(())
}

#[test]
fn a_save_outlasts_its_process() -> Result<()> {
    const ENDING: &str = "HEADRACE_TEST_ENDING";
    if let Ok(ending) = env::var(ENDING) {
        return save_and_end(&ending);
    }
    for ending in ["return", "exit", "panic", "leak"] {
        let folder = Folder::new(ending);
        let child = Command::new(env::current_exe().unwrap())
            .arg("a_save_outlasts_its_process")
            .env(ENDING, ending)
            .current_dir(&folder.0)
            .output()
            .unwrap();
        assert_eq!(child.status.success(), ending != "panic", "{child:?}");
        let mut engine = lone_engine(&[])?;
        let checkpoint = engine.load(&folder.0, Restore::Everything)?;
        assert_eq!(checkpoint.blob().len(), LARGE_BLOB_BYTES);
        assert_eq!(weights(&mut engine)?, STEPPED_WEIGHTS);
    }
    Ok(())
}

#[test]
fn what_is_absent_or_repeated_is_named() -> Result<()> {
    let (folder, mut engine) = (Folder::new("empty"), lone_engine(&[])?);
    add_tally(&mut engine)?;
    assert_fails(add_tally(&mut engine), ErrorKind::Argument, "already");
    assert_fails(engine.buffer("other"), ErrorKind::Argument, "other");
    assert_fails(
        engine.load(&folder.0, Restore::Everything),
        ErrorKind::File,
        "headrace-empty",
    );
    assert!(engine
        .load_if_present(&folder.0, Restore::Everything)?
        .is_none());
    engine.save(&folder.0, &[])?;
    assert!(engine
        .load_if_present(&folder.0, Restore::Everything)?
        .unwrap()
        .blob()
        .is_empty());
    Ok(())
}
