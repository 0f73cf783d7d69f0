// Each format gives the tokens that were written in it, and what is in no format is refused.
#include <fmt/ranges.h>

#include <map>

#include "files.hpp"

using namespace headrace;
using namespace headrace::models;
using namespace headrace::testing;
using namespace std::string_literals;

namespace {

std::string npy_of(const std::string& descr, const std::string& shape, const std::string& data,
                   char version = 1, const std::string& order = "False") {
  const std::string header = fmt::format(
      "{{'descr': '{}', 'fortran_order': {}, 'shape': ({}), }}   \n", descr, order, shape);
  const Tokens size{std::ssize(header)};
  return "\x93NUMPY"s + version + '\0' + packed(size, version == 1 ? 2 : 4) + header + data;
}

std::string llm_c_of(std::int64_t magic, std::int64_t version, const Tokens& tokens, int width) {
  Tokens header{magic, version, std::ssize(tokens)};
  header.resize(256);
  return packed(header, 4) + packed(tokens, width);
}

// For two sequences, of 30 tokens and of the rest.
std::string megatron_index_of(char code, std::int64_t count, std::int64_t width) {
  return "MMIDIDX\0\0"s + packed({1}, 8) + code + packed({2, 3}, 8) + packed({30, count - 30}, 4) +
         packed({0, 30 * width}, 8) + packed({0, 1, 2}, 8);
}

std::string table_of(const std::map<std::string, Tokens>& tensors, std::int64_t rows) {
  std::vector<std::string> entries;
  std::string data;
  for (const auto& [name, values] : tensors) {
    const bool is_bool = name == "completion_mask";
    const std::size_t begin = data.size();
    data += packed(values, is_bool ? 1 : 8);
    entries.push_back(fmt::format(R"("{}":{{"dtype":"{}","shape":[{},{}],"data_offsets":[{},{}]}})",
                                  name, is_bool ? "BOOL" : "I64", rows, std::ssize(values) / rows,
                                  begin, data.size()));
  }
  const std::string header = fmt::format("{{{}}}", fmt::join(entries, ","));
  return packed({std::ssize(header)}, 8) + header + data;
}

std::string prose() {
  std::string text;
  for (int line = 0; line < 20; ++line) {
    text += fmt::format("Line {} of a text, caf\xc3\xa9 and all.\n", line);
  }
  return text;
}

Tokens bytes_in(const std::string& text) {
  const std::vector<unsigned char> bytes(text.begin(), text.end());
  return {bytes.begin(), bytes.end()};
}

}  // namespace

