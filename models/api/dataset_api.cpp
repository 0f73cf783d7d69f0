#include <headrace/dataset.h>

#include <algorithm>
#include <array>

#include "capi/entry/guard.hpp"
#include "models/data/dataset.hpp"
#include "models/data/formats.hpp"
#include "models/runtime/served_data.hpp"

using namespace headrace;
using namespace headrace::capi;
using namespace headrace::models;

struct headrace_dataset : Handle<headrace_dataset> {
  static constexpr std::string_view type_name = "headrace_dataset";

  headrace_dataset(std::unique_ptr<DataFile> file, std::optional<DataOrigin> its_origin)
      : dataset(std::move(file)), origin(std::move(its_origin)) {}

  Dataset dataset;
  std::optional<DataOrigin> origin;  // Unless the rows are rank 0's, or have been shared.
  std::unique_ptr<DataServer> server;
  TokenBatch scratch;
  Exclusive exclusive;
};

namespace {

template <typename Body>
Status change(headrace_dataset* handle, const Body& body) {
  TRY(check_handle(handle));
  return handle->exclusive.run([&]() -> Status { return body(handle->dataset); });
}

Status set_integers(headrace_batch* batch, const char* name, std::vector<std::int64_t>& integers,
                    std::span<const std::int64_t> shape) {
  DLTensor view{};
  headrace_tensor_wrap(integers.data(), HEADRACE_DTYPE_I64, static_cast<std::int32_t>(shape.size()),
                       shape.data(), &view);
  return adopt(headrace_batch_set(batch, name, &view));
}

Status fill(headrace_batch* batch, TokenBatch& tokens, bool is_packed) {
  const std::int64_t count = std::ssize(tokens.inputs);
  const std::int64_t rows = is_packed ? 1 : tokens.rows;
  const std::array shape{rows, count / rows};
  TRY(set_integers(batch, nullptr, tokens.inputs, shape));
  TRY(set_integers(batch, "targets", tokens.targets, shape));
  TRY(set_integers(batch, "labelled", tokens.labelled,
                   std::array<std::int64_t, 1>{std::ssize(tokens.labelled)}));
  if (is_packed) {
    TRY(set_integers(batch, "offsets", tokens.offsets, std::array{tokens.rows + 1}));
  }
  TRY(adopt(headrace_batch_set_tokens(batch, count)));
  return adopt(headrace_batch_set_samples(batch, tokens.rows));
}

std::optional<std::string_view> stated_format(const char* format) {
  return format == nullptr ? std::nullopt : std::optional<std::string_view>(format);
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
    DataOrigin origin{.path = path,
                      .format = std::optional<std::string>(stated_format(format)),
                      .limits = {.vocabulary = vocabulary, .positions = positions},
                      .predictions = predictions == 0 ? std::nullopt : std::optional(predictions)};
    std::unique_ptr<DataFile> file =
        TRY(open_data_file(path, origin.limits, origin.predictions, stated_format(format)));
    *dataset = new headrace_dataset(std::move(file), std::move(origin));
    return {};
  });
}

headrace_error* headrace_dataset_share(headrace_dataset* dataset, headrace_world* world) {
  return guarded([&] {
    return change(dataset, [&](Dataset& own) -> Status {
      if (headrace_world_rank(world) != 0) {
        return fail(Code::argument, "only rank 0 of a world shares a data set");
      }
      if (!dataset->origin) {
        return fail(Code::order, "the data set is shared already");
      }
      dataset->server = TRY(DataServer::start(world, own.file(), *dataset->origin));
      dataset->origin.reset();
      return {};
    });
  });
}

headrace_error* headrace_dataset_open_shared(headrace_world* world, headrace_dataset** dataset) {
  return guarded([&]() -> Status {
    TRY(check_not_null(dataset, "dataset"));
    if (headrace_world_rank(world) == 0) {
      return fail(Code::argument, "rank 0 opens the file itself, and shares it");
    }
    std::unique_ptr<DataFile> file = TRY(open_served_data(world));
    *dataset = new headrace_dataset(std::move(file), std::nullopt);
    return {};
  });
}

