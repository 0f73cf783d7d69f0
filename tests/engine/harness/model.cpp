#include "engine/harness/model.hpp"

#include <cmath>
#include <numeric>

namespace headrace::testing {
namespace {

// The values in the dtype and shape of another tensor.
Tensor like(const Tensor& other, const Floats& values) {
  return {values, other.dtype, other.shape};
}

void pass_gradient_back(const Work& work) {
  work.set_input_gradient("", like(work.input(), work.passed_on_gradient()));
}

Tensor scaled_by_loss_factor(const Work& work, const std::string& source) {
  const Tensor given = work.input(source);
  return like(given, times(given.floats(), work.loss_factor()));
}

}  // namespace

Owned<headrace_graph> make_graph(const Model& model, std::uint32_t allowances) {
  headrace_graph* handle = nullptr;
  expect(headrace_graph_new(&handle));
  Owned<headrace_graph> graph(handle, headrace_graph_free);
  expect(headrace_graph_allow(handle, allowances));
  for (std::int32_t index = 0; index < std::ssize(model); ++index) {
    expect(headrace_graph_add_layer(handle, ("layer" + std::to_string(index)).c_str(), 1, nullptr));
    if (model[index].backward_weight) {
      expect(headrace_graph_split_backward(handle, index));
    }
    if (model[index].describe) {
      model[index].describe(handle, index);
    }
    for (const std::string& input : model[index].inputs) {
      expect(headrace_graph_add_input(handle, index, input.c_str()));
    }
    for (const std::string& output : model[index].outputs) {
      expect(headrace_graph_add_output(handle, index, output.c_str()));
    }
    for (const auto& [name, initial, flags] : model[index].parameters) {
      const DLTensor view = initial.view();
      expect(headrace_graph_add_parameter(handle, index, name.c_str(), initial.dtype, view.ndim,
                                          view.shape, flags));
    }
  }
  return graph;
}

Layer identity() {
  return {.forward = [](const Work& work) { work.pass_on(work.input()); },
          .backward = pass_gradient_back};
}

Layer multiply(const Parameter& weight) {
  Layer layer{.parameters = {weight}};
  layer.forward = [name = weight.name](const Work& work) {
    const Tensor input = work.input();
    work.pass_on(like(input, times(input.floats(), work.parameter(name).floats().at(0))));
  };
  layer.backward = [name = weight.name](const Work& work) {
    const float factor = work.parameter(name).floats().at(0);
    work.set_input_gradient("", like(work.input(), times(work.passed_on_gradient(), factor)));
  };
  layer.backward_weight = [name = weight.name](const Work& work) {
    const Floats values = work.input().floats();
    const Floats gradient = work.passed_on_gradient();
    const float sum = std::inner_product(values.begin(), values.end(), gradient.begin(), 0.0F);
    work.add_parameter_gradient(name, like(work.parameter(name), {sum}));
  };
  return layer;
}

Model chain(const Floats& weights) {
  Model model;
  for (const float weight : weights) {
    model.push_back(multiply({"w" + std::to_string(model.size()), {weight}}));
  }
  return model;
}

Layer fed_gradient(const Parameter& parameter, const std::string& source) {
  Layer layer = identity();
  layer.parameters = {parameter};
  layer.inputs = {source};
  layer.backward_weight = [name = parameter.name, source](const Work& work) {
    if (headrace_work_has_input(work, source.c_str()) != 0) {
      work.add_parameter_gradient(name, scaled_by_loss_factor(work, source));
    }
  };
  return layer;
}

Layer fed_rows(const Parameter& table, const std::string& source) {
  Layer layer = identity();
  layer.parameters = {table};
  layer.inputs = {source, source + ".indices"};
  layer.backward_weight = [name = table.name, source](const Work& work) {
    if (headrace_work_has_input(work, source.c_str()) != 0) {
      const Tensor indices = work.input(source + ".indices");
      const Tensor rows = scaled_by_loss_factor(work, source);
      const DLTensor index_view = Memory::installed().offer(indices);
      const DLTensor row_view = Memory::installed().offer(rows);
      expect(headrace_work_add_sparse_gradient(work, name.c_str(), &index_view, &row_view));
    }
  };
  return layer;
}

Batch samples(const Floats& values) { return {{"", values}}; }

Batch with_gradient(const Tensor& gradient) { return {{"", {1}}, {"g", gradient}}; }

void set_rows(Batch& batch, const std::string& source, const std::vector<std::int64_t>& indices,
              const Floats& rows, std::int64_t width) {
  batch[source] = Tensor(rows, HEADRACE_DTYPE_F32, Shape{std::ssize(indices), width});
  batch[source + ".indices"] = Tensor::of(HEADRACE_DTYPE_I64, {std::ssize(indices)}, indices);
}

Floats irregular(std::int64_t count, std::int64_t seed) {
  Floats values(count);
  for (std::int64_t index = 0; index < count; ++index) {
    values[index] = static_cast<float>(std::sin(1 + index * 7 + seed * 1009));
  }
  return values;
}

Floats times(Floats values, float factor) {
  for (float& value : values) {
    value *= factor;
  }
  return values;
}

}  // namespace headrace::testing
