use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::ffi::{borrow_text, c_path, c_text, count, signed, Handle, TensorName};
use crate::kind::OfLayer;
use crate::view::Layout;
use crate::work::BUILT_IN_PREFIX;
use crate::{
    sys, Backward, Config, DType, Engine, Error, ErrorKind, Forward, Graph, Item, Part, Result,
    Stage, StageResult, World,
};

const FORWARD: &str = "forward";
const INPUT_HALF: &str = "input half";

/// A Hugging Face language model, or one composed of the built-in operations.
///
/// A micro-batch holds an unnamed input and "targets". With an embedding first, the input is
/// integer token ids `[rows, T]`; otherwise it is F32 `[..., width]`.
#[derive(Debug)]
pub struct Model {
    pub(super) handle: Handle<sys::headrace_model>,
    /// Unlike the handle's address, it is never used again.
    identity: u64,
}

impl Model {
    /// # Safety
    ///
    /// Nothing else owns `model`.
    unsafe fn adopt(model: *mut sys::headrace_model) -> Self {
        static MODELS_MADE: AtomicU64 = AtomicU64::new(0);
        Self {
            // SAFETY: The caller's promise.
            handle: unsafe { Handle::new(model, sys::headrace_model_free) },
            identity: MODELS_MADE.fetch_add(1, Ordering::Relaxed),
        }
    }

    /// An empty model, to which to append operations.
    pub fn new() -> Result<Self> {
        // SAFETY: A new handle.
        unsafe { Ok(Self::adopt(fetch!(headrace_model_new())?)) }
    }

