//! Configs, worlds and the library.

use std::process::Command;
use std::{fs, thread};

use headrace::{
    library, plan, Batch, Canceller, Checkpoint, Config, Engine, Error, ErrorKind, Graph, Lobby,
    OwnedTensor, Queue, Result, Run, RunResult, Tensor, TensorMut, World,
};

use crate::support::*;

#[test]
fn a_config_is_read_changed_and_resolved() -> Result<()> {
    let folder = Folder::new("config");
    let path = folder.0.join("ds_config.json");
    fs::write(
        &path,
        r#"{"train_batch_size": 16, "bf16": {"enabled": true}, "dump_state": true}"#,
    )
    .unwrap();
    let mut config = Config::load(&path)?;
    config
        .set_default("train_batch_size", 99)?
        .set_default("gradient_accumulation_steps", 4)?;
    config
        .set("optimizer.type", "AdamW")?
        .set("optimizer.params.lr", 3e-4)?;
    assert_eq!(
        (
            config.text("optimizer.type")?,
            config.real("optimizer.params.lr")?
        ),
        ("AdamW", 3e-4)
    );
    assert!(config.boolean("bf16.enabled")? && config.has("bf16.enabled"));
    assert!(!config.remove("bf16")?.has("bf16.enabled"));
    assert!(config.notices().concat().contains("dump_state"));
    assert_eq!(
        config
            .resolve(2)?
            .integer("train_micro_batch_size_per_gpu")?,
        4
    );
    assert_eq!(
        "{pipeline: {stages: 3}}"
            .parse::<Config>()?
            .integer("pipeline.stages")?,
        3
    );
    Ok(())
}

#[test]
fn a_config_is_written_as_json() -> Result<()> {
    let config: Config = r#"{"optimizer": {"params": {"lr": 0.5}}}"#.parse()?;
    assert_eq!(config.to_json()?, r#"{"optimizer.params.lr": 0.5}"#);
    Ok(())
}

#[test]
fn bad_arguments_are_errors_that_name_them() -> Result<()> {
    let mut config = Config::new()?;
    assert_fails(
        config.set("optimizer.tpye", "SGD"),
        ErrorKind::Config,
        "optimizer.type",
    );
    assert_fails(config.set("a\0b", 1), ErrorKind::Argument, "zero byte");
    assert_fails(
        config.resolve(1 << 40),
        ErrorKind::Argument,
        "1099511627776 is too large",
    );
    assert_fails(Queue::new(0), ErrorKind::Argument, "at least 1");
    assert_eq!(Queue::new(0).unwrap_err().rank(), None);
    Ok(())
}

#[test]
fn ranks_meet_in_a_lobby() -> Result<()> {
    let (config, lobby) = (config(&[])?, Lobby::new(None)?);
    let address = lobby.address().to_owned();
    let train = |world: World| -> Result<_> {
        let loss = engine(&world, &config)?
            .train(&queue(1)?, 1, &mut plain_stage())?
            .loss();
        world.barrier()?;
        Ok((world.rank(), world.size(), loss))
    };
    thread::scope(|scope| {
        let guest = scope.spawn(|| train(World::join_at(&config, 1, 2, &address)?));
        assert_eq!(train(lobby.join(&config, 2)?)?, (0, 2, Some(LOSS)));
        assert_eq!(guest.join().unwrap()?, (1, 2, Some(LOSS)));
        Ok(())
    })
}

#[test]
fn the_library_describes_itself() -> Result<()> {
    assert_eq!(library::version(), env!("CARGO_PKG_VERSION"));
    let printed = Command::new("headrace")
        .arg("info")
        .output()
        .unwrap()
        .stdout;
    let described = library::describe_backend("ucx")?;
    assert!(!described.is_empty() && String::from_utf8_lossy(&printed).contains(&described));
    assert_fails(
        library::describe_backend("abacus"),
        ErrorKind::Unavailable,
        "abacus",
    );
    Ok(())
}

/// This need only compile.
const _: fn() = || {
    fn is_send_and_sync<T: Send + Sync>() {}
    is_send_and_sync::<(
        Batch,
        Canceller,
        Checkpoint,
        Config,
        Engine,
        Error,
        Graph,
        Lobby,
    )>();
    is_send_and_sync::<(OwnedTensor, Queue, Run, RunResult, Tensor, TensorMut, World)>();
    is_send_and_sync::<(plan::Plan, plan::Planner)>();
};
