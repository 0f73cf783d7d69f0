// What a host says of its own use of memory, in bytes. headrace/graph.h defines each figure.
#pragma once

namespace headrace {

// Of one micro-batch.
struct LayerMemory {
  double kept = 0;
  double output = 0;
  double weight_half = 0;
  double scratch = 0;
  double copies = 0;  // Whatever the micro-batches.
};

struct ProgramMemory {
  double cpu = 0;
  double gpu = 0;
  double loaded = 0;
  double optimizer_per_element = 0;
};

}  // namespace headrace
