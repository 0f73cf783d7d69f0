/* For the parser, which needs to know only that these name types. */
#pragma once

typedef int int32_t, int64_t, uint32_t, uint64_t;
