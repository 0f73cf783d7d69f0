// Records of any lengths: how they are read, packed, limited, and told from what needs a tokenizer.
#include <fmt/ranges.h>
#include <headrace/dataset.h>

#include <fstream>

#include "capi/entry/guard.hpp"
#include "files.hpp"

using namespace headrace;
using namespace headrace::models;
using namespace headrace::testing;
using namespace std::string_literals;

namespace {

constexpr std::string_view three_records = R"({"input_ids": [1, 2, 3], "labels": [-100, -100, 3]}
{"input_ids": [4, 5, 6, 7, 8]}
{"input_ids": [9, 10], "labels": [9, 11]}
)";

Result<OpenData> open_records(const DataFolder& folder, std::string_view contents,
                              std::optional<std::int64_t> limit = {}) {
  folder.write("a.jsonl", std::string(contents));
  return open_data_file(folder / "a.jsonl", {.vocabulary = 50'000, .positions = 40'000}, limit);
}

void check_three_records(OpenData file) {
  const DataSize size = file->size();
  CHECK(file->is_packed());
  CHECK(Tokens{size.rows, size.predictions, size.tokens, size.labels} == Tokens{3, 4, 7, 6});
  const TokenBatch batch = rows_in(std::move(file));
  CHECK(batch.inputs == Tokens{1, 2, 4, 5, 6, 7, 9});
  CHECK(batch.targets == Tokens{-100, 3, 5, 6, 7, 8, 11});
  CHECK(batch.offsets == Tokens{0, 2, 6, 7});
  CHECK(batch.labelled == Tokens{1, 2, 3, 4, 5, 6});
}

std::string tokenized_record(std::int64_t line, const Tokens& ids, const Tokens& labels) {
  return packed({line, std::ssize(ids)}, 8) + packed(ids, 4) + packed(labels, 4);
}

}  // namespace

TEST_CASE("records are packed end to end, however their file was saved") {
  const DataFolder folder;
  check_three_records(unwrap(open_records(folder, three_records)));
  check_three_records(unwrap(open_records(
      folder,
      "\xef\xbb\xbf\r\n"
      R"({"Input_IDs ": [1.0, 2, 3], "completion_mask": [false, false, true], "id": "a"} )"
      "\r\n \t\r\n"
      R"({"labels": null, "input_ids": [99999, 4, 5, 6, 7, 8], "attention_mask": [0,1,1,1,1,1]})"
      "\r"
      R"({"input_ids": [9, 10], "LABELS": [9, 11], "position_ids": [0, 1]})")));
}

TEST_CASE("tokenized records are read as JSON Lines are, and only if they are whole") {
  const DataFolder folder;
  const std::string last = tokenized_record(9, {9, 10}, {9, 11});
  const std::string file = "HRrecs\0\1"s + packed({3}, 8) + "row\0\0\0\0\0"s +
                           tokenized_record(2, {1, 2, 3}, {-100, -100, 3}) +
                           tokenized_record(7, {4, 5, 6, 7, 8}, {4, 5, 6, 7, 8}) + last;
  check_three_records(unwrap(open_records(folder, file)));
  CHECK_THAT(message_of(unwrap(open_records(folder, file, 3))->check_every_token()),
             mentions("row 7"));
  for (const std::size_t lost : {std::size_t{1}, last.size()}) {
    CHECK_THAT(message_of(open_records(folder, file.substr(0, file.size() - lost))),
               mentions("truncated"));
  }
}

