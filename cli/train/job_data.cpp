#include "cli/train/job_data.hpp"

#include "base/sizes.hpp"
#include "cli/report/text.hpp"
#include "cli/train/job_model.hpp"

namespace headrace::cli {
namespace {

Result<Owned<headrace_dataset>> open_tokens(const TokenFile& file, const headrace_model& model,
                                            std::int64_t predictions) {
  return make<headrace_dataset>(
      headrace_dataset_open_as, file.path.c_str(), file.format ? file.format->c_str() : nullptr,
      headrace_model_vocabulary(&model), headrace_model_positions(&model), predictions);
}

// Rotary positions run to tens of thousands, and few machines could train on a stream in such rows.
Result<Owned<headrace_dataset>> open_at_usual_length(const TokenFile& file,
                                                     const headrace_model& model) {
  constexpr std::int64_t longest_stream_row = 1024;
  Result<Owned<headrace_dataset>> whole = open_tokens(file, model, 0);
  if (!has_rotary_positions(model) || headrace_model_positions(&model) <= longest_stream_row ||
      (whole.ok() && headrace_dataset_is_packed(whole.value().get()) != 0)) {
    return whole;
  }
  // A table has a length of its own, and refuses this one. Tokenized text is no table.
  Result<Owned<headrace_dataset>> stream = open_tokens(file, model, longest_stream_row);
  return stream.ok() || file.source_hash ? std::move(stream) : std::move(whole);
}

Result<Owned<headrace_dataset>> open_at_given_length(const JobOptions& options,
                                                     const TokenFile& file,
                                                     const headrace_model& model) {
  return options.sequence_length ? open_tokens(file, model, *options.sequence_length)
                                 : open_at_usual_length(file, model);
}

Status treat_long_records(const JobOptions& options, headrace_dataset& data) {
  if (headrace_dataset_long_records(&data) == 0) {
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

std::int64_t mean_length(const headrace_dataset& data) {
  return std::max<std::int64_t>(
      divide_rounding_up(headrace_dataset_tokens(&data), headrace_dataset_rows(&data)), 1);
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
  const std::int64_t too_long = headrace_dataset_long_records(&data);
  const char* fate = options.long_records == "cut" ? " and cut" : " and dropped";
  return fmt::format(
      "{}: {} of {} predictions on average and {} at most, {} labelled in all, read as {}; {} too "
      "long{}",
      path, report::counted(rows, "record"), mean_length(data), headrace_dataset_predictions(&data),
      headrace_dataset_labels(&data), headrace_dataset_description(&data), too_long,
      too_long > 0 ? fate : "");
}

}  // namespace headrace::cli