headrace_error* headrace_dataset_needs_tokenizer(const char* path, const char* format,
                                                 int64_t vocabulary, int32_t* needs) {
  return guarded([&]() -> Status {
    TRY(check_not_null(path, "path"));
    TRY(check_not_null(needs, "needs"));
    *needs = TRY(needs_tokenizer(path, stated_format(format), vocabulary)) ? 1 : 0;
    return {};
  });
}

void headrace_dataset_free(headrace_dataset* dataset) { free_handle(dataset); }

int64_t headrace_dataset_rows(const headrace_dataset* dataset) {
  return is_valid(dataset) ? dataset->dataset.file().size().rows : -1;
}

int64_t headrace_dataset_predictions(const headrace_dataset* dataset) {
  return is_valid(dataset) ? dataset->dataset.file().size().predictions : -1;
}

int64_t headrace_dataset_tokens(const headrace_dataset* dataset) {
  return is_valid(dataset) ? dataset->dataset.file().size().tokens : -1;
}

int64_t headrace_dataset_labels(const headrace_dataset* dataset) {
  return is_valid(dataset) ? dataset->dataset.file().size().labels : -1;
}

int32_t headrace_dataset_is_packed(const headrace_dataset* dataset) {
  return is_valid(dataset) && dataset->dataset.file().is_packed() ? 1 : 0;
}

int64_t headrace_dataset_long_record_count(const headrace_dataset* dataset) {
  return is_valid(dataset) ? dataset->dataset.file().long_records() : -1;
}

headrace_error* headrace_dataset_set_long_records(headrace_dataset* dataset, int32_t treatment) {
  return guarded([&] {
    return change(dataset, [&](Dataset& own) -> Status {
      if (treatment != HEADRACE_LONG_RECORDS_CUT && treatment != HEADRACE_LONG_RECORDS_DROP) {
        return fail(Code::argument, "{} is no HEADRACE_LONG_RECORDS_ value", treatment);
      }
      if (!dataset->origin) {
        return fail(Code::order, "rank 0 must choose before it shares the data set");
      }
      const LongRecords chosen =
          treatment == HEADRACE_LONG_RECORDS_CUT ? LongRecords::cut : LongRecords::drop;
      TRY(own.set_long_records(chosen));
      dataset->origin->long_records = chosen;
      return {};
    });
  });
}

headrace_error* headrace_dataset_read_row(const headrace_dataset* dataset, int64_t row,
                                          int64_t* ids, int64_t* labels, int64_t capacity,
                                          int64_t* length) {
  return guarded([&]() -> Status {
    TRY(check_handle(dataset));
    TRY(check_not_null(ids, "ids"));
    TRY(check_not_null(labels, "labels"));
    TRY(check_not_null(length, "length"));
    const DataFile& file = dataset->dataset.file();
    if (row < 0 || row >= file.size().rows) {
      return fail(Code::argument, "there is no row {} among {}", row, file.size().rows);
    }
    const Record record = TRY(file.read(row));
    if (std::ssize(record.ids) > capacity) {
      return fail(Code::argument, "row {} has {} tokens, but there is room for only {}", row,
                  record.ids.size(), capacity);
    }
    std::ranges::copy(record.ids, ids);
    std::ranges::copy(record.labels, labels);
    *length = std::ssize(record.ids);
    return {};
  });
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

headrace_error* headrace_dataset_most_tokens(const headrace_dataset* dataset, int64_t rows,
                                             int64_t* tokens) {
  return guarded([&]() -> Status {
    TRY(check_handle(dataset));
    TRY(check_not_null(tokens, "tokens"));
    if (rows < 1) {
      return fail(Code::argument, "{} rows make no micro-batch", rows);
    }
    *tokens = TRY(dataset->dataset.most_tokens(rows));
    return {};
  });
}

headrace_error* headrace_dataset_next(headrace_dataset* dataset, headrace_batch* batch) {
  return guarded([&] {
    return change(dataset, [&](Dataset& own) -> Status {
      TRY(own.peek(dataset->scratch));
      TRY(fill(batch, dataset->scratch, own.file().is_packed()));
      own.advance();
      return {};
    });
  });
}
