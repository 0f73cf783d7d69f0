#include <headrace/dataset.h>

#include <array>

#include "capi/entry/guard.hpp"
#include "models/data/dataset.hpp"

using namespace headrace;
using namespace headrace::capi;
using namespace headrace::models;

struct headrace_dataset : Handle<headrace_dataset> {
  static constexpr std::string_view type_name = "headrace_dataset";

  explicit headrace_dataset(TokenFile file) : dataset(std::move(file)) {}

  Dataset dataset;
  TokenBatch scratch;
  Exclusive exclusive;
};

namespace {

template <typename Body>
Status change(headrace_dataset* handle, const Body& body) {
  TRY(check_handle(handle));
  return handle->exclusive.run([&]() -> Status { return body(handle->dataset); });
}

Status fill(headrace_batch* batch, TokenBatch& tokens, std::int64_t predictions) {
  const std::array shape{tokens.rows, predictions};
  DLTensor view{};
  headrace_tensor_wrap(tokens.inputs.data(), HEADRACE_DTYPE_I64, 2, shape.data(), &view);
  TRY(adopt(headrace_batch_set(batch, nullptr, &view)));
  view.data = tokens.targets.data();
  TRY(adopt(headrace_batch_set(batch, "targets", &view)));
  TRY(adopt(headrace_batch_set_tokens(batch, tokens.rows * predictions)));
  return adopt(headrace_batch_set_samples(batch, tokens.rows));
}

}  // namespace

headrace_error* headrace_dataset_open(const char* path, int64_t vocabulary, int64_t positions,
                                      int64_t predictions, headrace_dataset** dataset) {
  return headrace_dataset_open_as(path, nullptr, vocabulary, positions, predictions, dataset);
}

headrace_error* headrace_dataset_open_as(const char* path, const char* format, int64_t vocabulary,
                                         int64_t positions, int64_t predictions,
                                         headrace_dataset** dataset) {
  return guarded([&]() -> Status {
    TRY(check_not_null(path, "path"));
    TRY(check_not_null(dataset, "dataset"));
    const auto length = predictions == 0 ? std::nullopt : std::optional(predictions);
    const auto stated = format == nullptr ? std::nullopt : std::optional<std::string_view>(format);
    TokenFile file = TRY(
        TokenFile::open(path, {.vocabulary = vocabulary, .positions = positions}, length, stated));
    *dataset = new headrace_dataset(std::move(file));
    return {};
  });
}

void headrace_dataset_free(headrace_dataset* dataset) { free_handle(dataset); }

int64_t headrace_dataset_rows(const headrace_dataset* dataset) {
  return is_valid(dataset) ? dataset->dataset.file().rows() : -1;
}

int64_t headrace_dataset_predictions(const headrace_dataset* dataset) {
  return is_valid(dataset) ? dataset->dataset.file().predictions() : -1;
}

const char* headrace_dataset_description(const headrace_dataset* dataset) {
  return is_valid(dataset) ? dataset->dataset.file().description().c_str() : nullptr;
}

headrace_error* headrace_dataset_fingerprint(const headrace_dataset* dataset,
                                             uint64_t* fingerprint) {
  return guarded([&]() -> Status {
    TRY(check_handle(dataset));
    TRY(check_not_null(fingerprint, "fingerprint"));
    *fingerprint = TRY(dataset->dataset.file().fingerprint());
    return {};
  });
}

headrace_error* headrace_dataset_check(const headrace_dataset* dataset) {
  return guarded([&]() -> Status {
    TRY(check_handle(dataset));
    return dataset->dataset.file().check_every_token();
  });
}

headrace_error* headrace_dataset_shuffle(headrace_dataset* dataset, uint64_t seed) {
  return guarded([&] {
    return change(dataset, [&](Dataset& own) -> Status {
      own.shuffle(seed);
      return {};
    });
  });
}

headrace_error* headrace_dataset_deal(headrace_dataset* dataset, int64_t rows, int32_t replica,
                                      int32_t replicas) {
  return guarded([&] {
    return change(dataset, [&](Dataset& own) { return own.deal(rows, replica, replicas); });
  });
}

headrace_error* headrace_dataset_seek(headrace_dataset* dataset, int64_t pass, int64_t rows) {
  return guarded(
      [&] { return change(dataset, [&](Dataset& own) { return own.seek(pass, rows); }); });
}

int64_t headrace_dataset_remaining(const headrace_dataset* dataset) {
  return is_valid(dataset) ? dataset->dataset.remaining() : -1;
}

headrace_error* headrace_dataset_next(headrace_dataset* dataset, headrace_batch* batch) {
  return guarded([&] {
    return change(dataset, [&](Dataset& own) -> Status {
      TRY(own.peek(dataset->scratch));
      TRY(fill(batch, dataset->scratch, own.file().predictions()));
      own.advance();
      return {};
    });
  });
}