TEST_CASE("a stream gives the same tokens in every format") {
  const DataFolder folder;
  const auto check = [&](const std::string& name, const std::string& contents, const Tokens& tokens,
                         const std::string& words, std::optional<std::string_view> format = {}) {
    CAPTURE(name, words);
    OpenData file = unwrap(folder.open(name, contents, format));
    CHECK_THAT(file->description(), mentions(words));
    CHECK(stream_in(std::move(file)) == tokens);
  };
  const Tokens tiny = some_tokens(100);
  const Tokens narrow = some_tokens(50'257);
  const Tokens wide = some_tokens(128'256);
  check("a.bin", packed(narrow, 2), narrow, "a stream of uint16 tokens");
  check("A.BIN", packed(narrow, 2), narrow, "uint16");
  check("a.bin", packed(some_tokens(4), 2), some_tokens(4), "uint16");
  check("a.bin", packed(wide, 4), wide, "uint32", "uint32");
  check("a.dat", packed(wide, 8), wide, "int64", "int64");
  check("a.npy", packed(narrow, 2), narrow, "uint16", "uint16");
  check("a.bin", llm_c_of(20240520, 1, narrow, 2), narrow, "uint16 tokens with llm.c's header");
  check("a.bin", llm_c_of(20240801, 7, wide, 4), wide, "uint32 tokens with llm.c's", "uint32");
  check("a.npy", npy_of("|i1", "101,", packed(tiny, 1)), tiny, "int8 tokens with NumPy's header");
  check("a.npy", npy_of("<u2", "101L,", packed(narrow, 2)), narrow, "uint16");
  check("a.bin", npy_of("<i4", "101,", packed(wide, 4), 2), wide, "int32");
  check("a.npy", npy_of(">u8", "101,", packed(wide, 8, true), 3), wide, "uint64");
  check("a.npy", npy_of(">u2", "101,", packed(narrow, 2, true), 1, "True"), narrow, "uint16");

  folder.write("m.idx", megatron_index_of(8, 101, 2));
  check("m.bin", packed(narrow, 2), narrow, "uint16 tokens with Megatron's index");
  folder.write("m.bin", packed(wide, 4));
  check("m.idx", megatron_index_of(4, 101, 4), wide, "int32 tokens with Megatron's index");
  check("m.bin", packed(wide, 4), wide, "int32 tokens with Megatron's index");
}

TEST_CASE("text is every one of its bytes") {
  const DataFolder folder;
  for (const std::string& start :
       {""s, "\xef\xbb\xbf"s, "a\r\n"s, "caf\xe9 "s, "a\0b"s, "PAR1 is a gene. "s, "[1] See "s,
        "{{Infobox}}\n{{Cite}}\n"s, "[Verse 1]\n[Chorus]\n"s}) {
    CAPTURE(start);
    const std::string text = start + prose();
    CHECK(stream_in(unwrap(folder.open("a", text, {}, 256))) == bytes_in(text));
  }
  CHECK(unwrap(folder.open("a.txt", "\xef\xbb\xbf\r\n" + prose(), {}, 256))->description() ==
        "text, one token a byte, with its byte order mark and CRLF line ends");
  const std::string archive = "\x1f\x8b\x08" + packed(some_tokens(256), 1);
  CHECK(stream_in(unwrap(folder.open("a.gz", archive, "text", 256))) == bytes_in(archive));
}

TEST_CASE("what is neither text nor tokens is refused by name, whatever the file is called") {
  const DataFolder folder;
  const std::string noise = packed(some_tokens(256), 1) + ".";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"\x1f\x8b\x08" + noise, "gzip"},
      {"BZh91AY&SY" + noise, "bzip2"},
      {"\x28\xb5\x2f\xfd" + noise, "Zstandard"},
      {"a.txt" + std::string(252, '\0') + "ustar\0"s + noise, "tar archive"},
      {"PK\x03\x04" + noise, "zip archive"},
      {"PAR1" + noise, "Parquet"},
      {"\xff\xff\xff\xff" + noise, "Arrow"},
      {"%PDF-1.4\n" + prose(), "PDF"},
      {"\x80\x04\x95" + noise, "pickle"},
      {"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46" + noise, "torch.save"},
      {llm_c_of(20240522, 1, some_tokens(256), 2), "multiple-choice"},
      {"\xff\xfe" + packed(bytes_in(prose()), 2), "UTF-16 text"},
      {"\xff\xfe\0\0"s + packed(bytes_in(prose()), 4), "UTF-32 text"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n", "git lfs pull"},
      {"\xef\xbb\xbf{\"text\": \"one\"}\r\n\r\n{\"text\": \"two\"}\r\n", "JSON records"},
      {"[\n  {\n    \"text\": \"" + std::string(70'000, 'x') + "\"\n  }\n]", "JSON records"},
      {"", "is empty"},
  };
  for (const auto& [contents, name] : cases) {
    for (const char* file : {"a.txt", "a.bin", "a.npy", "a.safetensors"}) {
      CHECK_THAT(message_of(folder.open(file, contents, {}, 256)),
                 mentions(file) && mentions(name));
    }
  }
  CHECK_THAT(message_of(folder.open("a.DOCX", "PK\x03\x04" + noise)), mentions("Word"));
  CHECK_THAT(message_of(folder.open("a.npz", "PK\x03\x04" + noise)), mentions("NumPy .npz"));
  CHECK_THAT(message_of(folder.open("a.JSONL", prose())), mentions("--data-format text"));
  CHECK_THAT(message_of(folder.open("a.csv", prose())), mentions("CSV"));
  CHECK_THAT(message_of(folder.open("a.gz", "\x1f\x8b\x08" + noise, "uint8")), mentions("gzip"));
  for (const std::string& contents :
       {noise, packed(bytes_in(prose()), 2), packed(bytes_in(prose()), 4, true)}) {
    CHECK_THAT(message_of(folder.open("a.txt", contents, {}, 256)), mentions("binary, or UTF-16"));
  }
}

TEST_CASE("a bare .bin that is evidently not uint16 is refused with the way out") {
  const DataFolder folder;
  const auto complaint = [&](const std::string& contents) {
    return message_of(folder.open("a.bin", contents));
  };
  for (const std::int64_t vocabulary : {2, 256, 50'257, 262'144}) {
    CHECK_THAT(complaint(packed(some_tokens(vocabulary), 4)), mentions("--data-format uint32"));
    CHECK_THAT(complaint(packed(some_tokens(vocabulary), 8)), mentions("--data-format int64"));
  }
  CHECK_THAT(complaint(packed(some_tokens(50'257), 4, true)), mentions("big-endian"));
  Tokens floats = some_tokens(50'257);
  for (std::int64_t& token : floats) {
    token = std::bit_cast<std::int32_t>(static_cast<float>(token));
  }
  CHECK_THAT(complaint(packed(floats, 4)), mentions("floats"));
  CHECK_THAT(complaint(prose()), mentions("--data-format text"));
  CHECK(unwrap(folder.open("a.bin", packed(some_tokens(256), 4), "uint16"))->size().rows == 201);
}

TEST_CASE("a header that does not fit its file is refused with the reason") {
  const DataFolder folder;
  const Tokens tokens = some_tokens(256);
  const std::string data = packed(tokens, 4);
  const std::vector<std::pair<std::string, std::string>> cases{
      {npy_of("<i4", "102,", data), "is truncated"},
      {npy_of("<i4", "100,", data), "several arrays"},
      {npy_of("<i4", "101,", data).substr(0, 30), "is truncated"},
      {npy_of("<f4", "101,", data), "the dtype <f4"},
      {npy_of("|O", "101,", data), "Python objects"},
      {npy_of("<i4", "101, 1, 1", data), "i32[101, 1, 1]"},
      {npy_of("<i4", "1, 101", data), "rows of 101 tokens"},
      {npy_of("<i2", "101, 2", data, 1, "True"), "ascontiguousarray"},
      {npy_of("<i4", "x", data), "does not describe an array"},
      {npy_of("<i4", "101,", data, 4), "version 4"},
      {data, "lacks the header"},
      {llm_c_of(20240520, 1, tokens, 4), "is damaged"},
      {llm_c_of(20240801, 7, tokens, 2), "is truncated"},
      {llm_c_of(20240520, 2, tokens, 2), "version 2"},
      {megatron_index_of(4, 101, 4), "only Megatron's index"},
  };
  for (const auto& [contents, reason] : cases) {
    CHECK_THAT(message_of(folder.open("a.npy", contents)), mentions("a.npy") && mentions(reason));
  }
  folder.write("m.bin", data);
  const auto complaint = [&](const std::string& index) {
    return message_of(folder.open("m.idx", index));
  };
  CHECK_THAT(complaint(megatron_index_of(4, 102, 4)), mentions("408 bytes of tokens"));
  CHECK_THAT(complaint(megatron_index_of(7, 101, 4)), mentions("dtype code 7"));
  CHECK_THAT(complaint(megatron_index_of(4, 101, 4).substr(0, 60)), mentions("truncated"));
  CHECK_THAT(complaint("TNTIDX\0\0"s + data), mentions("`mmap` format"));
  CHECK(stream_in(unwrap(folder.open("m.bin", data, "int32"))) == tokens);

  CHECK_THAT(message_of(folder.open("a.bin", data, "int64")), mentions("no multiple of 8"));
  CHECK_THAT(message_of(folder.open("a.bin", data, "u32")),
             mentions("`u32`") && mentions("uint32"));
  for (const char* format : {"uint16", "text"}) {
    CHECK(stream_in(unwrap(folder.open("a.npy", npy_of("<i4", "101,", data), format))) == tokens);
  }
}

TEST_CASE("rows lose their padding, wherever it is") {
  const DataFolder folder;
  const auto open = [&](const std::string& contents) {
    folder.write("a", contents);
    return open_data_file(folder / "a", {.vocabulary = 50, .positions = 3}, {});
  };
  const auto rows_of = [&](const std::map<std::string, Tokens>& tensors) {
    return rows_in(unwrap(open(table_of(tensors, 4))));
  };
  const Tokens ids{1, 2, 3, 4, 99, 99, 5, 6, 7, -1, 8, 0, 9, 9, 9, 9};
  const Tokens mask{1, 1, 1, 1, 0, 0, 1, 1, 1, 0, 1, 0, 0, 0, 0, 0};
  const Tokens labels{11, 12, -100, 14, 99, 1, 15, 16, 17, 1, 18, 1, 1, 1, 1, 1};
  const Tokens positions{0, 1, 2, 3, 1, 1, 0, 1, 0, 1, 1, 1, 1, 1, 1, 1};
  const Tokens answers{0, 0, 1, 1, 1, 1, 1, 0, 0, 1, 1, 1, 1, 1, 1, 1};

  const TokenBatch rows = rows_of({{"input_ids", ids}, {"attention_mask", mask}});
  CHECK(rows.inputs == Tokens{1, 2, 3, 5, 6, 0, 7, 8, 0, 0, 0, 0});
  CHECK(rows.targets == Tokens{2, 3, 4, 6, -100, -100, 8, -100, -100, -100, -100, -100});
  CHECK(rows_of({{"input_ids", ids},
                 {"attention_mask", mask},
                 {"labels", labels},
                 {"position_ids", positions},
                 {"token_type_ids", Tokens(16, 0)},
                 {"special_tokens_mask", answers}})
            .targets == Tokens{12, -100, 14, 16, -100, -100, 18, -100, -100, -100, -100, -100});
  CHECK(rows_of({{"input_ids", ids}, {"attention_mask", mask}, {"completion_mask", answers}})
            .targets == Tokens{-100, 3, 4, -100, -100, -100, 8, -100, -100, -100, -100, -100});
  CHECK(rows_in(unwrap(open(npy_of("<i8", "2, 3", packed({1, 2, 3, 4, 5, 6}, 8))))).targets ==
        Tokens{2, 3, 5, 6});

  const auto with = [&](const std::string& name, const Tokens& values) {
    return open(table_of({{"input_ids", {1, 2, 3, 4}}, {name, values}}, 1));
  };
  const auto complaint = [&](const std::string& name, const Tokens& values) {
    return message_of(unwrap(with(name, values))->check_every_token());
  };
  CHECK_THAT(complaint("attention_mask", {1, 1, 2, 2}), mentions("attention_mask[0, 2] is 2"));
  CHECK_THAT(complaint("position_ids", {0, 1, 0, 1}), mentions("position_ids[0, 2] is 0"));
  CHECK_THAT(complaint("token_type_ids", {0, 0, 0, 1}), mentions("token_type_ids[0, 3] is 1"));
  CHECK_THAT(message_of(with("attention_mask", {1, 1})), mentions("shapes must agree"));
  for (const char* name : {"loss_mask", "shift_labels", "segment_ids", "cu_seqlens", "weights"}) {
    CHECK_THAT(message_of(with(name, {0, 0, 1, 1})), mentions(name));
  }
  CHECK_THAT(unwrap(with("source", {7}))->description(), mentions("(not read: source)"));
}