TEST_CASE("a bad record's error gives its line and cause") {
  const DataFolder folder;
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"input_ids": [1, 2)", "cut short"},
      {R"({"input_ids": [1; 2]})", "column 17"},
      {R"({"input_ids": [1e999]})", "too large"},
      {R"({"input_ids": []})", "no tokens"},
      {R"({"input_ids": "1 2"})", "a JSON string"},
      {R"({"input_ids": [1, 2.5]})", "input_ids[1] is 2.5"},
      {R"({"input_ids": [[1, 2]]})", "input_ids[0] is a JSON array"},
      {R"({"input_ids": [1, 50000]})", "token 50000"},
      {R"({"input_ids": [1, 2], "labels": [-1, 2]})", "token -1 in `labels`"},
      {R"({"input_ids": [1, 2], "labels": [2]})", "`labels` has 1 entries"},
      {R"({"input_ids": [1, 2], "attention_mask": [1, 2]})", "0 or 1"},
      {R"({"input_ids": [1, 2], "position_ids": [0, 0]})", "position_ids[1] is 0"},
      {R"({"input_ids": [1, 2], "token_type_ids": [0, 1]})", "token_type_ids[1] is 1"},
      {R"({"input_ids": [1, 2], "loss_mask": [0, 1]})", "`loss_mask`"},
      {R"({"input_ids": [1, 2], "INPUT_IDS": [3, 4]})", "two fields"},
  };
  for (const auto& [line, cause] : cases) {
    CHECK_THAT(message_of(open_records(folder, line)), mentions("line 1:") && mentions(cause));
    CHECK_THAT(message_of(open_records(folder, fmt::format("{}\r\n{}\n", three_records, line))),
               mentions("a.jsonl, line 5:") && mentions(cause));
  }
  CHECK_THAT(message_of(open_records(folder, fmt::format("{}{{}}", three_records))),
             mentions("line 4: it has no `input_ids`"));
  const OpenData unlabelled =
      unwrap(open_records(folder, R"({"input_ids": [1, 2], "labels": [1, -100]})"));
  CHECK_THAT(message_of(unlabelled->check_every_token()), mentions("no record has a label"));
}

