//! A model that is small enough to work out by hand, and ways to run it.
//!
//! Each of two layers multiplies by a vector, and the loss is the sum of the result. With
//! x = [1, 2], w0 = [3, 4] and w1 = [5, 6], the loss is 63, and the gradients are [5, 12] and [3,
//! 8].

use std::path::PathBuf;
use std::{env, fs, process, thread};

use headrace::{
    Backward, Batch, Config, DType, Engine, ErrorKind, Forward, Graph, Output, Part, Queue, Result,
    Stage, StageResult, Tensor, TensorMut, World, UNNAMED,
};

pub const NAMES: [&str; 2] = ["w0", "w1"];
pub const INITIAL_WEIGHTS: [[f32; 2]; 2] = [[3.0, 4.0], [5.0, 6.0]];
pub const LOSS: f64 = 63.0;
/// After one step of SGD at a rate of 0.5.
pub const STEPPED_WEIGHTS: [[f32; 2]; 2] = [[0.5, -2.0], [3.5, 2.0]];

pub fn config(settings: &[(&str, &str)]) -> Result<Config> {
    let mut config = Config::new()?;
    config
        .set("optimizer.type", "SGD")?
        .set("optimizer.params.lr", 0.5)?;
    config
        .set("headrace.wait_limit_seconds", 200)?
        .set("headrace.print_log", false)?;
    for (key, value) in settings {
        config.set(key, value)?;
    }
    Ok(config)
}

pub fn graph() -> Result<Graph> {
    let mut graph = Graph::new()?;
    for name in NAMES {
        graph
            .add_layer(name, 1.0)?
            .parameter(name, DType::F32, &[2])?
            .split_backward()?;
    }
    Ok(graph)
}

pub fn engine(world: &World, config: &Config) -> Result<Engine> {
    let mut engine = Engine::new(world, config, &graph()?)?;
    for (layer, weight) in INITIAL_WEIGHTS.iter().enumerate() {
        if engine.owns_layer(layer) {
            engine
                .parameter_mut(NAMES[layer])?
                .into_slice()?
                .copy_from_slice(weight);
        }
    }
    Ok(engine)
}

pub fn lone_engine(settings: &[(&str, &str)]) -> Result<Engine> {
    let config = config(settings)?;
    engine(&World::local(&config, 1)?[0], &config)
}

/// Runs `rank` on a thread for each rank of a world.
pub fn on_ranks<T: Send>(config: &Config, size: usize, rank: impl Fn(World) -> T + Sync) -> Vec<T> {
    let worlds = World::local(config, size).unwrap();
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for world in worlds {
            threads.push(scope.spawn(|| rank(world)));
        }
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

pub fn queue(micro_batches: usize) -> Result<Queue> {
    let (queue, mut batch) = (Queue::new(micro_batches)?, Batch::new()?);
    for _ in 0..micro_batches {
        batch.set(UNNAMED, Tensor::new(&[1.0_f32, 2.0], &[2])?)?;
        queue.push(batch.set_samples(3)?.set_tokens(7)?)?;
    }
    Ok(queue)
}

/// Both weights on rank 0, and zeros elsewhere.
pub fn weights(engine: &mut Engine) -> Result<[[f32; 2]; 2]> {
    let mut weights = [[0.0; 2]; 2];
    for (name, weight) in NAMES.iter().zip(&mut weights) {
        engine.fetch_parameter(name, 0, Some(TensorMut::new(weight, &[2])?))?;
    }
    Ok(weights)
}

pub fn product(left: Tensor, right: Tensor) -> Result<Vec<f32>> {
    let (left, right): (&[f32], &[f32]) = (left.as_slice()?, right.as_slice()?);
    Ok(left
        .iter()
        .zip(right)
        .map(|(left, right)| left * right)
        .collect())
}

pub fn layer_output(work: &Forward) -> Result<Vec<f32>> {
    product(work.input(UNNAMED)?, work.parameter(NAMES[work.layer()])?)
}

pub fn forward(work: &mut Forward) -> StageResult {
    let y = layer_output(work)?;
    work.set_output(UNNAMED, Tensor::new(&y, &[2])?, Output::Differentiable)?;
    if work.layer() == 1 && work.wants_loss() {
        work.report_loss(f64::from(y[0] + y[1]), 1.0)?;
    }
    Ok(())
}

/// The gradients of the layer's input and of its weight.
pub fn layer_gradients(work: &Backward) -> Result<(Vec<f32>, Vec<f32>)> {
    let seed = [work.loss_factor() as f32; 2];
    let dy = match work.layer() {
        0 => {
            assert!(work.has_output_gradient(UNNAMED));
            work.output_gradient(UNNAMED)?
        }
        _ => Tensor::new(&seed, &[2])?,
    };
    Ok((
        product(dy, work.parameter(NAMES[work.layer()])?)?,
        product(dy, work.input(UNNAMED)?)?,
    ))
}

pub fn backward(work: &mut Backward) -> StageResult {
    let (dx, dw) = layer_gradients(work)?;
    if work.part() != Part::Weight && work.input_is_differentiable(UNNAMED) {
        work.set_input_gradient(UNNAMED, Tensor::new(&dx, &[2])?)?;
    }
    if work.part() != Part::Input && !work.parameter_is_frozen(NAMES[work.layer()]) {
        work.add_parameter_gradient(NAMES[work.layer()], Tensor::new(&dw, &[2])?)?;
    }
    Ok(())
}

struct Closures<F, B>(F, B);

impl<F, B> Stage for Closures<F, B>
where
    F: FnMut(&mut Forward) -> StageResult,
    B: FnMut(&mut Backward) -> StageResult,
{
    fn forward(&mut self, work: &mut Forward) -> StageResult {
        self.0(work)
    }

    fn backward(&mut self, work: &mut Backward) -> StageResult {
        self.1(work)
    }
}

pub fn stage(
    forward: impl FnMut(&mut Forward) -> StageResult,
    backward: impl FnMut(&mut Backward) -> StageResult,
) -> impl Stage {
    Closures(forward, backward)
}

pub fn plain_stage() -> impl Stage {
    stage(forward, backward)
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.message().contains(words), "{error}");
}

/// A folder that goes when this is dropped.
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn new(name: &str) -> Self {
        let path = env::temp_dir().join(format!("headrace-{name}-{}", process::id()));
        fs::create_dir(&path).unwrap();
        Self(path)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
