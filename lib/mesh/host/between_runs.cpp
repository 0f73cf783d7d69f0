#include "mesh/host/between_runs.hpp"

namespace headrace {

Task<Refusal> run_on_all_ranks(Messenger& messenger, const Members& everyone, const Members& line,
                               std::string scope, Result<HostCollective> call) {
  const Group all_ranks(messenger, everyone, {Purpose::control});
  const Group members(messenger, line, {Purpose::host_collectives});
  const bool is_one_line = line.size() == everyone.size();
  Status checked;
  Terms terms;
  Terms line_terms;
  if (call.ok()) {
    terms.push_back(operation_term(call.value().request().operation() + " " + scope));
    (is_one_line ? terms : line_terms).emplace_back("the tensor", call.value().request().operand());
  } else {
    checked = call.error();
  }
  Refusal refusal = co_await agree_on(all_ranks, checked, std::move(terms));
  // Each line has tensors of its own, but a mismatch in one is an error for all.
  if (!refusal && !is_one_line && line.size() > 1) {
    refusal = co_await agree_on(members, Status(), std::move(line_terms));
    checked = refusal ? Status(*refusal) : Status();
    refusal = co_await agree_on(all_ranks, checked);
  }
  if (!refusal) {
    co_await call.value().run(members);
  }
  co_return std::move(refusal);
}

}  // namespace headrace
