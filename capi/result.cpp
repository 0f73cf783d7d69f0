#include <headrace/result.h>

#include <cmath>

#include "capi/handles.hpp"
#include "tensor/view.hpp"

using namespace headrace;
using namespace headrace::capi;

namespace {

const StepResult* step_of(const headrace_result* result) {
  return is_valid(result) && result->result->step ? &*result->result->step : nullptr;
}

double step_figure(const headrace_result* result, double StepResult::* figure) {
  const StepResult* step = step_of(result);
  return step == nullptr ? NAN : step->*figure;
}

template <typename T>
Result<const T*> element_of(const std::vector<T>& list, int64_t index, std::string_view noun) {
  if (index < 0 || index >= std::ssize(list)) {
    return fail(Code::argument, "there is no {} {} among {}", noun, index, list.size());
  }
  return &list[index];
}

template <typename T>
Result<const T*> kept_for(const std::vector<T>& kept, int64_t micro_batch, std::string_view flag) {
  if (kept.empty()) {
    return fail(Code::order, "nothing was kept; that takes {}, and the last stage", flag);
  }
  return element_of(kept, micro_batch, "micro-batch");
}

}  // namespace

void headrace_result_free(headrace_result* result) { free_handle(result); }

int32_t headrace_result_is_end_of_data(const headrace_result* result) {
  return is_valid(result) && result->result->is_end_of_data;
}

int32_t headrace_result_is_step(const headrace_result* result) {
  return step_of(result) != nullptr;
}

int32_t headrace_result_stop_reason(const headrace_result* result) {
  return is_valid(result) ? result->result->stop_reason : -1;
}

int32_t headrace_result_is_skipped(const headrace_result* result) {
  const StepResult* step = step_of(result);
  return step != nullptr && step->skipped;
}

int64_t headrace_result_step(const headrace_result* result) {
  return is_valid(result) ? result->result->steps : -1;
}

int64_t headrace_result_micro_batches(const headrace_result* result) {
  return is_valid(result) ? result->result->micro_batches : -1;
}

int32_t headrace_result_has_loss(const headrace_result* result) {
  return is_valid(result) && result->result->loss.has_value();
}

double headrace_result_loss(const headrace_result* result) {
  return headrace_result_has_loss(result) != 0 ? result->result->loss->value : NAN;
}

double headrace_result_weight(const headrace_result* result) {
  return is_valid(result) ? result->result->weight.value_or(NAN) : NAN;
}

int32_t headrace_result_loss_term_count(const headrace_result* result) {
  if (!is_valid(result)) {
    return -1;
  }
  const std::optional<MeanLoss>& loss = result->result->loss;
  return loss ? static_cast<int32_t>(loss->terms.size()) : 0;
}

headrace_error* headrace_result_loss_term(const headrace_result* result, int32_t index,
                                          const char** name, double* mean) {
  return guarded([&]() -> Status {
    TRY(check_handle(result));
    TRY(check_not_null(name, "name"));
    TRY(check_not_null(mean, "mean"));
    const int32_t count = headrace_result_loss_term_count(result);
    if (index < 0 || index >= count) {
      return fail(Code::argument, "there is no loss term {} among {}", index, count);
    }
    const auto& term = result->result->loss->terms[index];
    *name = term.first.c_str();
    *mean = term.second;
    return {};
  });
}

double headrace_result_gradient_norm(const headrace_result* result) {
  return step_figure(result, &StepResult::gradient_norm);
}

double headrace_result_learning_rate(const headrace_result* result) {
  return step_figure(result, &StepResult::learning_rate);
}

double headrace_result_loss_scale(const headrace_result* result) {
  return step_figure(result, &StepResult::loss_scale);
}

