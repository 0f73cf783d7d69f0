// Safetensors files and Hugging Face folders, good and bad.
#include <cmath>
#include <map>
#include <numeric>

#include "models/families/families.hpp"
#include "models/graph/initialise.hpp"
#include "support/temporary_folder.hpp"
#include "support/testing.hpp"
#include "tensor/half.hpp"

using namespace headrace;
using namespace headrace::models;
using namespace headrace::testing;

namespace {

using Tensors = std::vector<SafetensorsWriter::Tensor>;

std::string safetensors_of(const std::string& header, std::size_t data_bytes) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header +
         std::string(data_bytes, 'x');
}

// Exact in all three float dtypes, and different from one parameter to the next.
std::vector<float> pattern(const Layout& layout) {
  std::vector<float> values(layout.elements());
  for (std::size_t index = 0; index < values.size(); ++index) {
    values[index] = static_cast<float>((index + values.size()) % 101) / 4 - 9;
  }
  return values;
}

void write_patterns(const std::string& path, const Tensors& tensors) {
  SafetensorsWriter writer = unwrap(SafetensorsWriter::create(path, tensors));
  const auto write = [&](const auto& values) {
    unwrap(writer.write(std::as_bytes(std::span(values))));
  };
  for (const auto& [name, layout] : tensors) {
    const std::vector<float> values = pattern(layout);
    if (layout.dtype() == DType::f16) {
      write(std::vector<Float16>(values.begin(), values.end()));
    } else if (layout.dtype() == DType::bf16) {
      write(std::vector<BFloat16>(values.begin(), values.end()));
    } else {
      write(values);
    }
  }
  unwrap(std::move(writer).commit());
}

// A folder for a tiny GPT-2, whose weights a test may change before it writes them.
struct Gpt2Folder : TemporaryFolder {
  explicit Gpt2Folder(const std::string& more_keys = "") {
    configure(more_keys);
    for (const Model model = open();
         const spec::Parameter& parameter : model.description.parameters()) {
      tensors.push_back({parameter.name, parameter.layout});
    }
  }

  void configure(const std::string& more_keys) const {
    write("config.json",
          R"({"vocab_size": 11, "n_positions": 5, "n_embd": 8, "n_head": 2, "n_layer": 2)" +
              (more_keys.empty() ? "" : ", " + more_keys) + "}");
  }

  void write_weights() const { write_patterns(*this / "model.safetensors", tensors); }
  [[nodiscard]] Model open() const { return unwrap(open_model(path())); }
  [[nodiscard]] std::string complaint() const { return message_of(open_model(path())); }

  Tensors tensors;
};

const spec::Parameter& parameter_of(const Model& model, const std::string& name) {
  const auto parameters = model.description.parameters();
  const auto found = std::ranges::find(parameters, name, &spec::Parameter::name);
  REQUIRE(found != parameters.end());
  return *found;
}

}  // namespace

