// Every operation but the linear one: each shares a kernel's work among the threads.
#include <array>

#include "models/cpu/operation.hpp"

namespace headrace::models::cpu {
namespace {

void copy_in_bands(const HostPass& pass, ConstMatrix from, Matrix to, const OnTile& done) {
  pass.workspace.for_bands(to, [&](const Tile& band) {
    pass.kernels().copy(from.part(band), to.part(band));
    done(band);
  });
}

class Identity : public TiledOperation {
 public:
  Status forward(const HostPass& pass, const HostTape& tape, Matrix output,
                 const OnTile& done) override {
    copy_in_bands(pass, tape.input, output, done);
    return {};
  }

  Status backward_input(const HostPass& pass, const HostTape& /*tape*/, ConstMatrix output_gradient,
                        Matrix input_gradient, const OnTile& done) override {
    copy_in_bands(pass, output_gradient, input_gradient, done);
    return {};
  }
};

class Embedding final : public TiledOperation {
 public:
  explicit Embedding(const spec::Embedding& embedding) : spec_(embedding) {}

  Status forward(const HostPass& pass, const HostTape& /*tape*/, Matrix output,
                 const OnTile& done) override {
    const auto table =
        ConstMatrix::dense(pass.parameters[spec_.table].values, spec_.vocabulary, output.columns);
    pass.workspace.for_bands(output, [&](const Tile& band) {
      for (std::int64_t token = band.first_row; token < band.first_row + band.rows; ++token) {
        pass.kernels().copy(table.some_rows(pass.token_id(token), 1), output.some_rows(token, 1));
      }
      done(band);
    });
    return {};
  }

  Status backward_input(const HostPass& /*pass*/, const HostTape& /*tape*/,
                        ConstMatrix /*output_gradient*/, Matrix /*input_gradient*/,
                        const OnTile& /*done*/) override {
    return fail(Code::internal, "token ids have no gradient");
  }

  Status backward_weights(const HostPass& pass, const HostTape& /*tape*/,
                          ConstMatrix output_gradient) override {
    float* gradient = pass.parameters[spec_.table].gradient;
    if (gradient == nullptr) {
      const auto [data, rows, columns, stride] = output_gradient;
      return pass.add_rows(spec_.table, {const_cast<float*>(data), rows, columns, stride});
    }
    const Matrix table = Matrix::dense(gradient, spec_.vocabulary, output_gradient.columns);
    pass.workspace.for_strips(output_gradient, [&](const Tile& strip) {
      for (std::int64_t token = 0; token < strip.rows; ++token) {
        pass.kernels().add(
            output_gradient.part({token, 1, strip.first_column, strip.columns}),
            table.part({pass.token_id(token), 1, strip.first_column, strip.columns}));
      }
    });
    return {};
  }

 private:
  spec::Embedding spec_;
};

// Its input's gradient is the identity's.
class Positions final : public Identity {
 public:
  explicit Positions(const spec::Positions& positions) : spec_(positions) {}

  Status forward(const HostPass& pass, const HostTape& tape, Matrix output,
                 const OnTile& done) override {
    const auto table =
        ConstMatrix::dense(pass.parameters[spec_.table].values, pass.length, output.columns);
    pass.workspace.for_tasks(pass.samples, [&](std::int64_t sample, int /*thread*/) {
      const Tile rows{sample * pass.length, pass.length, 0, output.columns};
      pass.kernels().copy(tape.input.part(rows), output.part(rows));
      pass.kernels().add(table, output.part(rows));
      done(rows);
    });
    return {};
  }

  Status backward_weights(const HostPass& pass, const HostTape& /*tape*/,
                          ConstMatrix output_gradient) override {
    const Matrix table =
        Matrix::dense(pass.parameters[spec_.table].gradient, pass.length, output_gradient.columns);
    pass.workspace.for_bands(table, [&](const Tile& band) {
      for (std::int64_t sample = 0; sample < pass.samples; ++sample) {
        const ConstMatrix rows = output_gradient.some_rows(sample * pass.length, pass.length);
        pass.kernels().add(rows.part(band), table.part(band));
      }
    });
    return {};
  }

 private:
  spec::Positions spec_;
};

class LayerNorm final : public TiledOperation {
 public:
  explicit LayerNorm(const spec::LayerNorm& norm) : spec_(norm) {}

  Status forward(const HostPass& pass, const HostTape& tape, Matrix output,
                 const OnTile& done) override {
    pass.workspace.for_bands(output, [&](const Tile& band) {
      pass.kernels().norm_forward(rows_of(tape, band), pass.parameters[spec_.weight].values,
                                  pass.parameters[spec_.bias].values, spec_.epsilon,
                                  output.part(band));
      done(band);
    });
    return {};
  }

  Status backward_input(const HostPass& pass, const HostTape& tape, ConstMatrix output_gradient,
                        Matrix input_gradient, const OnTile& done) override {
    pass.workspace.for_bands(input_gradient, [&](const Tile& band) {
      pass.kernels().norm_input_gradient(rows_of(tape, band), pass.parameters[spec_.weight].values,
                                         output_gradient.part(band), input_gradient.part(band));
      done(band);
    });
    return {};
  }

