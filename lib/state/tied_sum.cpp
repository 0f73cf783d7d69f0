#include "state/tied_sum.hpp"

#include "state/row_exchange.hpp"

namespace headrace {
namespace {

constexpr Route tied_route{Purpose::tied_gradients};

// Every holder gets every use's gradient and adds them up itself, so that the order is the model's.
class TiedSum {
 public:
  TiedSum(const DeviceContext& compute, Connections& connections, Gradients& gradients,
          const Parameter& parameter, int index)
      : compute_(compute),
        connections_(connections),
        gradients_(gradients),
        parameter_(parameter),
        index_(index) {}

  // Gives every holder the rows of every sparse use.
  Task<> share_rows() {
    const Members& holders = parameter_.holders;
    std::vector<std::vector<SparseRows*>> by_holder(holders.size());
    std::vector<int> counts(holders.size());
    for (std::size_t use = 0; use < parameter_.uses.size(); ++use) {
      if (std::optional<SparseRows>& rows = gradients_.of_use(index_, use).rows) {
        by_holder[parameter_.uses[use].holder].push_back(&*rows);
        ++counts[parameter_.uses[use].holder];
      }
    }
    std::vector<RowSet> own(by_holder[holders.own].size());
    std::ranges::transform(by_holder[holders.own], own.begin(), &SparseRows::lend);
    const auto all = co_await exchange_rows(compute_, connections_, holders, tied_route,
                                            parameter_.values.layout, counts, std::move(own));
    for (int holder = 0; holder < holders.size(); ++holder) {
      for (int index = 0; holder != holders.own && index < counts[holder]; ++index) {
        CO_TRY(by_holder[holder][index]->add(all[holder][index]));
      }
    }
    co_return {};
  }

  // When every use is sparse, the total is the first.
  Status sum_rows() {
    for (std::size_t use = 1; use < parameter_.uses.size(); ++use) {
      TRY(gradients_.total(index_).rows->add(gradients_.of_use(index_, use).rows->lend()));
    }
    return {};
  }

  // Going piece by piece spares each holder a whole copy of the others' gradients.
  Task<> sum_piece(Segment piece) {
    std::vector<Buffer> terms;
    Shards dense_terms(parameter_.holders.size());
    for (std::size_t use = 0; use < parameter_.uses.size(); ++use) {
      const Buffer term = CO_TRY(place_for(use, piece));
      terms.push_back(term);
      if (!parameter_.uses[use].sparse) {
        dense_terms[parameter_.uses[use].holder].push_back(Tensor::vector(DType::f32, term));
      }
    }
    const Group holders = connections_.group(parameter_.holders, tied_route.between_devices());
    co_await connections_.collectives().all_gather(holders, std::move(dense_terms));
    CO_TRY(connections_.collectives().join());
    const Tensor total = gradients_.sum_of(gradients_.total(index_), piece);
    compute_.device->sum(total.buffer, terms);
    co_return {};
  }

 private:
  // One use's piece, or room for it if it is still on another rank.
  Result<Buffer> place_for(std::size_t use, const Segment& piece) {
    const Accumulator& accumulator = gradients_.of_use(index_, use);
    if (accumulator.rows) {
      return accumulator.rows->densify(piece.offset, piece.length);
    }
    if (parameter_.is_local(parameter_.uses[use])) {
      return gradients_.sum_of(accumulator, piece).buffer;
    }
    return compute_.pool->allocate(piece.length * sizeof(float));
  }

  const DeviceContext& compute_;
  Connections& connections_;
  Gradients& gradients_;
  const Parameter& parameter_;
  int index_;
};

}  // namespace

Task<> sum_tied_uses(const DeviceContext& compute, Connections& connections, Gradients& gradients,
                     const Parameter& parameter, int index) {
  TiedSum sum(compute, connections, gradients, parameter, index);
  if (std::ranges::any_of(parameter.uses, &ParameterUse::sparse)) {
    co_await sum.share_rows();
  }
  if (parameter.is_sparse()) {
    co_return sum.sum_rows();
  }
  for (const Segment& piece : parameter.held.pieces(compute.device->piece_elements())) {
    co_await sum.sum_piece(piece);
  }
  co_return {};
}

}  // namespace headrace