TEST_CASE("a safetensors file gives back tensors and ranges") {
  const TemporaryFolder folder;
  const Layout long_one = Layout::vector(DType::bf16, 70'001);
  write_patterns(folder / "file", {{"empty", Layout::vector(DType::f32, 0)},
                                   {"long", long_one},
                                   {"short", Layout::vector(DType::f32, 9)}});
  const SafetensorsReader reader = unwrap(SafetensorsReader::open(folder / "file"));
  CHECK(reader.tensors().size() == 3);
  CHECK(reader.find("absent") == nullptr);

  std::vector<float> values(long_one.elements());
  unwrap(reader.read_floats(*reader.find("long"), 0, values));
  CHECK((values == pattern(long_one)));

  std::vector<float> range(2);
  unwrap(reader.read(*reader.find("short"), 7, std::as_writable_bytes(std::span(range))));
  CHECK(range == std::vector<float>{-5, -4.75F});
  for (const std::int64_t first : {-1, 8, 10}) {
    CHECK_THAT(message_of(reader.read(*reader.find("short"), first,
                                      std::as_writable_bytes(std::span(range)))),
               mentions("outside f32[9]"));
  }
}

TEST_CASE("a damaged safetensors file is refused with the reason") {
  const auto entry = [](const std::string& dtype, const std::string& shape,
                        const std::string& offsets) {
    return fmt::format(R"({{"dtype": "{}", "shape": [{}], "data_offsets": [{}]}})", dtype, shape,
                       offsets);
  };
  const auto one = [](const std::string& tensor, std::size_t bytes) {
    return safetensors_of(R"({"t": )" + tensor + "}", bytes);
  };
  const std::string good = entry("F32", "2", "0, 8");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "only 0 bytes"},
      {"version https://git-lfs", "is no safetensors file"},
      {one(good, 8).substr(0, 20), "its header alone needs"},
      {one(good, 7), "is truncated"},
      {one(good, 9), "is damaged"},
      {safetensors_of("[1]", 0), "not a JSON object"},
      {safetensors_of("{", 0), "not a JSON object"},
      {one("3", 0), "no `dtype`"},
      {one(entry("F4", "2", "0, 1"), 1), "F4 is not supported"},
      {one(entry("F32", "-2", "0, 8"), 8), "`shape` is not a list of sizes"},
      {one(entry("F32", "3", "0, 8"), 8), "does not span the 12 bytes"},
      {one(entry("F32", "2", "8"), 8), "does not span"},
      {one(entry("F32", "4294967296, 4294967296", "0, 0"), 0), "larger than the limit"},
      {one(good + R"(, "u": )" + good, 8), "overlap"},
  };
  const TemporaryFolder folder;
  for (const auto& [contents, reason] : cases) {
    folder.write("file", contents);
    CHECK_THAT(message_of(SafetensorsReader::open(folder / "file")),
               mentions(reason) && mentions(folder / "file"));
  }
  CHECK_THAT(message_of(SafetensorsReader::open(folder / "absent")), mentions("No such file"));
  CHECK_THAT(message_of(SafetensorsReader::open(folder.path())), mentions("a folder"));
}

TEST_CASE("an unfinished safetensors file leaves the old one as it was") {
  const TemporaryFolder folder;
  folder.write("file", "old");
  {
    SafetensorsWriter writer = unwrap(
        SafetensorsWriter::create(folder / "file", Tensors{{"t", Layout::vector(DType::u8, 4)}}));
    CHECK_THAT(message_of(writer.write(std::vector<std::byte>(5))), mentions("lack only 4"));
    unwrap(writer.write(std::vector<std::byte>(3)));
    CHECK_THAT(message_of(std::move(writer).commit()), mentions("lack 1 bytes"));
  }
  CHECK(folder.names() == std::set<std::string>{"file"});
  CHECK(unwrap(read_whole_file(folder / "file", 3)) == "old");
  CHECK_THAT(message_of(read_whole_file(folder / "file", 2)), mentions("the limit is 2"));
}

TEST_CASE("GPT-2 can be cut between attention and MLP, and its head has its true cost") {
  const TemporaryFolder folder;
  folder.write("config.json", "{}");
  const Description model = unwrap(open_model(folder.path())).description;
  CHECK(model.parameter_count() == 124'439'808);
  REQUIRE(model.layers().size() == 26);
  CHECK(model.layers()[1].name == "transformer.h.0.attn");
  CHECK(model.layers()[2].name == "transformer.h.0.mlp");
  CHECK(model.layers()[0].parameters[0].is_sparse);
  const auto cost = [&](std::size_t layer) { return model.layers()[layer].estimate_cost(256); };
  CHECK(cost(25) / (cost(1) + cost(2)) == Approx(50257.0 / (12 * 768)).epsilon(0.1));
}