    /// Opens a Hugging Face folder of the type gpt2, llama, mistral, qwen2 or qwen3. If it holds no
    /// weights, they start from `headrace.seed`.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = c_path(folder.as_ref())?;
        // SAFETY: A new handle.
        unsafe { Ok(Self::adopt(fetch!(headrace_model_open(folder.as_ptr()))?)) }
    }

    /// Like [`open`](Self::open), with the text `config` in place of the folder's `config.json`.
    pub fn open_with_config(folder: impl AsRef<Path>, config: &str) -> Result<Self> {
        let (folder, config) = (c_path(folder.as_ref())?, c_text(config)?);
        // SAFETY: A new handle.
        unsafe {
            let opened = fetch!(headrace_model_open_with_config(
                folder.as_ptr(),
                config.as_ptr()
            ))?;
            Ok(Self::adopt(opened))
        }
    }

    /// Like [`open`](Self::open) or [`open_with_config`](Self::open_with_config), for a folder
    /// that only rank 0 need have. The others fetch the weights of their own layers. Collective.
    pub fn open_shared(
        world: &World,
        folder: impl AsRef<Path>,
        config: Option<&str>,
    ) -> Result<Self> {
        let (folder, config) = (c_path(folder.as_ref())?, config.map(c_text).transpose()?);
        let config = config.as_ref().map_or(ptr::null(), |text| text.as_ptr());
        // SAFETY: A live handle, and a new one. The library refuses calls on a world that overlap.
        unsafe {
            let opened = fetch!(headrace_model_open_shared(
                world.0.shared(),
                folder.as_ptr(),
                config
            ))?;
            Ok(Self::adopt(opened))
        }
    }

    /// The tokens that the embedding knows, or 0 without one.
    pub fn vocabulary(&self) -> usize {
        // SAFETY: A live handle.
        count(unsafe { sys::headrace_model_vocabulary(self.handle.get()) })
    }

    /// The longest row, or 0 without such a limit.
    pub fn positions(&self) -> usize {
        // SAFETY: A live handle.
        count(unsafe { sys::headrace_model_positions(self.handle.get()) })
    }

    /// The elements of all parameters, counting tied weights once.
    pub fn parameter_elements(&self) -> usize {
        // SAFETY: A live handle.
        count(unsafe { sys::headrace_model_parameter_elements(self.handle.get()) })
    }

    /// The elements of the parameters that are no base weights.
    pub fn trainable_elements(&self) -> usize {
        // SAFETY: A live handle.
        count(unsafe { sys::headrace_model_trainable_elements(self.handle.get()) })
    }

    /// Whether the weights come from a file rather than from `headrace.seed`.
    pub fn has_weights(&self) -> bool {
        // SAFETY: A live handle.
        unsafe { sys::headrace_model_has_weights(self.handle.get()) != 0 }
    }

    /// For a model that was opened, a JSON object of the keys of `config.json` that decide what it
    /// computes. Two configs that mean the same give the same text.
    pub fn architecture(&self) -> Option<&str> {
        // SAFETY: The text belongs to the handle.
        unsafe {
            let text = sys::headrace_model_architecture(self.handle.get());
            (!text.is_null()).then(|| borrow_text(text))
        }
    }

    /// Reads the weights' files, and gives a hash of their values that is the same in every
    /// version. It is 0 without files.
    pub fn fingerprint(&self) -> Result<u64> {
        // SAFETY: A live handle.
        unsafe { fetch!(headrace_model_fingerprint(self.handle.get())) }
    }

    /// Describes a finished model, for [`Engine::new`].
    pub fn graph(&self) -> Result<Graph> {
        // SAFETY: A live handle, and a new one.
        unsafe {
            let graph = fetch!(headrace_model_graph(self.handle.get()))?;
            Ok(Graph(Handle::new(graph, sys::headrace_graph_free)))
        }
    }

    /// Like [`graph`](Self::graph), with the costs that the layers are measured to have on this
    /// machine, for `rows` rows of `positions` tokens. A model without sequences has 1 position.
    pub fn measured_graph(&self, config: &Config, rows: usize, positions: usize) -> Result<Graph> {
        let (rows, positions, mut graph) = (signed(rows)?, signed(positions)?, self.graph()?);
        let (model, config) = (self.handle.get(), config.0.get());
        // SAFETY: Live handles.
        unsafe {
            call!(headrace_model_measure(
                model,
                config,
                rows,
                positions,
                graph.0.get_mut()
            ))?
        };
        Ok(graph)
    }

    /// Puts in `graph`, which is this model's, the memory that its layers need for a job's largest
    /// micro-batch, in which packed samples are one row. The engine then plans to fit.
    pub fn estimate_memory(
        &self,
        config: &Config,
        rows: usize,
        positions: usize,
        graph: &mut Graph,
    ) -> Result<()> {
        let (rows, positions) = (signed(rows)?, signed(positions)?);
        // SAFETY: Live handles.
        unsafe {
            call!(headrace_model_estimate_memory(
                self.handle.get(),
                config.0.get(),
                rows,
                positions,
                graph.0.get_mut()
            ))
        }
    }

    /// Makes [`measured_graph`](Self::measured_graph) time nothing, and take matrix products to run
    /// at this many floating-point operations a second. With 0, as at first, it times the layers.
    pub fn set_speed(&mut self, speed: f64) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe { call!(headrace_model_set_speed(self.handle.get_mut(), speed))? };
        Ok(self)
    }

    /// Tells [`measured_graph`](Self::measured_graph) what share of the tokens have a label, which
    /// is 1 at first.
    pub fn set_labelled_share(&mut self, share: f64) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_set_labelled_share(
                self.handle.get_mut(),
                share
            ))?
        };
        Ok(self)
    }

    /// Readies the model to compute, once, given the engine made from its graph and that engine's
    /// config. It reads or initialises the parameters of this rank's layers.
    pub fn attach(&mut self, engine: &mut Engine, config: &Config) -> Result<()> {
        engine.check_between_runs()?;
        let (model, engine) = (self.handle.get_mut(), engine.handle.get_mut());
        // SAFETY: Live handles, of which it keeps none. Nothing else is using the parameters.
        unsafe { call!(headrace_model_attach(model, engine, config.0.get())) }
    }

    /// For a job that may resume: [`attach`](Self::attach) is to fill only the weights that no
    /// checkpoint holds.
    pub fn defer_weights(&mut self) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe { call!(headrace_model_defer_weights(self.handle.get_mut()))? };
        Ok(self)
    }

    /// Fills the rest, if no checkpoint has been loaded after all. Collective.
    pub fn load_weights(&mut self, engine: &mut Engine, config: &Config) -> Result<()> {
        engine.check_between_runs()?;
        let (model, engine) = (self.handle.get_mut(), engine.handle.get_mut());
        // SAFETY: Live handles, of which it keeps none. Nothing else is using the parameters.
        unsafe { call!(headrace_model_load_weights(model, engine, config.0.get())) }
    }

    /// Once attached, lines to show the user once: what the config asks that the layers do not do.
    pub fn notices(&self) -> Vec<&str> {
        let model = self.handle.get();
        // SAFETY: The text belongs to the handle.
        unsafe {
            (0..sys::headrace_model_notice_count(model))
                .map(|index| borrow_text(sys::headrace_model_notice(model, index)))
                .collect()
        }
    }

    /// Rank 0 writes the engine's parameters to `model.safetensors` in `folder`, and for a model
    /// that was opened, its `config.json` and its tokenizer and generation files. An adapter is
    /// merged into them. Weights that are not finite are refused. Collective, between runs.
    pub fn save(&self, engine: &mut Engine, folder: impl AsRef<Path>) -> Result<()> {
        let (engine, folder) = (engine.handle.get_mut(), c_path(folder.as_ref())?);
        // SAFETY: Live handles.
        unsafe {
            call!(headrace_model_save(
                self.handle.get(),
                engine,
                folder.as_ptr()
            ))
        }
    }

    /// Chooses how [`save`](Self::save) writes. By default each parameter keeps the dtype of its
    /// file, and a model of more than 5 GB is cut into shards.
    pub fn set_save_format(
        &mut self,
        dtype: Option<DType>,
        shard_bytes: Option<usize>,
    ) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_model_set_save_format(
                self.handle.get_mut(),
                dtype.map_or(0, |dtype| dtype.0),
                signed(shard_bytes.unwrap_or(0))?
            ))?
        };
        Ok(self)
    }

    /// The name of an empty stash, which says that this model computed that part of a layer.
    fn signature(&self, part: &str) -> Result<TensorName> {
        let identity = self.identity;
        TensorName::new(&format!("{BUILT_IN_PREFIX}{part} by model {identity}"))
    }

    fn sign(&self, item: &Item<'_, impl OfLayer>, part: &str) -> Result<()> {
        item.allocate_raw_stash(&self.signature(part)?, Layout::new(DType::U8, &[0])?)?;
        Ok(())
    }

    /// # Safety
    ///
    /// If the item is a backward, this model has computed all that came before it in its layer.
    unsafe fn compute<Kind>(&mut self, item: &mut Item<'_, Kind>) -> Result<()> {
        // SAFETY: Live handles, the caller's promise, and the exclusive borrow has ended all loans.
        let computed = unsafe {
            call!(headrace_model_compute(
                self.handle.get_mut().cast(),
                item.work
            ))
        };
        if let Err(error) = &computed {
            item.abandoned_for = Some(error.message().to_owned());
        }
        computed
    }
}

/// A stage of your own can pass its items on to these, to add a metric or an optimizer. An item on
/// which they fail cannot be finished.
impl Stage for Model {
    fn forward(&mut self, work: &mut Forward<'_>) -> StageResult {
        // SAFETY: It is no backward.
        unsafe { self.compute(work)? };
        if work.keeps_state() {
            self.sign(work, FORWARD)?;
        }
        Ok(())
    }

    fn backward(&mut self, work: &mut Backward<'_>) -> StageResult {
        // The library takes the stashes that it finds for its own, whatever their size.
        let before = match work.part() {
            Part::Weight => INPUT_HALF,
            Part::Whole | Part::Input => FORWARD,
        };
        if !work.has_raw_stash(&self.signature(before)?) {
            let message = format!(
                "this model did not compute the {before} of layer {}",
                work.layer()
            );
            return Err(Error::new(ErrorKind::Order, message).into());
        }
        // SAFETY: That was just checked.
        unsafe { self.compute(work)? };
        if work.part() == Part::Input {
            self.sign(work, INPUT_HALF)?;
        }
        Ok(())
    }
}
