use std::fmt::Display;
use std::time::Duration;

use crate::ffi::{borrow_text, c_text, count, signed, Handle};
use crate::view::Layout;
use crate::{sys, DType, Result};

/// A model's layers in order, their parameters and the tensors between them. Every rank describes
/// the whole model, which takes no tensor memory.
///
/// A layer's unnamed output is the next layer's unnamed input, and the first layer's comes from the
/// queue. Any other tensor has a name, one producer and any number of later consumers. An input
/// that no earlier layer produces comes from the queue.
#[derive(Debug)]
pub struct Graph(pub(crate) Handle<sys::headrace_graph>);

impl Graph {
    /// An empty graph.
    pub fn new() -> Result<Self> {
        // SAFETY: A new handle.
        unsafe {
            Ok(Self(Handle::new(
                fetch!(headrace_graph_new())?,
                sys::headrace_graph_free,
            )))
        }
    }

    /// Appends a layer. `cost` estimates its time, in any unit; stages get runs of about equal
    /// cost.
    pub fn add_layer(&mut self, name: &str, cost: f64) -> Result<Layer<'_>> {
        let name = c_text(name)?;
        // SAFETY: A live handle.
        let index = unsafe {
            fetch!(headrace_graph_add_layer(
                self.0.get_mut(),
                name.as_ptr(),
                cost
            ))?
        };
        Ok(Layer { graph: self, index })
    }

    /// A layer that was added before, to say more about it.
    pub fn layer_mut(&mut self, index: usize) -> Option<Layer<'_>> {
        (index < self.layer_count()).then_some(Layer {
            graph: self,
            index: index as i32,
        })
    }

    /// Sets a fact about the model that its parameters' shapes do not show, such as the number of
    /// attention heads. Checkpoints record it, and one that has another value for it is refused.
    pub fn set_attribute(&mut self, name: &str, value: impl Display) -> Result<&mut Self> {
        let (name, value) = (c_text(name)?, c_text(&value.to_string())?);
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_graph_set_attribute(
                self.0.get_mut(),
                name.as_ptr(),
                value.as_ptr()
            ))?
        };
        Ok(self)
    }

    /// Turns on a feature that the stage must be written for. A config that needs a feature that is
    /// not allowed is refused.
    pub fn allow(&mut self, allowance: Allowance) -> Result<&mut Self> {
        let flag = match allowance {
            Allowance::ParameterPaging => sys::HEADRACE_ALLOW_PARAMETER_PAGING,
            Allowance::UpdateInParts => sys::HEADRACE_ALLOW_UPDATE_IN_PARTS,
            Allowance::ActivationOffload => sys::HEADRACE_ALLOW_ACTIVATION_OFFLOAD,
            Allowance::Recomputation => sys::HEADRACE_ALLOW_RECOMPUTATION,
            Allowance::Moves => sys::HEADRACE_ALLOW_MOVES,
        };
        // SAFETY: A live handle, and no safe loan outlasts its item.
        unsafe { call!(headrace_graph_allow(self.0.get_mut(), flag))? };
        Ok(self)
    }

    /// Says what memory the program needs besides its layers', for the planner.
    pub fn set_program_memory(&mut self, memory: ProgramMemory) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_graph_set_program_memory(
                self.0.get_mut(),
                signed(memory.cpu)?,
                signed(memory.gpu)?,
                signed(memory.optimizer)?,
                signed(memory.loaded)?,
            ))?;
        }
        Ok(self)
    }

    /// The number of layers.
    pub fn layer_count(&self) -> usize {
        // SAFETY: A live handle.
        count(unsafe { sys::headrace_graph_layer_count(self.0.get()) })
    }

    /// A layer's name, if there is such a layer.
    pub fn layer_name(&self, index: usize) -> Option<&str> {
        if index >= self.layer_count() {
            return None;
        }
        // SAFETY: The text lasts until the graph is changed, which the borrow prevents.
        Some(unsafe { borrow_text(sys::headrace_graph_layer_name(self.0.get(), index as i32)) })
    }
}

/// A feature that a stage must be written for: see [`Graph::allow`]. Each lets the engine move what
/// an item has lent, so keep no pointer from one item to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Allowance {
    /// ZeRO 3. First values go in by [`Engine::set_parameter`](crate::Engine::set_parameter).
    ParameterPaging,
    /// Offload with an optimizer of your own, whose update then comes in
    /// [`UpdatePart`](crate::UpdatePart)s.
    UpdateInParts,
    /// `activation_checkpointing.cpu_checkpointing`, which moves inputs, outputs and stashes.
    ActivationOffload,
    /// The planner may repeat forwards to make a job fit. They must give the same bits, so take
    /// random numbers from [`random_key`](crate::Item::random_key).
    Recomputation,
    /// Layers may [move between stages](crate::Engine::rebalance), so the stage can compute any.
    Moves,
}

/// What one micro-batch was measured to take in a layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LayerCosts {
    /// The forward's time.
    pub forward: Duration,
    /// The time of the backward's input half, or of all of one that is not split.
    pub backward_input: Duration,
    /// The time of the backward's weight half.
    pub backward_weight: Duration,
    /// What the layer holds from its forward to its backward.
    pub activation_bytes: usize,
}