TEST_CASE("weights are found however Hugging Face stored them") {
  Gpt2Folder folder;
  SECTION("as they are") {}
  SECTION("without the prefix, and with the old masks") {
    for (auto& tensor : folder.tensors) {
      tensor.name.erase(0, std::string("transformer.").size());
    }
    folder.tensors.push_back({"h.0.attn.bias", Layout::vector(DType::f32, 25)});
    folder.tensors.push_back({"h.0.attn.masked_bias", Layout::vector(DType::f32, 1)});
  }
  SECTION("in fp16 and bf16") {
    for (std::size_t index = 0; index < folder.tensors.size(); ++index) {
      Layout& layout = folder.tensors[index].layout;
      layout = layout.with_dtype(index % 3 == 0 ? DType::f16 : DType::bf16);
    }
  }
  SECTION("with the tied weight twice") {
    folder.tensors.push_back({"lm_head.weight", folder.tensors[0].layout});
  }
  SECTION("with the tied weight under the head's name") {
    folder.tensors[0].name = "lm_head.weight";
  }
  folder.write_weights();
  SECTION("in shards") {
    std::filesystem::remove(folder / "model.safetensors");
    write_patterns(folder / "one", {folder.tensors.begin(), folder.tensors.begin() + 5});
    write_patterns(folder / "two", {folder.tensors.begin() + 5, folder.tensors.end()});
    folder.write("model.safetensors.index.json", R"({"weight_map": {"a": "one", "b": "two"}})");
  }

  const Model model = folder.open();
  REQUIRE(model.weights);
  for (ParameterId id = 0; id < model.description.parameters().size(); ++id) {
    const Layout& layout = model.description.parameters()[id].layout;
    std::vector<float> values(layout.elements());
    unwrap(model.weights->check_copies(id));
    unwrap(model.weights->read_floats(id, 0, values));
    CHECK(values == pattern(layout));
  }
}

TEST_CASE("a model is known by what it computes, and by the values of its weights") {
  Gpt2Folder folder;
  folder.write_weights();
  const Model first = folder.open();
  const auto fingerprint = [](const Model& model) {
    return model.weights ? unwrap(model.weights->fingerprint()) : 0;
  };
  // Checkpoints hold this number, which a separate program in Python worked out.
  CHECK(fingerprint(first) == 12958156694781662382U);

  folder.configure(R"("n_inner": 32, "initializer_range": 1, "bos_token_id": 3)");
  for (auto& [name, layout] : folder.tensors) {
    layout = layout.with_dtype(DType::f16);
  }
  folder.write_weights();
  CHECK(fingerprint(folder.open()) == fingerprint(first));
  CHECK(folder.open().architecture == first.architecture);
  for (const char* key : {R"("num_attention_heads": 4)", R"("scale_attn_weights": false)",
                          R"("resid_pdrop": 0)", R"("layer_norm_epsilon": 0.1)"}) {
    folder.configure(key);
    CHECK(folder.open().architecture != first.architecture);
  }
}

TEST_CASE("config.json's options reach the layers") {
  const auto scale_in_second_block = [](const std::string& keys) {
    return Gpt2Folder(keys).open().description.layers()[3].find<spec::Attention>()->scale;
  };
  CHECK(scale_in_second_block("") == 0.5F);
  CHECK(scale_in_second_block(R"("scale_attn_weights": false)") == 1);
  CHECK(scale_in_second_block(R"("scale_attn_by_inverse_layer_idx": true)") == 0.25F);

  const Model model =
      Gpt2Folder(R"("n_inner": 13, "tie_word_embeddings": false, "dtype": "float16")").open();
  CHECK(to_string(parameter_of(model, "transformer.h.1.mlp.c_fc.weight").layout) == "f32[8, 13]");
  CHECK(to_string(parameter_of(model, "lm_head.weight").layout) == "f32[11, 8]");
  CHECK_THAT(*model.config, mentions(R"("n_inner":13)"));
}