TEST_CASE("long records are refused until they are cut or dropped") {
  using capi::adopt;
  const DataFolder folder;
  folder.write("a.jsonl", std::string(three_records));
  headrace_dataset* data = nullptr;
  headrace_batch* batch = nullptr;
  unwrap(adopt(headrace_dataset_open((folder / "a.jsonl").c_str(), 50, 9, 2, &data)));
  unwrap(adopt(headrace_batch_new(&batch)));
  const auto size = [&] {
    return Tokens{headrace_dataset_rows(data), headrace_dataset_predictions(data),
                  headrace_dataset_tokens(data), headrace_dataset_labels(data)};
  };
  const auto second_record = [&](std::int64_t capacity) -> Result<std::vector<Tokens>> {
    Tokens ids(capacity);
    Tokens labels(capacity);
    std::int64_t tokens = 0;
    TRY(adopt(headrace_dataset_read_row(data, 1, ids.data(), labels.data(), capacity, &tokens)));
    ids.resize(tokens);
    labels.resize(tokens);
    return std::vector{ids, labels};
  };

  CHECK(headrace_dataset_is_packed(data) == 1);
  for (headrace_error* error : {headrace_dataset_check(data), headrace_dataset_next(data, batch)}) {
    CHECK_THAT(message_of(adopt(error)),
               mentions("1 of its 3 records") && mentions("limit of 2") && mentions("line 2"));
  }
  CHECK_THAT(message_of(adopt(headrace_dataset_set_long_records(data, 7))), mentions("7 is no"));

  unwrap(adopt(headrace_dataset_set_long_records(data, HEADRACE_LONG_RECORDS_DROP)));
  CHECK(size() == Tokens{2, 2, 3, 2});
  CHECK(unwrap(second_record(3)) == std::vector<Tokens>{{9, 10}, {9, 11}});

  unwrap(adopt(headrace_dataset_set_long_records(data, HEADRACE_LONG_RECORDS_CUT)));
  CHECK(size() == Tokens{3, 2, 5, 4});
  CHECK(unwrap(second_record(3)) == std::vector<Tokens>{{4, 5, 6}, {4, 5, 6}});
  CHECK_THAT(message_of(second_record(2)), mentions("room for only 2"));
  CHECK(headrace_dataset_long_record_count(data) == 1);
  unwrap(adopt(headrace_dataset_next(data, batch)));
  headrace_batch_free(batch);
  headrace_dataset_free(data);

  const OpenData all_long = unwrap(open_records(folder, R"({"input_ids": [1, 2, 3]})", 1));
  CHECK_THAT(message_of(all_long->set_long_records(LongRecords::drop)), mentions("every record"));
  CHECK_THAT(message_of(open_records(folder, three_records, 40'001)), mentions("only 40000"));
}

TEST_CASE("more records than the index holds in memory are each found, shuffled or not") {
  const DataFolder folder;
  std::string lines;
  Tokens fitting;
  for (std::int64_t record = 0; record < 15'000; ++record) {
    // One line is longer than a block of the file.
    const Tokens ids(record == 77 ? 30'000 : 1 + (record % 4), record);
    lines += fmt::format("{{\"input_ids\": [{}]}}\r\n", fmt::join(ids, ", "));
    if (ids.size() <= 3) {
      fitting.push_back(record);
    }
  }
  CHECK_THAT(message_of(open_records(folder, lines + "{")), mentions("line 15001:"));

  Dataset dataset(unwrap(open_records(folder, lines, 2)));
  unwrap(dataset.set_long_records(LongRecords::drop));
  unwrap(dataset.deal(20'000, 0, 1));
  const auto first_tokens = [&] {
    TokenBatch batch;
    unwrap(dataset.peek(batch));
    Tokens firsts;
    for (std::int64_t row = 0; row < batch.rows; ++row) {
      firsts.push_back(batch.inputs[batch.offsets[row]]);
    }
    return firsts;
  };
  CHECK(first_tokens() == fitting);
  dataset.shuffle(3);
  Tokens shuffled = first_tokens();
  CHECK(shuffled != fitting);
  std::ranges::sort(shuffled);
  CHECK(shuffled == fitting);

  std::ofstream(folder / "a.jsonl", std::ios::app) << "\n";
  TokenBatch batch;
  CHECK_THAT(message_of(dataset.peek(batch)), mentions("has changed"));
}

TEST_CASE("a tokenizer is asked for only where it would help") {
  const DataFolder folder;
  const auto needs = [&](const std::string& name, const std::string& contents,
                         std::int64_t vocabulary, std::optional<std::string_view> format = {}) {
    folder.write(name, contents);
    return unwrap(needs_tokenizer(folder / name, format, vocabulary));
  };
  const std::string ids(three_records);
  const std::string text = R"({"text": "input_ids"})";
  const std::string gzip = "\x1f\x8b\x08" + packed(some_tokens(256), 1);
  for (const std::int64_t vocabulary : {256, 50'000}) {
    CAPTURE(vocabulary);
    CHECK(needs("a.jsonl", text, vocabulary));
    CHECK(needs("a.jsonl", ids + text, vocabulary));
    CHECK(needs("a.json", "[" + text + "]", vocabulary));
    CHECK(needs("a.CSV", "text\none\n", vocabulary));
    CHECK(needs("a.jsonl.gz", gzip, vocabulary));
    CHECK(needs("a", "PAR1" + packed(some_tokens(256), 1), vocabulary));

    CHECK_FALSE(needs("a.jsonl", ids, vocabulary));
    CHECK_FALSE(needs("a.jsonl", ids + "{oops", vocabulary));
    CHECK_FALSE(needs("a.bin", packed(some_tokens(256), 2), vocabulary));
    CHECK_FALSE(needs("a.bin", "some text", vocabulary));
    CHECK_FALSE(needs("a.txt", "some text.", vocabulary, "uint16"));
    CHECK_FALSE(needs("a.jsonl", "version https://git-lfs.github.com/spec/v1\n", vocabulary));
    CHECK_FALSE(needs("a.tgz", gzip, vocabulary));

    const bool has_tokenizer = vocabulary != 256;
    CHECK(needs("a.txt", "some text", vocabulary) == has_tokenizer);
    CHECK(needs("a.txt", "\xff\xfe" + packed({'h', 'i'}, 2), vocabulary) == has_tokenizer);
    CHECK(needs("a.txt.gz", gzip, vocabulary) == has_tokenizer);
    CHECK(needs("a.jsonl", ids, vocabulary, "text") == has_tokenizer);
  }
}

TEST_CASE("a safetensors file that begins with a brace is not taken for JSON Lines") {
  const DataFolder folder;
  std::string header = R"({"input_ids":{"dtype":"U8","shape":[1,2],"data_offsets":[0,2]}})";
  header.resize('{', ' ');
  CHECK(stream_in(unwrap(folder.open("a", packed({'{'}, 8) + header + "\5\6"))) == Tokens{5, 6});
}
