#include "cli/train/tokenize.hpp"

#include <fmt/ranges.h>

#include <span>

#include "cli/terminal.hpp"
#include "cli/train/job_data.hpp"
#include "cli/train/job_input.hpp"
#include "cli/train/job_model.hpp"

namespace headrace::cli {

Status print_tokens(const JobOptions& flags) {
  const JobInput input = TRY(JobInput::read(flags));
  const JobOptions& options = input.options();
  const Owned<headrace_model> model = TRY(open_base_model(options));
  const Owned<headrace_dataset> data = TRY(open_data(options, *model));
  TRY(check(headrace_dataset_check(data.get())));
  print_to_stderr(fmt::format("data    {}\n", describe_data(options, options.data, *data)));

  std::vector<std::int64_t> ids(headrace_dataset_predictions(data.get()) + 1);
  std::vector<std::int64_t> labels(ids.size());
  for (std::int64_t row = 0; row < headrace_dataset_rows(data.get()); ++row) {
    const std::int64_t length = TRY(get<std::int64_t>(headrace_dataset_read_row, data.get(), row,
                                                      ids.data(), labels.data(), std::ssize(ids)));
    TRY(print_result(fmt::format("{{\"input_ids\": [{}], \"labels\": [{}]}}\n",
                                 fmt::join(std::span(ids).first(length), ", "),
                                 fmt::join(std::span(labels).first(length), ", "))));
  }
  return {};
}

}  // namespace headrace::cli
