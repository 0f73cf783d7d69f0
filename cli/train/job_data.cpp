#include "cli/train/job_data.hpp"

#include <algorithm>
#include <limits>

#include "base/sizes.hpp"
#include "cli/train/job_model.hpp"
#include "report/text.hpp"

namespace headrace::cli {
namespace {

Result<Owned<headrace_dataset>> open_tokens(const TokenFile& file, const headrace_model& model,
                                            std::int64_t predictions) {
  return make<headrace_dataset>(
      headrace_dataset_open_as, file.path.c_str(), file.format ? file.format->c_str() : nullptr,
      headrace_model_vocabulary(&model), headrace_model_positions(&model), predictions);
}

// Rotary positions run to tens of thousands, and few machines could train on a stream in such rows.
std::int64_t usual_stream_length(const headrace_model& model) {
  constexpr std::int64_t longest_row = 1024;
  const std::int64_t positions = headrace_model_positions(&model);
  return has_rotary_positions(model) ? std::min(positions, longest_row) : positions;
}

Result<Owned<headrace_dataset>> open_at_usual_length(const TokenFile& file,
                                                     const headrace_model& model) {
  const std::int64_t length = usual_stream_length(model);
  Result<Owned<headrace_dataset>> whole = open_tokens(file, model, 0);
  if (length == headrace_model_positions(&model) ||
      (whole.ok() && headrace_dataset_is_packed(whole.value().get()) != 0)) {
    return whole;
  }
  // A table has a length of its own, and refuses this one. Tokenized text is no table.
  Result<Owned<headrace_dataset>> stream = open_tokens(file, model, length);
  return stream.ok() || file.source_hash ? std::move(stream) : std::move(whole);
}

Result<Owned<headrace_dataset>> open_at_given_length(const JobOptions& options,
                                                     const TokenFile& file,
                                                     const headrace_model& model) {
  return options.sequence_length ? open_tokens(file, model, *options.sequence_length)
                                 : open_at_usual_length(file, model);
}

Status treat_long_records(const JobOptions& options, headrace_dataset& data) {
  if (headrace_dataset_long_record_count(&data) == 0) {
    return {};
  }
  if (!options.long_records) {
    // This gives their count, and the first one's line.
    return check(headrace_dataset_check(&data));
  }
  return check(headrace_dataset_set_long_records(&data, options.long_records == "cut"
                                                            ? HEADRACE_LONG_RECORDS_CUT
                                                            : HEADRACE_LONG_RECORDS_DROP));
}

}  // namespace

Result<Owned<headrace_dataset>> open_data(const JobOptions& options, const headrace_model& model) {
  Owned<headrace_dataset> data = TRY(open_at_given_length(options, options.tokens, model));
  TRY(treat_long_records(options, *data));
  return data;
}

Result<Owned<headrace_dataset>> open_evaluation_data(const JobOptions& options,
                                                     const headrace_model& model) {
  if (!options.evaluation_data) {
    return Owned<headrace_dataset>();
  }
  Result<Owned<headrace_dataset>> opened =
      open_at_given_length(options, options.evaluation_tokens, model);
  // --seq-len is not for tables, which keep rows of their own.
  if (!opened.ok() && options.sequence_length) {
    if (Result<Owned<headrace_dataset>> whole = open_tokens(options.evaluation_tokens, model, 0);
        whole.ok()) {
      opened = std::move(whole);
    }
  }
  Owned<headrace_dataset> data = TRY(std::move(opened));
  TRY(treat_long_records(options, *data));
  return data;
}

RowFacts facts_of(const headrace_dataset& data) {
  const std::int64_t rows = headrace_dataset_rows(&data);
  const std::int64_t tokens = headrace_dataset_tokens(&data);
  const std::int64_t labels = std::max<std::int64_t>(headrace_dataset_labels(&data), 1);
  return {.count = rows,
          .mean_length = std::max<std::int64_t>(divide_rounding_up(tokens, rows), 1),
          .labelled_share = static_cast<double>(labels) / static_cast<double>(tokens),
          .are_packed = headrace_dataset_is_packed(&data) != 0};
}

Result<RowFacts> assume_rows(const JobOptions& options, const headrace_model& model) {
  const std::int64_t positions = headrace_model_positions(&model);
  const std::int64_t length = options.sequence_length.value_or(usual_stream_length(model));
  if (length > positions) {
    return fail(Code::argument, "--seq-len is {}, but the model has only {} positions", length,
                positions);
  }
  return RowFacts{.count = std::numeric_limits<std::int32_t>::max(), .mean_length = length};
}

std::string describe_data(const JobOptions& options, const std::string& path,
                          const headrace_dataset& data) {
  const std::int64_t rows = headrace_dataset_rows(&data);
  if (headrace_dataset_is_packed(&data) == 0) {
    // The data set would describe the cache's file.
    const TokenFile& file = path == options.data ? options.tokens : options.evaluation_tokens;
    return fmt::format(
        "{}: {} of {} predictions, read as {}", path, report::counted(rows, "row"),
        headrace_dataset_predictions(&data),
        file.source_hash ? "text, by the model's tokenizer" : headrace_dataset_description(&data));
  }
  const std::int64_t too_long = headrace_dataset_long_record_count(&data);
  const char* fate = options.long_records == "cut" ? " and cut" : " and dropped";
  return fmt::format(
      "{}: {} of {} predictions on average and {} at most, {} labelled in all, read as {}; {} too "
      "long{}",
      path, report::counted(rows, "record"), facts_of(data).mean_length,
      headrace_dataset_predictions(&data), headrace_dataset_labels(&data),
      headrace_dataset_description(&data), too_long, too_long > 0 ? fate : "");
}

}  // namespace headrace::cli
