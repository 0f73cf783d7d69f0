//! The built-in layers, against what transformers and PyTorch computed in float64.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use headrace::models::{self, Dataset, Model};
use headrace::{
    Backward, Batch, Config, DType, Engine, ErrorKind, Forward, Queue, Result, RunResult, Stage,
    StageResult, Tensor, World, UNNAMED,
};

use crate::support::*;

fn reference(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../tests/reference")
        .join(path)
}

/// The number after a key in a flat JSON object.
fn field(json: &str, key: &str) -> f64 {
    let (_, rest) = json.split_once(&format!("\"{key}\":")).unwrap();
    rest.split([',', '}'])
        .next()
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

/// The F32 tensors of a safetensors file.
fn read_tensors(path: &Path) -> BTreeMap<String, Vec<f32>> {
    let contents = fs::read(path).unwrap();
    let (length, rest) = contents.split_at(8);
    let (header, data) = rest.split_at(usize::from_le_bytes(length.try_into().unwrap()));
    let entries = std::str::from_utf8(header).unwrap().split('}');
    let read = |entry: &str| {
        let offsets = entry
            .split_once("\"data_offsets\":")?
            .1
            .split(['[', ']'])
            .nth(1)?;
        let [start, end] =
            [0, 1].map(|n| offsets.split(',').nth(n).unwrap().trim().parse().unwrap());
        let values = data[start..end]
            .chunks(4)
            .map(|bytes| f32::from_le_bytes(bytes.try_into().unwrap()));
        Some((entry.split('"').nth(1)?.to_owned(), values.collect()))
    };
    entries.filter_map(read).collect()
}

fn open_data(model: &Model) -> Result<Dataset> {
    Dataset::open(
        reference("data.safetensors"),
        model.vocabulary(),
        model.positions(),
        None,
    )
}

/// All of the data, and then its end.
fn load_pass(model: &Model) -> Result<Queue> {
    let (mut data, mut batch) = (open_data(model)?, Batch::new()?);
    let queue = Queue::new(data.deal(2, 0, 1)?.remaining())?;
    while data.fill(&mut batch)? {
        queue.push(&mut batch)?;
    }
    queue.end_data()?;
    Ok(queue)
}

fn attach(model: &mut Model, world: &World, config: &Config) -> Result<Engine> {
    let mut engine = Engine::new(world, config, &model.graph()?)?;
    model.attach(&mut engine, config)?;
    Ok(engine)
}

fn train_gpt2(world: &World, config: &Config, out: &Path) -> Result<Vec<RunResult>> {
    let mut model = Model::open(reference("model"))?;
    let (mut engine, queue) = (attach(&mut model, world, config)?, load_pass(&model)?);
    let mut steps = Vec::new();
    loop {
        let result = engine.train(&queue, engine.accumulation_steps(), &mut model)?;
        if result.is_end_of_data() {
            model.save(&mut engine, out)?;
            return Ok(steps);
        }
        steps.push(result);
    }
}

fn check_against_reference(name: &str, schedule: &str) -> Result<()> {
    let mut config = Config::load(reference(name).join("ds_config.json"))?;
    config.set("headrace.schedule", schedule)?;
    let out = Folder::new(name);
    let steps = on_ranks(&config, 2, |world| train_gpt2(&world, &config, &out.0)).remove(0)?;

    let expected = fs::read_to_string(reference(name).join("metrics.jsonl")).unwrap();
    assert_eq!(steps.len(), expected.lines().count());
    for (step, line) in steps.iter().zip(expected.lines()) {
        let loss = step.loss().unwrap();
        assert_eq!(
            (step.step() as f64, step.weight()),
            (field(line, "step"), Some(field(line, "weight")))
        );
        assert!(
            (loss - field(line, "loss")).abs() <= 1e-5,
            "{loss}, not {line}"
        );
        assert!((step.gradient_norm().unwrap() / field(line, "grad_norm") - 1.0).abs() <= 1e-4);
        assert!((step.learning_rate().unwrap() / field(line, "lr") - 1.0).abs() <= 1e-12);
        assert!((step.metric("Perplexity").unwrap() / loss.exp() - 1.0).abs() <= 1e-15);
    }

    let weights = read_tensors(&out.0.join("model.safetensors"));
    let expected = read_tensors(&reference(name).join("final.safetensors"));
    assert!(!expected.is_empty() && weights.keys().eq(expected.keys()));
    for ((name, values), expected) in weights.iter().zip(expected.values()) {
        assert_eq!(values.len(), expected.len());
        assert!(
            values
                .iter()
                .zip(expected)
                .all(|(a, b)| (a - b).abs() <= 1e-4),
            "{name}"
        );
    }
    Ok(())
}

#[test]
fn gpt2_reproduces_the_reference_with_sgd() -> Result<()> {
    check_against_reference("sgd", "1f1b")
}

#[test]
fn gpt2_reproduces_the_reference_with_adamw_and_split_backwards() -> Result<()> {
    check_against_reference("adamw", "zb-h1")
}

#[test]
fn gpt2_composed_by_hand_evaluates_as_the_reference() -> Result<()> {
    let sizes = fs::read_to_string(reference("model/config.json")).unwrap();
    let [vocabulary, positions, width, heads, blocks] =
        ["vocab_size", "n_positions", "n_embd", "n_head", "n_layer"]
            .map(|key| field(&sizes, key) as usize);
    let mut model = Model::new()?;
    model.add_embedding("transformer.wte", vocabulary, width)?;
    model
        .add_positions("transformer.wpe", positions, width)?
        .add_dropout(0.5)?;
    for block in 0..blocks {
        let name = |part| format!("transformer.h.{block}.{part}");
        model.add_residual(&name("attn"), |branch| {
            branch.add_layer_norm(&name("ln_1"), width, 1e-5)?;
            branch.add_linear(&name("attn.c_attn"), width, 3 * width)?;
            branch
                .add_attention(heads, None, 0.5)?
                .add_linear(&name("attn.c_proj"), width, width)
        })?;
        model.add_residual(&name("mlp"), |branch| {
            branch.add_layer_norm(&name("ln_2"), width, 1e-5)?;
            branch.add_linear(&name("mlp.c_fc"), width, 4 * width)?;
            branch
                .add_gelu()?
                .add_linear(&name("mlp.c_proj"), 4 * width, width)
        })?;
    }
    model.add_layer_norm("transformer.ln_f", width, 1e-5)?;
    model
        .add_head("transformer.wte", vocabulary, width)?
        .add_cross_entropy()?;
    assert!(!model.has_weights());
    let weights = reference("model/model.safetensors");
    assert!(model.set_weights(&weights)?.has_weights());
    assert_eq!(
        model.parameter_elements(),
        read_tensors(&weights).values().map(Vec::len).sum()
    );

    let config = config(&[])?;
    let mut engine = attach(&mut model, &World::local(&config, 1)?[0], &config)?;
    let result = engine.evaluate(&load_pass(&model)?, 100, &mut model)?;
    let expected = fs::read_to_string(reference("eval.json")).unwrap();
    assert_eq!(result.weight(), Some(field(&expected, "weight")));
    assert!((result.loss().unwrap() - field(&expected, "loss")).abs() <= 1e-5);
    Ok(())
}

#[test]
fn a_data_set_is_dealt_sought_and_shuffled() -> Result<()> {
    let (config, mut model) = (config(&[])?, Model::open(reference("model"))?);
    let mut data = open_data(&model)?;
    data.check()?;
    assert_eq!((data.rows(), data.predictions()), (87, 31));
    assert_eq!(data.deal(4, 1, 2)?.seek(0, 80)?.remaining(), 1);
    let too_few = Dataset::open(reference("data.safetensors"), 2, model.positions(), None)?;
    assert!(too_few
        .check()
        .unwrap_err()
        .message()
        .contains("vocabulary"));

    let mut engine = attach(&mut model, &World::local(&config, 1)?[0], &config)?;
    let mut first_loss = |seed| -> Result<_> {
        let (queue, mut batch) = (Queue::new(1)?, Batch::new()?);
        data.shuffle(seed)?.seek(0, 0)?.fill(&mut batch)?;
        queue.push(&mut batch)?;
        Ok(engine.evaluate(&queue, 1, &mut model)?.loss())
    };
    assert_eq!(first_loss(1)?, first_loss(1)?);
    assert_ne!(first_loss(1)?, first_loss(2)?);
    Ok(())
}

fn regression() -> Result<Model> {
    let mut model = Model::new()?;
    model
        .set_initial_deviation(1e-9)?
        .add_linear("line", 2, 1)?
        .add_mean_squared_error()?;
    Ok(model)
}

fn regression_data() -> Result<Queue> {
    let (queue, mut batch) = (Queue::new(1)?, Batch::new()?);
    batch.set(UNNAMED, Tensor::new(&[1.0_f32, 2.0], &[1, 2])?)?;
    queue.push(batch.set("targets", Tensor::new(&[3.0_f32], &[1, 1])?)?)?;
    Ok(queue)
}

#[test]
fn a_measured_model_trains_and_gives_notice() -> Result<()> {
    let (config, mut model) = (config(&[("bf16.enabled", "true")])?, regression()?);
    let graph = model.measured_graph(&config, 1, 1)?;
    let mut engine = Engine::new(&World::local(&config, 1)?[0], &config, &graph)?;
    assert!(engine.expected_step_time().is_some());
    model.attach(&mut engine, &config)?;
    let kernels = models::describe_kernels()?;
    assert!(kernels.starts_with("fp32 with "));
    // Only a CPU without bf16 products gives the notice.
    assert_eq!(
        model.notices().concat().contains("bf16"),
        !kernels.contains("bf16")
    );
    assert_eq!(
        engine.train(&regression_data()?, 1, &mut model)?.loss(),
        Some(9.0)
    );
    assert_eq!(
        engine.parameter("line.weight")?.as_slice::<f32>()?,
        [3.0, 6.0]
    );
    Ok(())
}

/// A model, and a stash of the stage's own.
struct Stashing(Model);

impl Stage for Stashing {
    fn forward(&mut self, work: &mut Forward) -> StageResult {
        self.0.forward(work)?;
        assert!(!work.has_stash(UNNAMED));
        let built_in = "headrace.stash";
        assert!(!work.has_stash(built_in));
        assert_fails(work.stash(built_in), ErrorKind::Argument, "built-in");
        let allocated = work.allocate_stash("headrace.weight", DType::U8, &[1]);
        assert_fails(allocated, ErrorKind::Argument, "built-in");
        work.allocate_stash(UNNAMED, DType::U8, &[1])?
            .into_bytes()?[0] = 7;
        Ok(())
    }

    fn backward(&mut self, work: &mut Backward) -> StageResult {
        self.0.backward(work)?;
        assert_eq!(work.stash(UNNAMED)?.as_bytes()?, [7]);
        Ok(())
    }
}

#[test]
fn a_stage_and_its_model_do_not_see_each_others_stashes() -> Result<()> {
    let (config, mut model) = (config(&[])?, regression()?);
    let mut engine = attach(&mut model, &World::local(&config, 1)?[0], &config)?;
    engine.train(&regression_data()?, 1, &mut Stashing(model))?;
    assert_eq!(
        engine.parameter("line.weight")?.as_slice::<f32>()?,
        [3.0, 6.0]
    );
    Ok(())
}

#[test]
fn a_model_refuses_the_backward_of_a_forward_that_was_not_its_own() -> Result<()> {
    let (config, mut model) = (config(&[])?, regression()?);
    let mut engine = attach(&mut model, &World::local(&config, 1)?[0], &config)?;
    // Having computed an earlier forward in the same slot does not count.
    engine.train(&regression_data()?, 1, &mut model)?;
    let mut mixed = stage(
        |work: &mut Forward| Ok(work.report_loss(1.0, 1.0)?),
        |work: &mut Backward| model.backward(work),
    );
    let trained = engine.train(&regression_data()?, 1, &mut mixed);
    assert_fails(
        trained,
        ErrorKind::Host,
        "did not compute the forward of layer 0",
    );
    Ok(())
}

#[test]
fn an_item_that_a_model_left_half_done_can_be_neither_read_nor_finished() -> Result<()> {
    let (config, mut model) = (config(&[])?, regression()?);
    let mut engine = attach(&mut model, &World::local(&config, 1)?[0], &config)?;
    let (queue, mut batch) = (Queue::new(1)?, Batch::new()?);
    batch.set(UNNAMED, Tensor::new(&[1.0_f32, 2.0], &[1, 2])?)?;
    queue.push(batch.set("targets", Tensor::new(&[3.0_f32; 2], &[1, 2])?)?)?;
    let mut heedless = stage(
        |work: &mut Forward| {
            assert!(model.forward(work).is_err());
            assert_fails(work.output(UNNAMED), ErrorKind::Order, "has failed");
            Ok(work.report_loss(1.0, 1.0)?)
        },
        |_: &mut Backward| Ok(()),
    );
    let trained = engine.train(&queue, 1, &mut heedless);
    assert_fails(
        trained,
        ErrorKind::Host,
        "but the predictions are f32[1, 1]",
    );
    Ok(())
}

#[test]
fn a_data_set_is_read_as_stated_and_known_by_its_bytes() -> Result<()> {
    let folder = Folder::new("stated");
    let path = folder.0.join("tokens");
    let bytes: Vec<u8> = (1..10).flat_map(u32::to_le_bytes).collect();
    fs::write(&path, bytes).unwrap();
    let data = Dataset::open_as(&path, "uint32", 256, 4, Some(2))?;
    assert_eq!(data.description(), "a stream of uint32 tokens");
    assert_eq!((data.rows(), data.predictions()), (4, 2));
    // By libxxhash's XXH3_64bits.
    assert_eq!(data.fingerprint()?, 11_301_156_274_475_278_522);
    let misspelt = Dataset::open_as(&path, "uint33", 256, 4, None);
    assert_fails(misspelt, ErrorKind::Argument, "uint33");
    Ok(())
}

#[test]
fn a_model_is_known_by_its_architecture_and_weights() -> Result<()> {
    let config = fs::read_to_string(reference("model/config.json")).unwrap();
    let config = config.replace("\"n_head\": 4", "\"n_head\": 2");
    let model = Model::open_with_config(reference("model"), &config)?;
    assert_eq!(field(model.architecture().unwrap(), "n_head"), 2.0);
    // By a separate program in NumPy.
    assert_eq!(model.fingerprint()?, 7_945_091_352_428_126_610);
    let composed = regression()?;
    assert_eq!(
        (composed.architecture(), composed.fingerprint()?),
        (None, 0)
    );
    Ok(())
}

#[test]
fn only_rank_0_names_the_model_and_the_data() -> Result<()> {
    let config = config(&[])?;
    let ranks = on_ranks(&config, 2, |world| {
        let folder = [reference("model"), "nowhere".into()][world.rank()].clone();
        let mut model = Model::open_shared(&world, &folder, None)?;
        let adapter = model.load_shared_adapter(&world, &folder);
        assert!(adapter.unwrap_err().message().contains("adapter_config"));
        let mut own = Dataset::open(
            reference("data.safetensors"),
            model.vocabulary(),
            model.positions(),
            None,
        )?;
        if world.rank() == 0 {
            own.share(&world)?;
        } else {
            assert_eq!(Dataset::open_shared(&world)?.read_row(1)?, own.read_row(1)?);
        }
        let mut engine = Engine::new(&world, &config, &model.graph()?)?;
        model.defer_weights()?.attach(&mut engine, &config)?;
        model.load_weights(&mut engine, &config)?;
        let name = "transformer.ln_f.weight";
        if world.rank() == 1 {
            let stored = read_tensors(&reference("model/model.safetensors"));
            assert_eq!(engine.parameter(name)?.as_slice::<f32>()?, stored[name]);
        }
        world.barrier()
    });
    ranks.into_iter().collect()
}