  Status backward_weights(const HostPass& pass, const HostTape& tape,
                          ConstMatrix output_gradient) override {
    const Binding& weight = pass.parameters[spec_.weight];
    const Binding& bias = pass.parameters[spec_.bias];
    pass.workspace.for_strips(output_gradient, [&](const Tile& strip) {
      if (weight.is_trained) {
        pass.kernels().norm_add_weight_gradient(rows_of(tape, strip), output_gradient.part(strip),
                                                weight.gradient + strip.first_column);
      }
      if (bias.is_trained) {
        pass.kernels().add_column_sums(output_gradient.part(strip),
                                       bias.gradient + strip.first_column);
      }
    });
    return {};
  }

 private:
  static NormRows rows_of(const HostTape& tape, const Tile& tile) {
    return {tape.input.part(tile), tape.saved.some_rows(tile.first_row, tile.rows)};
  }

  spec::LayerNorm spec_;
};

class Attention final : public TiledOperation {
 public:
  Attention(const spec::Attention& attention, std::uint64_t stream)
      : spec_(attention), stream_(stream) {}

  Status forward(const HostPass& pass, const HostTape& tape, Matrix output,
                 const OnTile& done) override {
    const auto touched = [&](const Place& place) {
      return std::array<ConstMatrix, 4>{tape.input.part(place.queries), tape.input.part(place.keys),
                                        tape.input.part(place.values), output.part(place.queries)};
    };
    return for_heads(pass, tape, touched, [&](const AttentionHead& head, const Place& place) {
      pass.kernels().attention_forward(head, output.part(place.queries));
      done(place.queries);
    });
  }

  Status backward_input(const HostPass& pass, const HostTape& tape, ConstMatrix output_gradient,
                        Matrix input_gradient, const OnTile& done) override {
    const auto touched = [&](const Place& place) {
      return std::array<ConstMatrix, 7>{
          tape.input.part(place.queries),     tape.input.part(place.keys),
          tape.input.part(place.values),      output_gradient.part(place.queries),
          input_gradient.part(place.queries), input_gradient.part(place.keys),
          input_gradient.part(place.values)};
    };
    return for_heads(pass, tape, touched, [&](const AttentionHead& head, const Place& place) {
      pass.kernels().attention_backward(head, output_gradient.part(place.queries),
                                        {.queries = input_gradient.part(place.queries),
                                         .keys = input_gradient.part(place.keys),
                                         .values = input_gradient.part(place.values)});
      done(place.queries);
      done(place.keys);
      done(place.values);
    });
  }

 private:
  // Where one head of one sample lies in the input. In the output, it lies where its queries do.
  struct Place {
    std::int64_t sample;
    std::int64_t head;
    Tile queries;
    Tile keys;
    Tile values;
  };

  [[nodiscard]] Place place_of(std::int64_t index, std::int64_t length,
                               std::int64_t head_width) const {
    const std::int64_t sample = index / spec_.heads;
    const std::int64_t head = index % spec_.heads;
    const auto tile_in = [&](std::int64_t third) {
      return Tile{sample * length, length, (third * spec_.heads + head) * head_width, head_width};
    };
    return {sample, head, tile_in(0), tile_in(1), tile_in(2)};
  }

  // Each thread takes a run of heads, so that it knows which memory it will need next.
  template <typename Touched, typename Body>
  Status for_heads(const HostPass& pass, const HostTape& tape, const Touched& touched,
                   const Body& body) const {
    const std::int64_t head_width = tape.input.columns / 3 / spec_.heads;
    const std::int64_t count = pass.samples * spec_.heads;
    const std::int64_t shares = std::min<std::int64_t>(count, pass.workspace.threads());
    const std::int64_t scratch_floats = pass.kernels().attention_scratch(pass.length, head_width);
    float* scratch = TRY(pass.workspace.for_operation.reserve(shares * scratch_floats));
    const bool drops = spec_.dropout > 0 && !pass.random_keys.empty();

    pass.workspace.for_tasks(shares, [&](std::int64_t share, int /*thread*/) {
      const std::int64_t end = count * (share + 1) / shares;
      for (std::int64_t index = count * share / shares; index < end; ++index) {
        const Place place = place_of(index, pass.length, head_width);
        const auto upcoming =
            touched(place_of(std::min(index + 1, end - 1), pass.length, head_width));
        body(
            AttentionHead{
                .queries = tape.input.part(place.queries),
                .keys = tape.input.part(place.keys),
                .values = tape.input.part(place.values),
                .log_sums = tape.saved.part({place.queries.first_row, pass.length, place.head, 1}),
                .scale = spec_.scale,
                .dropout = drops ? spec_.dropout : 0,
                .random_key = drops ? pass.random_key(stream_, place.sample, place.head) : 0,
                .scratch = scratch + share * scratch_floats,
                .upcoming = upcoming},
            place);
      }
    });
    return {};
  }

  spec::Attention spec_;
  std::uint64_t stream_;
};

}  // namespace

std::unique_ptr<TiledOperation> make_tiled(const spec::Kind& kind, std::uint64_t stream) {
  if (const auto* embedding = std::get_if<spec::Embedding>(&kind)) {
    return std::make_unique<Embedding>(*embedding);
  }
  if (const auto* positions = std::get_if<spec::Positions>(&kind)) {
    return std::make_unique<Positions>(*positions);
  }
  if (const auto* linear = std::get_if<spec::Linear>(&kind)) {
    return make_linear(*linear);
  }
  if (const auto* norm = std::get_if<spec::LayerNorm>(&kind)) {
    return std::make_unique<LayerNorm>(*norm);
  }
  if (const auto* attention = std::get_if<spec::Attention>(&kind)) {
    return std::make_unique<Attention>(*attention, stream);
  }
  return std::make_unique<Identity>();
}

}  // namespace headrace::models::cpu