headrace_error* headrace_result_micro_batch_loss(const headrace_result* result, int64_t micro_batch,
                                                 double* sum, double* weight) {
  return guarded([&]() -> Status {
    TRY(check_handle(result));
    TRY(check_not_null(sum, "sum"));
    TRY(check_not_null(weight, "weight"));
    const auto* loss =
        TRY(kept_for(result->result->losses, micro_batch, "HEADRACE_RUN_KEEP_LOSSES"));
    *sum = loss->sum;
    *weight = loss->weight;
    return {};
  });
}

headrace_error* headrace_result_output(const headrace_result* result, int64_t micro_batch,
                                       const char* name, DLTensor* view) {
  return guarded([&]() -> Status {
    TRY(check_handle(result));
    TRY(check_not_null(view, "view"));
    const auto* outputs =
        TRY(kept_for(result->result->outputs, micro_batch, "HEADRACE_RUN_KEEP_OUTPUTS"));
    const auto output = std::ranges::find(*outputs, text_or_empty(name), &NamedTensor::name);
    if (output == outputs->end()) {
      return fail(Code::argument, "the last layer gave no output \"{}\" for micro-batch {}",
                  text_or_empty(name), micro_batch);
    }
    *view = to_dlpack(output->tensor);
    return {};
  });
}

int32_t headrace_result_metric_count(const headrace_result* result) {
  return is_valid(result) ? static_cast<int32_t>(result->result->metrics.size()) : -1;
}

headrace_error* headrace_result_metric(const headrace_result* result, int32_t index,
                                       const char** name, double* value, double* weight) {
  return guarded([&]() -> Status {
    TRY(check_handle(result));
    TRY(check_not_null(name, "name"));
    TRY(check_not_null(value, "value"));
    TRY(check_not_null(weight, "weight"));
    const Metric* metric = TRY(element_of(result->result->metrics, index, "metric"));
    *name = metric->name.c_str();
    *value = metric->value;
    *weight = metric->weight;
    return {};
  });
}

headrace_error* headrace_result_write_costs(const headrace_result* result, headrace_graph* graph) {
  return change(graph, [&]() -> Status {
    TRY(check_handle(result));
    const LayerCosts& costs = result->result->costs;
    if (costs.empty()) {
      return fail(Code::order, "no layer was timed; that takes HEADRACE_RUN_TRIAL, and some data");
    }
    if (!std::ranges::equal(costs, graph->graph.layers(), {}, &LayerCosts::value_type::first,
                            &Graph::Layer::name)) {
      return fail(Code::argument, "the graph has other layers than those that were timed");
    }
    for (int layer = 0; layer < std::ssize(costs); ++layer) {
      TRY(graph->graph.set_costs(layer, costs[layer].second));
    }
    return {};
  });
}

int32_t headrace_result_record_count(const headrace_result* result) {
  return is_valid(result) ? static_cast<int32_t>(result->result->report.records.size()) : -1;
}

headrace_error* headrace_result_record(const headrace_result* result, int32_t index,
                                       const char** tag, double* value, int64_t* position) {
  return guarded([&]() -> Status {
    TRY(check_handle(result));
    TRY(check_not_null(tag, "tag"));
    TRY(check_not_null(value, "value"));
    TRY(check_not_null(position, "position"));
    const Record* record = TRY(element_of(result->result->report.records, index, "record"));
    *tag = record->tag.c_str();
    *value = record->value;
    *position = record->position;
    return {};
  });
}

double headrace_result_timer(const headrace_result* result, int32_t rank, const char* name) {
  if (!is_valid(result) || !result->result->report.timers.contains(rank)) {
    return NAN;
  }
  return value_or<double>(NAN, [&]() -> Result<double> {
    return result->result->report.timers.at(rank).milliseconds(
        TRY(find_timer(text_or_empty(name))));
  });
}

const char* headrace_result_log(const headrace_result* result) {
  return is_valid(result) ? result->result->report.log.c_str() : nullptr;
}

const char* headrace_result_warnings(const headrace_result* result) {
  return is_valid(result) ? result->result->report.warnings.c_str() : nullptr;
}