TEST_CASE("a config that is wrong or not implemented is refused by name") {
  const Gpt2Folder folder;
  const std::map<std::string, std::string> cases{
      {R"("model_type": "gemma")", R"(`model_type` is "gemma")"},
      {R"("activation_function": "relu")", R"(`activation_function` is "relu")"},
      {R"("add_cross_attention": true)", "`add_cross_attention`"},
      {R"("pruned_heads": {"0": [1]})", "`pruned_heads`"},
      {R"("n_head": 3)", "`n_head`, 3, does not divide"},
      {R"("n_layer": -1)", "`n_layer` is -1"},
      {R"("n_embd": "8")", "`n_embd` is \"8\""},
      {R"("attn_pdrop": 1)", "`attn_pdrop` is 1"},
      {R"("vocab_size": 1073741824, "n_embd": 1073741824)", "larger than the limit"},
      {"oops", "line 1"},
      {R"("deep": )" + std::string(100'000, '[') + std::string(100'000, ']'), "32 levels"},
  };
  for (const auto& [keys, reason] : cases) {
    folder.configure(keys);
    CHECK_THAT(folder.complaint(), mentions(reason) && mentions("config.json"));
  }
  CHECK_THAT(message_of(open_model(folder / "absent")), mentions("No such file"));
  CHECK_THAT(message_of(open_model(folder / "config.json")), mentions("not a folder"));
  CHECK_THAT(message_of(open_model(TemporaryFolder().path())),
             mentions("config.json: No such file"));
}

TEST_CASE("weights that do not match the config are refused") {
  Gpt2Folder folder;
  folder.write_weights();
  const std::map<std::string, std::string> cases{
      {R"("vocab_size": 12)",
       "`transformer.wte.weight` is f32[11, 8], but the model needs f32[12, 8]"},
      {R"("n_layer": 3)", "has no tensor `transformer.h.2.ln_1.weight`"},
      {R"("n_layer": 1)", "include `transformer.h.1."},
      {R"("tie_word_embeddings": false)", "has no tensor `lm_head.weight`"},
  };
  for (const auto& [keys, reason] : cases) {
    folder.configure(keys);
    CHECK_THAT(folder.complaint(), mentions(reason));
  }
  folder.configure("");
  folder.tensors[1].layout = folder.tensors[1].layout.with_dtype(DType::i32);
  folder.write_weights();
  CHECK_THAT(folder.complaint(), mentions("is i32[5, 8]"));
}

TEST_CASE("only a folder without any weights starts from the seed") {
  for (const char* name :
       {"pytorch_model.bin", "pytorch_model.bin.index.json", "tf_model.h5", "ckpt.pt",
        "model-00001-of-00002.safetensors", "model.safetensors.index.json"}) {
    const Gpt2Folder folder;
    folder.write(name, "{}");
    CHECK_THAT(folder.complaint(), mentions(name));
  }
  const Gpt2Folder folder;
  folder.write("tokens.bin", "data");
  write_patterns(folder / "data.safetensors", {{"input_ids", Layout::vector(DType::i32, 3)}});
  CHECK_FALSE(folder.open().weights);
  std::filesystem::create_symlink("absent", folder / "model.safetensors");
  CHECK_THAT(folder.complaint(), mentions("model.safetensors: No such file"));
}

TEST_CASE("initial weights have Hugging Face's distributions") {
  const Model model = Gpt2Folder(R"("n_embd": 150, "initializer_range": 0.1)").open();
  const auto values_of = [&](const std::string& name, std::uint64_t seed, int threads = 1) {
    const spec::Parameter& parameter = parameter_of(model, "transformer.h." + name);
    std::vector<float> values(parameter.layout.elements(), NAN);
    ThreadPool pool(threads);
    initialise(parameter, seed, values, pool);
    return values;
  };
  const auto moment = [](const std::vector<float>& values, int power) {
    const auto add = [&](double sum, float value) { return sum + std::pow(value, power); };
    return std::accumulate(values.begin(), values.end(), 0.0, add) /
           static_cast<double>(values.size());
  };
  const std::vector<float> weights = values_of("0.mlp.c_fc.weight", 1);
  CHECK(moment(weights, 1) == Approx(0).margin(1e-3));
  CHECK(moment(weights, 2) == Approx(1e-2).epsilon(0.02));
  CHECK(moment(weights, 4) == Approx(3e-4).epsilon(0.05));
  CHECK(moment(values_of("0.mlp.c_proj.weight", 1), 2) == Approx(1e-2 / 4).epsilon(0.02));
  CHECK(values_of("0.ln_1.weight", 1) == std::vector<float>(150, 1));
  CHECK(values_of("0.mlp.c_proj.bias", 1) == std::vector<float>(150, 0));

  CHECK((weights == values_of("0.mlp.c_fc.weight", 1, 3)));
  CHECK((weights != values_of("0.mlp.c_fc.weight", 2)));
  CHECK((weights != values_of("1.mlp.c_fc.weight", 1)));
}
