/* For the parser, which needs to know only that these name structs. */
#pragma once

typedef struct DLDevice DLDevice;
typedef struct DLTensor DLTensor;