/// The bytes that a layer needs on the device for one micro-batch. 0 is for what is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LayerMemory {
    /// What stays from the forward to the backward, besides inputs and outputs.
    pub kept: usize,
    /// Its outputs.
    pub output: usize,
    /// What an input half adds, which stays until the weight half.
    pub weight_half: usize,
    /// The most that one of its items needs only while it runs.
    pub scratch: usize,
    /// Your own copies of its weights, in another dtype or layout, whatever the micro-batches.
    pub copies: usize,
}

/// The bytes that a rank needs besides its layers'. 0 is for what is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProgramMemory {
    /// The program, its libraries and its data, in the CPU's memory.
    pub cpu: usize,
    /// The same on a GPU.
    pub gpu: usize,
    /// What an optimizer of your own keeps for each trained element: 8 for Adam.
    pub optimizer: usize,
    /// The weights that this process has on the device already, and will bind or free.
    pub loaded: usize,
}

/// One layer of a [`Graph`], while it is being described.
#[derive(Debug)]
pub struct Layer<'graph> {
    graph: &'graph mut Graph,
    index: i32,
}

impl Layer<'_> {
    /// The layer's place in the graph, from 0.
    pub fn index(&self) -> usize {
        count(self.index)
    }

    /// Declares that the layer reads the tensor called `name`.
    pub fn input(&mut self, name: &str) -> Result<&mut Self> {
        let (graph, name) = (self.graph.0.get_mut(), c_text(name)?);
        // SAFETY: A live handle.
        unsafe { call!(headrace_graph_add_input(graph, self.index, name.as_ptr()))? };
        Ok(self)
    }

    /// Declares that the layer produces the tensor called `name`.
    pub fn output(&mut self, name: &str) -> Result<&mut Self> {
        let (graph, name) = (self.graph.0.get_mut(), c_text(name)?);
        // SAFETY: A live handle.
        unsafe { call!(headrace_graph_add_output(graph, self.index, name.as_ptr()))? };
        Ok(self)
    }

    /// Declares that the layer uses a parameter of dtype F32, F16 or BF16; a base weight may also
    /// be of integers. Names are model-wide:
    /// layers that declare the same name share one tied weight.
    pub fn parameter(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<&mut Self> {
        self.add_parameter(name, Layout::new(dtype, shape)?, 0)
    }

    /// Like [`parameter`](Self::parameter), for one that is never updated.
    pub fn frozen_parameter(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[usize],
    ) -> Result<&mut Self> {
        self.add_parameter(
            name,
            Layout::new(dtype, shape)?,
            sys::HEADRACE_PARAMETER_FROZEN,
        )
    }

    /// Like [`frozen_parameter`](Self::frozen_parameter), for part of a base model that you load on
    /// every rank before any checkpoint. A checkpoint holds only its checksum. It may be of integers.
    pub fn base_parameter(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[usize],
    ) -> Result<&mut Self> {
        let layout = Layout::new(dtype, shape)?;
        self.add_parameter(name, layout, sys::HEADRACE_PARAMETER_BASE)
    }

    /// Like [`parameter`](Self::parameter), for one whose gradient this layer gives as rows.
    pub fn sparse_parameter(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[usize],
    ) -> Result<&mut Self> {
        self.add_parameter(
            name,
            Layout::new(dtype, shape)?,
            sys::HEADRACE_PARAMETER_SPARSE,
        )
    }

    fn add_parameter(&mut self, name: &str, layout: Layout, flags: u32) -> Result<&mut Self> {
        let name = c_text(name)?;
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_graph_add_parameter(
                self.graph.0.get_mut(),
                self.index,
                name.as_ptr(),
                layout.dtype.0,
                layout.c_dimensions(),
                layout.c_shape(),
                flags,
            ))?;
        }
        Ok(self)
    }

    /// Says that the layer can also take its backward in two [`Part`](crate::Part)s, as the
    /// zero-bubble schedules ask.
    pub fn split_backward(&mut self) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_graph_split_backward(
                self.graph.0.get_mut(),
                self.index
            ))?
        };
        Ok(self)
    }

    /// Says what memory the layer needs, for the planner. Only rank 0's figures count.
    pub fn memory(&mut self, memory: LayerMemory) -> Result<&mut Self> {
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_graph_set_layer_memory(
                self.graph.0.get_mut(),
                self.index,
                signed(memory.kept)?,
                signed(memory.output)?,
                signed(memory.weight_half)?,
                signed(memory.scratch)?,
            ))?;
            call!(headrace_graph_set_layer_copy_bytes(
                self.graph.0.get_mut(),
                self.index,
                signed(memory.copies)?
            ))?;
        }
        Ok(self)
    }

    /// Replaces the layer's estimated cost. Measure every layer or none. Rank 0's costs count,
    /// unless others' show them to be faster.
    pub fn costs(&mut self, costs: LayerCosts) -> Result<&mut Self> {
        let activation_bytes = signed(costs.activation_bytes)?;
        // SAFETY: A live handle.
        unsafe {
            call!(headrace_graph_set_layer_costs(
                self.graph.0.get_mut(),
                self.index,
                costs.forward.as_secs_f64(),
                costs.backward_input.as_secs_f64(),
                costs.backward_weight.as_secs_f64(),
                activation_bytes,
            ))?;
        }
        Ok(self)
    }
}
