#include <headrace/error.h>

#include <string>

#include "capi/entry/guard.hpp"

using namespace headrace;
using namespace headrace::capi;

static_assert(static_cast<headrace_code>(Code::argument) == HEADRACE_ERROR_ARGUMENT);
static_assert(static_cast<headrace_code>(Code::internal) == HEADRACE_ERROR_INTERNAL);

struct headrace_error : Handle<headrace_error> {
  static constexpr std::string_view type_name = "headrace_error";

  headrace_error(headrace_code error_code, int origin, const char* text)
      : code(error_code), rank(origin), message(text) {}

  headrace_code code;
  int rank;
  std::string message;
};

namespace {

// Stands in for any error that there is no memory to make. Its text fits inside the string object.
headrace_error* out_of_memory() {
  static headrace_error error(HEADRACE_ERROR_MEMORY, Error::no_rank, "out of memory");
  return &error;
}

}  // namespace

headrace_error* headrace_error_new(headrace_code code, int32_t rank, const char* message) {
  try {
    return new headrace_error(code == HEADRACE_OK ? HEADRACE_ERROR_HOST : code, rank,
                              message == nullptr ? "" : message);
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  }
}

void headrace_error_free(headrace_error* error) {
  if (error != out_of_memory()) {
    free_handle(error);
  }
}

headrace_code headrace_error_code(const headrace_error* error) {
  if (error == nullptr) {
    return HEADRACE_OK;
  }
  return is_valid(error) ? error->code : -1;
}

const char* headrace_error_message(const headrace_error* error) {
  return is_valid(error) ? error->message.c_str() : nullptr;
}

int32_t headrace_error_rank(const headrace_error* error) {
  return is_valid(error) ? error->rank : -1;
}
