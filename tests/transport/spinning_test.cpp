#include "transport/spinning.hpp"

#include "support/testing.hpp"

using namespace headrace;

namespace {

int spins_among_fruitless_waits(Spinning& spinning, int waits) {
  int spins = 0;
  for (int wait = 0; wait < waits; ++wait) {
    spins += spinning.for_next_wait() > Seconds::zero() ? 1 : 0;
    spinning.note_slept();
  }
  return spins;
}

}  // namespace

TEST_CASE("spins that find nothing become rare, until one finds something", "[conformance]") {
  Spinning spinning(1);
  CHECK(spins_among_fruitless_waits(spinning, 16) == 16);
  CHECK(spins_among_fruitless_waits(spinning, 160) == 10);
  spinning.note_found();
  CHECK(spins_among_fruitless_waits(spinning, 16) == 16);

  Spinning crowded(1 << 16);
  CHECK(spins_among_fruitless_waits(crowded, 32) == 0);
}
